"""The GPUs that this process may use, as the host's driver reports them."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from pathlib import Path
from typing import Literal

import msgspec

from imagebuilder.tools import process

KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
_QUERY_SECONDS = 120
# By PCI device ID, as in libdrm's amdgpu.ids. Several models share an architecture.
_AMD_MODELS = {
    0x74A0: "MI300A",
    0x74A1: "MI300X",
    0x74A2: "MI308X",
    0x74A5: "MI325X",
    0x74A8: "MI308X HF",
    0x74A9: "MI300X HF",
    0x74B5: "MI300X VF",
    0x74B6: "MI308X",
    0x74BD: "MI300X HF",
    0x75A0: "MI350X",
    0x75A3: "MI355X",
}


class Gpu(msgspec.Struct, kw_only=True):
    """One GPU of this machine."""

    vendor: Literal["amd", "nvidia"]
    architecture: str
    name: str
    index: str
    """As this process and its children number it."""
    host_index: str
    """As a Docker container numbers it, which is outside Slurm's control group and sees them all."""
    uuid: str | None = None
    driver: str | None = None
    mig_of: str | None = None
    """For a MIG instance, the UUID of its board. An instance has no number, so its UUID is its index."""
    kfd_id: str | None = None
    """For an AMD GPU, its name in the kernel's lists of processes."""
    render_minor: int | None = None
    """For an AMD GPU, the N of /dev/dri/renderDN."""

    @property
    def host_id(self) -> str:
        """The name that every process on this machine knows it by."""
        # The partitions of an AMD GPU may share one UUID.
        if self.uuid and self.vendor == "nvidia":
            return self.uuid
        return self.host_index

    @property
    def device_files(self) -> list[str]:
        """Those that a runtime must be told of. NVIDIA's own tools find theirs."""
        if self.render_minor is None:
            return []
        return ["/dev/kfd", f"/dev/dri/renderD{self.render_minor}"]


def find_gpus() -> list[Gpu]:
    """Return the GPUs that this process may use: AMD's if there are any, or else NVIDIA's."""
    gpus = _amd() or _nvidia()
    # Under Slurm we may see only our own GPUs, numbered from 0. This has the node's numbers.
    granted = os.environ.get("SLURM_STEP_GPUS", "").split(",")
    if len(granted) == len(gpus) and all(granted) and not any(gpu.mig_of for gpu in gpus):
        for gpu, number in zip(gpus, granted, strict=True):
            gpu.host_index = number
    return gpus


def _amd() -> list[Gpu]:
    gpus = _from_kfd()
    architectures = re.findall(r"\bgfx(?!000)[0-9a-f]+\b(?!-generic)", _ask(["rocm_agent_enumerator"]))
    # A host needs only the kernel's driver, so ROCm's own tools may be absent.
    if architectures and architectures != [gpu.architecture for gpu in gpus]:
        names = {gpu.architecture: gpu.name for gpu in gpus}
        gpus = [_amd_gpu(position, found, names.get(found, found)) for position, found in enumerate(architectures)]
    gpus = _allowed(gpus, "ROCR_VISIBLE_DEVICES")
    # HIP counts among those that ROCr has left, unless a launcher copied one variable to the other.
    if os.environ.get("HIP_VISIBLE_DEVICES") == os.environ.get("ROCR_VISIBLE_DEVICES"):
        return gpus
    return _allowed(gpus, "HIP_VISIBLE_DEVICES")


def _amd_driver_version() -> str | None:
    file = Path("/sys/module/amdgpu/version")
    if not file.exists():
        return None
    return file.read_text().strip()


def _amd_gpu(position: int, architecture: str, name: str) -> Gpu:
    number = str(position)
    driver = _amd_driver_version()
    return Gpu(vendor="amd", architecture=architecture, name=name, index=number, host_index=number, driver=driver)


