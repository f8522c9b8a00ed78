"""Finding a node's GPUs, and giving them to containers. The query programs and the driver's files are stand-ins."""

import contextlib
import types
import uuid

import pytest

from imagebuilder.common.errors import BadInput, Unavailable
from imagebuilder.model.plan import Mount
from imagebuilder.run.machine import Machine
from imagebuilder.tools.docker.containers import Containers, ContainerSpec, host_options
from imagebuilder.tools.host import gpus
from imagebuilder.tools.pyxis import step_command


@pytest.fixture
def stub(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(gpus, "KFD_NODES", tmp_path / "kfd")
    for name in ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "SLURM_STEP_GPUS"):
        monkeypatch.delenv(name, raising=False)

    def write(program, *lines):
        (tmp_path / program).write_text("#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines))
        (tmp_path / program).chmod(0o755)

    return write


def test_the_kernel_names_amd_gpus_where_rocm_is_not_installed(stub, tmp_path):
    for node, version in {0: 0, 2: 90402, 10: 90010, 3: 90500}.items():
        (tmp_path / f"kfd/{node}").mkdir(parents=True)
        (tmp_path / f"kfd/{node}/properties").write_text(f"simd_count 4\ngfx_target_version {version}\n")
    assert [gpu.architecture for gpu in gpus.find_gpus()] == ["gfx942", "gfx950", "gfx90a"]


def test_the_kernel_tells_an_mi325x_from_an_mi300x(stub, tmp_path):
    stub("rocm_agent_enumerator", "gfx942")
    (tmp_path / "kfd/2").mkdir(parents=True)
    (tmp_path / "kfd/2/properties").write_text(f"gfx_target_version 90402\ndevice_id {0x74A5}\n")
    assert [(gpu.architecture, gpu.name) for gpu in gpus.find_gpus()] == [("gfx942", "AMD Instinct MI325X")]


def test_under_slurm_docker_gets_the_nodes_numbers_and_not_the_steps(stub, monkeypatch):
    stub("rocm_agent_enumerator", "gfx000", "gfx942", "gfx9-4-generic", "gfx942")
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0,1")
    monkeypatch.setenv("SLURM_STEP_GPUS", "4,5")
    assert [(gpu.index, gpu.host_id) for gpu in gpus.find_gpus()] == [("0", "4"), ("1", "5")]


def test_nvidia_gpus_are_those_that_the_launcher_may_see(stub, monkeypatch):
    stub("nvidia-smi", *(f"GPU-{name}, 10.0, 580.65.06, NVIDIA GB200" for name in "abc"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,GPU-a")
    assert [(gpu.host_id, gpu.architecture) for gpu in gpus.find_gpus()] == [("GPU-c", "sm_100"), ("GPU-a", "sm_100")]
    stub("nvidia-smi", "NVIDIA-SMI has failed because it could not communicate with the NVIDIA driver.")
    assert gpus.find_gpus() == []


def test_hip_counts_among_the_gpus_that_rocr_has_left(stub, monkeypatch):
    stub("rocm_agent_enumerator", *["gfx942"] * 8)
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "4,5,6")
    for hip, expected in {"1,2": ["5", "6"], "4,5,6": ["4", "5", "6"]}.items():
        monkeypatch.setenv("HIP_VISIBLE_DEVICES", hip)
        assert [gpu.host_id for gpu in gpus.find_gpus()] == expected


def test_runs_on_one_machine_get_different_gpus_and_one_that_gets_too_few_keeps_none(stub):
    stub("nvidia-smi", *(f"GPU-{uuid.uuid4()}, 9.0, 580.65.06, NVIDIA H100" for _ in range(4)))
    offered = gpus.find_gpus()
    with contextlib.ExitStack() as stack:
        first, second, third = (stack.enter_context(contextlib.closing(Machine(run))) for run in "abc")
        assert first.reserve_gpus(offered, 2) == offered[:2]
        with pytest.raises(Unavailable, match="needs 3 of the node's 4 GPUs"):
            second.reserve_gpus(offered, 3)
        assert [gpu.host_index for gpu in third.reserve_gpus(offered, 2)] == ["2", "3"]
        first.close()
        assert second.reserve_gpus(offered, 1) == offered[:1]


def spec(**fields):
    return ContainerSpec(name="worker", image="image", argv=["serve"], **fields)


def test_each_vendor_gets_its_own_devices():
    amd = host_options(spec(gpu_vendor="amd", devices=["/dev/infiniband"]))
    assert [device["PathOnHost"] for device in amd["Devices"]] == ["/dev/kfd", "/dev/dri", "/dev/infiniband"]
    assert {"Name": "memlock", "Soft": -1, "Hard": -1} in amd["Ulimits"]
    nvidia = host_options(spec(gpu_vendor="nvidia", gpu_ids=["GPU-a"]))
    assert (nvidia["Devices"], nvidia["DeviceRequests"][0]["DeviceIDs"]) == ([], ["GPU-a"])
    assert not host_options(spec())["Devices"] and "DeviceRequests" not in host_options(spec())


def test_a_rootless_engine_is_asked_only_for_what_it_can_give(monkeypatch):
    monkeypatch.setattr("os.getgroups", lambda: [1234567])
    assert "1234567" in host_options(spec(gpu_vendor="nvidia"))["GroupAdd"]
    options = host_options(spec(gpu_vendor="nvidia"), rootless=True)
    assert not options["GroupAdd"] and "Ulimits" not in options

    def probe(version, *security):
        engine = types.SimpleNamespace(version=version, info={"SecurityOptions": security})
        Containers(engine, "run").require_our_network("api")

    probe("28.5.2")
    probe("29.10.0", "name=rootless")
    with pytest.raises(Unavailable, match="cannot probe the port of api"):
        probe("29.4.1", "name=rootless")


def test_rootless_podman_starts_containers_as_its_root_and_on_the_hosts_network():
    podman = types.SimpleNamespace(version="5.8.2", info={"Rootless": True, "SecurityOptions": []})
    containers = Containers(podman, "run")
    containers.require_our_network("api")
    assert (containers.rootless, containers.user) == (True, "0:0")


def test_pyxis_gets_secrets_by_name_and_no_path_that_it_would_split(monkeypatch):
    monkeypatch.setenv("PASS", "open-sesame")
    words, env = step_command(spec(gpu_vendor="nvidia", secrets=["PASS"]), "name", {})
    assert "--container-env=PASS" in words
    assert "open-sesame" not in " ".join(words) and "PASS" not in env
    for path in ("/data,/etc", '/a"b', "/`id`"):
        with pytest.raises(BadInput, match="cannot mount"):
            step_command(spec(mounts=[Mount(path, "/data")]), "name", {})


A100S = ("GPU-5d5ba0d6-d33d-2b2c-524d-9e3d8d2b8a77", "GPU-5e91edf3-5786-b584-b1c8-7b9cb1b38a1c")
MIG = "MIG-c6d4f1ef-42e4-5de3-91c7-45d71c87eb3f"


@pytest.mark.parametrize(
    ("variable", "found"),
    [
        ("GPU-5e91,GPU-5d5ba0d6", [A100S[1], A100S[0]]),
        ("GPU-5", []),
        ("1,7,0", [A100S[1]]),
        ("", []),
        (MIG, [MIG]),
        ("MIG-c6d4", [MIG]),
        ("MIG-0000", []),
        (f"MIG-{A100S[0]}/1/0", [f"MIG-{A100S[0]}/1/0"]),
    ],
)
def test_nvidia_gpus_go_by_every_name_that_cuda_takes(stub, monkeypatch, variable, found):
    table = [f"{board}, 8.0, 580.65.06, NVIDIA A100" for board in A100S]
    boards = [f"GPU {number}: NVIDIA A100 (UUID: {board})" for number, board in enumerate(A100S)]
    stub("nvidia-smi", *table, *boards, f"  MIG 3g.20gb     Device  0: (UUID: {MIG})")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable)
    assert [gpu.host_id for gpu in gpus.find_gpus()] == found
    if found == [MIG]:
        monkeypatch.setenv("SLURM_STEP_GPUS", "3")
        [gpu] = gpus.find_gpus()
        assert (gpu.name, gpu.index, gpu.host_index, gpu.mig_of) == ("NVIDIA A100 MIG 3g.20gb", MIG, MIG, A100S[1])


def test_amd_gpus_go_by_their_uuids_too(stub, tmp_path, monkeypatch):
    for node, unique_id in {2: 0x4B2C1A9F8D3E6F7A, 3: 0x00DEADBEEF000001}.items():
        (tmp_path / f"kfd/{node}").mkdir(parents=True)
        (tmp_path / f"kfd/{node}/properties").write_text(f"gfx_target_version 90402\nunique_id {unique_id}\n")
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "GPU-00DEADBEEF")
    assert [gpu.host_id for gpu in gpus.find_gpus()] == ["1"]
