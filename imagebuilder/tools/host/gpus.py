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
    vendor: Literal["amd", "nvidia"]
    architecture: str
    name: str
    index: str
    """As this process and its children number it."""
    host_index: str
    """As a Docker container that sees all the node's GPUs numbers it. It is outside Slurm's control group."""
    uuid: str | None = None
    driver: str | None = None

    @property
    def host_id(self) -> str:
        return self.uuid or self.host_index


def find_gpus() -> list[Gpu]:
    gpus = _amd() or _nvidia()
    granted = os.environ.get("SLURM_STEP_GPUS", "").split(",")
    if len(granted) == len(gpus) and all(granted):
        for gpu, number in zip(gpus, granted, strict=True):
            gpu.host_index = number
    return gpus


def _amd() -> list[Gpu]:
    of_the_kernel = _from_kfd()
    architectures = re.findall(r"\bgfx(?!000)[0-9a-f]+\b(?!-generic)", _ask(["rocm_agent_enumerator"]))
    architectures = architectures or [architecture for architecture, _ in of_the_kernel]
    names = dict(of_the_kernel)
    version = Path("/sys/module/amdgpu/version")
    driver = version.read_text().strip() if version.exists() else None
    gpus = [
        Gpu(vendor="amd", architecture=gfx, name=names.get(gfx, gfx), index=str(at), host_index=str(at), driver=driver)
        for at, gfx in enumerate(architectures)
    ]
    # HIP counts among those that ROCr has left. Launchers also copy the one variable into the other.
    copied = os.environ.get("HIP_VISIBLE_DEVICES") == os.environ.get("ROCR_VISIBLE_DEVICES")
    gpus = _allowed(gpus, "ROCR_VISIBLE_DEVICES")
    return gpus if copied else _allowed(gpus, "HIP_VISIBLE_DEVICES")


def _from_kfd() -> list[tuple[str, str]]:
    """Each GPU's architecture and name. A host needs only the kernel's driver, so ROCm's own tools may be absent."""
    found = []
    for node in sorted(KFD_NODES.glob("[0-9]*"), key=lambda path: int(path.name)):
        try:
            properties = dict(re.findall(r"(?m)^(\w+) (\d+)$", (node / "properties").read_text()))
        except OSError:  # A GPU that our control group was not given.
            continue
        if version := int(properties.get("gfx_target_version", 0)):
            architecture = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
            model = _AMD_MODELS.get(int(properties.get("device_id", 0)))
            found.append((architecture, f"AMD Instinct {model}" if model else architecture))
    return found


def _nvidia() -> list[Gpu]:
    listing = _ask(["nvidia-smi", "--query-gpu=uuid,compute_cap,driver_version,name", "--format=csv,noheader"])
    rows = re.findall(r"(?m)^(GPU-[\w-]+), (\d+)\.(\d+), (\S+), (.+)$", listing)
    gpus = [
        Gpu(
            vendor="nvidia",
            architecture=f"sm_{major}{minor}",
            name=name,
            index=str(at),
            host_index=str(at),
            uuid=uuid,
            driver=driver,
        )
        for at, (uuid, major, minor, driver, name) in enumerate(rows)
    ]
    return _allowed(gpus, "CUDA_VISIBLE_DEVICES")


def _ask(argv: list[str]) -> str:
    """The whole list, whatever the variables that hide some GPUs say."""
    if not shutil.which(argv[0]):
        return ""
    return process.run(argv, env={"ROCR_VISIBLE_DEVICES": None}, timeout=_QUERY_SECONDS).text


def _allowed(gpus: list[Gpu], variable: str) -> list[Gpu]:
    if variable not in os.environ:
        return gpus
    known = {key: gpu for position, gpu in enumerate(gpus) for key in (str(position), gpu.uuid)}
    return [known[key] for key in map(str.strip, os.environ[variable].split(",")) if key in known]
