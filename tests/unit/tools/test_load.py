"""The load of a node. /proc is real; nvidia-smi and amdgpu's files are stand-ins, from their documentation."""

import os
import struct
import subprocess
import sys

import pytest

from imagebuilder.model.load import GpuLoad
from imagebuilder.tools.host.gpus import Gpu
from imagebuilder.tools.host.load import amd, meter, processors
from tests.support.slurm import wait_for

H100 = Gpu(vendor="nvidia", architecture="sm_90", name="H100", index="0", host_index="0", uuid="GPU-a")
MI300X = Gpu(
    vendor="amd", architecture="gfx942", name="MI300X", index="0", host_index="0", kfd_id="51499", render_minor=128
)
SAMPLES = """\
GPU-a, 0x0000000000000001, 0, 345, 2619, 70.12, 31
GPU-a, 0x0000000000000004, 100, 1755, 2619, 699.50, 71
GPU-b, 0x0000000000000008, 100, 5, 5, 5.00, 99
GPU-a, 0x0000000000000024, 100, 1305, 2619, [N/A], 87
Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error
GPU-a, 0x0000000000000000, 100, 1980, 2619, 430.38, 80
GPU-a, 0x0000000000000000, 100, 1980, 2619, 430.38, 9"""


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def write(samples, programs):
        loop = f"printf %s '{samples}'; touch {tmp_path}/sampled; exec sleep 60"
        (tmp_path / "nvidia-smi").write_text(f'#!/bin/sh\ncase "$*" in *--loop=*) {loop};; *) {programs};; esac\n')
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    return write


def measure(tmp_path, earlier=()):
    started = meter.LoadMeter([H100], lambda pid: pid == os.getpid(), set(earlier))
    wait_for((tmp_path / "sampled").exists, "the samples")
    return started.end()


def test_an_idle_start_does_not_lower_the_clock_and_only_heat_is_a_disturbance(nvidia_smi, tmp_path):
    nvidia_smi(SAMPLES, "true")
    load = measure(tmp_path)
    clocks = {"clock_mhz": 1680, "lowest_clock_mhz": 1305, "memory_clock_mhz": 2619}
    rest = {"power_w": 400, "highest_temperature_c": 87, "throttled": {"power": 0.5, "thermal": 0.25}}
    assert load.gpus == [GpuLoad(id="GPU-a", samples=4, busy=0.75, other_programs=[], **clocks, **rest)]
    assert "GPU GPU-a was throttled (thermal) for 25% of the time" in load.disturbances
    assert not any("power" in sentence for sentence in load.disturbances)


def test_what_the_driver_does_not_say_is_unknown(nvidia_smi, tmp_path):
    nvidia_smi("GPU-a, [N/A], [N/A], [N/A], [N/A], [N/A], [N/A]\n", "exit 9")
    assert measure(tmp_path).gpus == [GpuLoad(id="GPU-a", samples=1)]


def test_only_what_is_certainly_not_ours_is_another_program(nvidia_smi, tmp_path, monkeypatch):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        nvidia_smi("", f"printf 'GPU-a, %s\\n' {other.pid} {os.getpid()} 99999998 99999999; echo GPU-b, 1")
        monkeypatch.setattr(meter, "FIRST_PID_NAMESPACE", os.readlink("/proc/self/ns/pid"))
        assert measure(tmp_path, [99999999]).gpus[0].other_programs == [f"cat ({other.pid})", "process 99999999"]
        # In a container, the driver's numbers may be those of other processes here.
        monkeypatch.setattr(meter, "FIRST_PID_NAMESPACE", "pid:[1]")
        assert measure(tmp_path, [99999999]).gpus[0].other_programs == ["process 99999999"]


def gpu_metrics(revision, cycles, power, memory_heat):
    """Linux's `struct gpu_metrics_v1_N` as far as its throttlers, laid out as a C compiler does."""
    wide = [0] * (2 if revision == 6 else 3)
    counters = [cycles % 2**32, 0, power, 0, 0, memory_heat]
    return struct.pack(f"HBB6H{len(wide)}Q6I", 1664, 1, revision, *[50] * 6, *wide, *counters)


@pytest.mark.parametrize("revision", [6, 7, 8, 9])
def test_an_amd_gpu_is_read_from_the_kernels_files(tmp_path, monkeypatch, revision):
    monkeypatch.setattr(amd, "DRM", tmp_path)
    monkeypatch.setattr(amd, "KFD_PROCESSES", tmp_path / "proc")
    device = tmp_path / "renderD128/device"
    sensors = {"freq1_input": 2100e6, "freq2_input": 1300e6, "power1_input": 748e6, "temp2_input": 81e3}
    files = {device / "hwmon/hwmon3" / name: value for name, value in sensors.items()}
    files |= {device / "gpu_busy_percent": 97, tmp_path / "proc/7/vram_51499": 4096, tmp_path / "proc/8/vram_51499": 0}
    for file, value in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{value:.0f}\n")
    reader = amd.AmdSensors([MI300X])
    (device / "gpu_metrics").write_bytes(gpu_metrics(revision, 2**32 - 400, 10, 0))
    with reader.sampling():
        reader.sample()
        (device / "gpu_metrics").write_bytes(gpu_metrics(revision, 2**32 + 600, 610, 50))
    load = reader.load_of(MI300X)
    assert (load.busy, load.clock_mhz, load.memory_clock_mhz) == (0.97, 2100, 1300)
    assert (load.power_w, load.highest_temperature_c) == (748, 81)
    assert load.throttled == ({"power": 0.6, "thermal": 0.05} if revision < 9 else None)
    assert reader.programs() == {"0": {7}}


def test_a_busy_stranger_counts_and_a_busy_process_of_the_run_does_not(monkeypatch):
    monkeypatch.setattr(processors, "_LEAST_SECONDS", 0)
    use = processors.ProcessorUse()
    spin = "import time\nwhile time.process_time() < 0.2: pass\nprint(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", spin], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as busy:
        busy.stdout.readline()
        load = use.until_now(lambda pid: pid != busy.pid)
        assert load.other_cores * load.seconds == pytest.approx(0.2, abs=0.08)
        assert 0 < load.cpu_busy <= 1
        assert use.until_now(lambda pid: True).other_cores == 0
        busy.communicate(b"\n")