def _from_kfd() -> list[Gpu]:
    """Return the AMD GPUs that the kernel's driver lists."""
    found: list[Gpu] = []
    for node in sorted(KFD_NODES.glob("[0-9]*"), key=lambda path: int(path.name)):
        try:
            properties = dict(re.findall(r"(?m)^(\w+) (\d+)$", (node / "properties").read_text()))
        except OSError:  # A GPU that our control group was not given.
            continue
        version = int(properties.get("gfx_target_version", 0))
        if version == 0:  # A CPU.
            continue
        architecture = _gfx_name(version)
        name = architecture
        if model := _AMD_MODELS.get(int(properties.get("device_id", 0))):
            name = f"AMD Instinct {model}"
        gpu = _amd_gpu(len(found), architecture, name)
        gpu.render_minor = int(properties.get("drm_render_minor", 0)) or None
        if unique_id := int(properties.get("unique_id", 0)):
            gpu.uuid = f"GPU-{unique_id:016x}"
        with contextlib.suppress(OSError):
            gpu.kfd_id = (node / "gpu_id").read_text().strip()
        found.append(gpu)
    return found


def _gfx_name(version: int) -> str:
    """Return the name of an architecture that the kernel gives as a number: gfx90a for 90010."""
    major, rest = divmod(version, 10000)
    minor, stepping = divmod(rest, 100)
    return f"gfx{major}{minor:x}{stepping:x}"


def _nvidia() -> list[Gpu]:
    table = _ask(["nvidia-smi", "--query-gpu=uuid,compute_cap,driver_version,name", "--format=csv,noheader"])
    rows = re.findall(r"(?m)^(GPU-[\w-]+), (\d+)\.(\d+), (\S+), (.+)$", table)
    gpus = []
    for position, (uuid, major, minor, driver, name) in enumerate(rows):
        gpu = Gpu(
            vendor="nvidia",
            architecture=f"sm_{major}{minor}",
            name=name,
            index=str(position),
            host_index=str(position),
            uuid=uuid,
            driver=driver,
        )
        gpus.append(gpu)
    return _allowed(gpus, "CUDA_VISIBLE_DEVICES")


def _ask(argv: list[str]) -> str:
    """Return a vendor's tool's list of all GPUs, hidden or not. It is empty if the tool is absent."""
    if not shutil.which(argv[0]):
        return ""
    return process.run(argv, env={"ROCR_VISIBLE_DEVICES": None}, timeout=_QUERY_SECONDS).text


def _allowed(gpus: list[Gpu], variable: str) -> list[Gpu]:
    """Return the GPUs that a variable names, or all of them if it is not set.

    As for the vendors' runtimes, the list ends at the first name that fits no GPU.
    """
    if variable not in os.environ:
        return gpus
    allowed = []
    for key in os.environ[variable].split(","):
        named = _named(gpus, key.strip())
        if len(named) != 1:
            break
        allowed += named
    return allowed


def _named(gpus: list[Gpu], key: str) -> list[Gpu]:
    """Return the GPUs that have this position, or a UUID that starts like this."""
    if key.isdecimal():
        return gpus[int(key) : int(key) + 1]
    if key.startswith("MIG-"):
        return _mig_instances(gpus, key)
    if not key.startswith("GPU-"):
        return []
    return [gpu for gpu in gpus if gpu.uuid and gpu.uuid.lower().startswith(key.lower())]


def _mig_instances(boards: list[Gpu], key: str) -> list[Gpu]:
    """Return the instances that have this name: `MIG-UUID`, or the older `MIG-GPU-UUID/GI/CI`."""
    if older := re.fullmatch(r"MIG-(GPU-[\w-]+)/(\d+/\d+)", key):
        return [_instance(board, f"MIG-{board.uuid}/{older[2]}", "") for board in _named(boards, older[1])]
    instances = []
    above: list[Gpu] = []
    for line in _ask(["nvidia-smi", "--list-gpus"]).splitlines():
        if heading := re.match(r"GPU \d+: .*\(UUID: (\S+)\)", line):
            above = _named(boards, heading[1])
        listed = re.match(r"\s+MIG (\S+) .*\(UUID: (\S+)\)", line)
        if listed and listed[2].startswith(key):
            instances += [_instance(board, listed[2], listed[1]) for board in above]
    return instances


def _instance(board: Gpu, uuid: str, profile: str) -> Gpu:
    name = f"{board.name} MIG {profile}".strip()
    return msgspec.structs.replace(board, name=name, uuid=uuid, index=uuid, host_index=uuid, mig_of=board.uuid)
