"""The GPUs that this process may use, as the host's driver reports them."""

from __future__ import annotations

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

    @property
    def host_id(self) -> str:
        """The name that every process on this machine knows it by."""
        return self.uuid or self.host_index


def find_gpus() -> list[Gpu]:
    """Return the GPUs that this process may use: AMD's if there are any, or else NVIDIA's."""
    gpus = _amd() or _nvidia()
    # Under Slurm we may see only our own GPUs, numbered from 0. This has the node's numbers.
    granted = os.environ.get("SLURM_STEP_GPUS", "").split(",")
    if len(granted) == len(gpus) and all(granted):
        for gpu, number in zip(gpus, granted, strict=True):
            gpu.host_index = number
    return gpus


def _amd() -> list[Gpu]:
    from_kernel = _from_kfd()
    architectures = re.findall(r"\bgfx(?!000)[0-9a-f]+\b(?!-generic)", _ask(["rocm_agent_enumerator"]))
    if not architectures:
        # A host needs only the kernel's driver, so ROCm's own tools may be absent.
        architectures = [architecture for architecture, _ in from_kernel]
    names = dict(from_kernel)
    driver = _amd_driver_version()
    gpus = []
    for position, architecture in enumerate(architectures):
        gpu = Gpu(
            vendor="amd",
            architecture=architecture,
            name=names.get(architecture, architecture),
            index=str(position),
            host_index=str(position),
            driver=driver,
        )
        gpus.append(gpu)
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


def _from_kfd() -> list[tuple[str, str]]:
    """Return each AMD GPU's architecture and name, as the kernel's driver lists them."""
    found = []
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
        found.append((architecture, name))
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
    """Return the GPUs that a variable names by position or UUID, or all of them if it is not set."""
    if variable not in os.environ:
        return gpus
    known = {str(position): gpu for position, gpu in enumerate(gpus)}
    known |= {gpu.uuid: gpu for gpu in gpus if gpu.uuid}
    keys = [key.strip() for key in os.environ[variable].split(",")]
    return [known[key] for key in keys if key in known]
