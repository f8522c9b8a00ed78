"""AMD's GPUs, through the files of the kernel's amdgpu driver. ROCm's own tools need not be on the host."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator
from pathlib import Path

from imagebuilder.model.load import GpuLoad, ThrottleReason
from imagebuilder.tools.host.gpus import Gpu
from imagebuilder.tools.host.load.sensors import GpuSample, summary

DRM = Path("/sys/class/drm")
KFD_PROCESSES = Path("/sys/class/kfd/kfd/proc")
# Where `accumulation_counter` lies in each revision of `gpu_metrics` that has it (kgd_pp_interface.h).
# The counts of the cycles in which a throttler was active follow it, in this order.
_COUNTER_OFFSETS = {(1, 6): 32, (1, 7): 40, (1, 8): 40}
_THROTTLERS: tuple[ThrottleReason, ...] = ("hardware", "power", "thermal", "thermal", "thermal")
_COUNTERS = struct.Struct("<6I")
_NOT_REPORTED = 2**32 - 1


class AmdSensors:
    """Some AMD GPUs."""

    def __init__(self, gpus: list[Gpu]) -> None:
        self._gpus = gpus
        self._devices = {gpu.host_id: DRM / f"renderD{gpu.render_minor}/device" for gpu in gpus}
        self._samples: dict[str, list[GpuSample]] = {gpu.host_id: [] for gpu in gpus}
        self._throttled: dict[str, dict[ThrottleReason, float] | None] = {}

    @contextlib.contextmanager
    def sampling(self) -> Iterator[None]:
        """Read the throttlers' counters on both sides of the block."""
        before = {name: _counters(device) for name, device in self._devices.items()}
        yield
        for name, device in self._devices.items():
            self._throttled[name] = _shares(before[name], _counters(device))

    def sample(self) -> None:
        """Read each GPU's sensors, which count in hertz, microwatts and thousandths of a degree."""
        for name, device in self._devices.items():
            for sensors in device.glob("hwmon/hwmon*"):
                sample = GpuSample(
                    busy_percent=_number(device / "gpu_busy_percent"),
                    clock_mhz=_number(sensors / "freq1_input", 1e6),
                    memory_clock_mhz=_number(sensors / "freq2_input", 1e6),
                    power_w=_number(sensors / "power1_input", 1e6) or _number(sensors / "power1_average", 1e6),
                    # The junction's, or else the edge's.
                    temperature_c=_number(sensors / "temp2_input", 1e3) or _number(sensors / "temp1_input", 1e3),
                )
                self._samples[name].append(sample)

    def load_of(self, gpu: Gpu) -> GpuLoad:
        """Sum a GPU's samples up."""
        load = summary(gpu, self._samples[gpu.host_id])
        load.throttled = self._throttled.get(gpu.host_id)
        return load

    def programs(self) -> dict[str, set[int]] | None:
        """Return the processes that hold memory on each GPU."""
        if not KFD_PROCESSES.is_dir() or not all(gpu.kfd_id for gpu in self._gpus):
            return None
        found = {}
        for gpu in self._gpus:
            files = KFD_PROCESSES.glob(f"[0-9]*/vram_{gpu.kfd_id}")
            found[gpu.host_id] = {int(file.parent.name) for file in files if _number(file)}
        return found


def _number(file: Path, unit: float = 1) -> float | None:
    try:
        return int(file.read_text()) / unit
    except (OSError, ValueError):
        return None


def _counters(device: Path) -> tuple[int, ...] | None:
    """Return the count of all cycles, and then each throttler's."""
    try:
        table = (device / "gpu_metrics").read_bytes()
        return _COUNTERS.unpack_from(table, _COUNTER_OFFSETS[table[2], table[3]])
    except (OSError, LookupError, struct.error):
        return None


def _shares(before: tuple[int, ...] | None, after: tuple[int, ...] | None) -> dict[ThrottleReason, float] | None:
    if not before or not after or _NOT_REPORTED in after:
        return None
    cycles, *counts = ((new - old) % 2**32 for old, new in zip(before, after, strict=True))
    if not cycles:
        return None
    shares: dict[ThrottleReason, float] = {}
    for reason, count in zip(_THROTTLERS, counts, strict=True):
        if count:
            shares[reason] = max(shares.get(reason, 0), round(count / cycles, 3))
    return shares
