"""The kinds of machine that an image can be built for."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta

from imagebuilder.common.toml import Table

Platform = Literal["linux/amd64", "linux/arm64"]


class Hardware(Table, frozen=True):  # type: ignore[misc]  # msgspec allows a frozen child.
    """A kind of machine."""

    name: Annotated[str, Meta(description="What locks and results call it.")]
    platform: Annotated[Platform, Meta(description="Of its processor.")]
    gpu_arch: Annotated[str, Meta(description="Such as gfx1250 or sm_121. Leave it out if there is no GPU.")] = ""

    @property
    def vendor(self) -> Literal["amd", "nvidia"] | None:
        """Who makes its GPUs, if it has any."""
        if not self.gpu_arch:
            return None
        if self.gpu_arch.startswith("gfx"):
            return "amd"
        return "nvidia"


HARDWARE = {
    hardware.name: hardware
    for hardware in (
        Hardware("mi300x", "linux/amd64", "gfx942"),
        Hardware("mi325x", "linux/amd64", "gfx942"),
        Hardware("mi350x", "linux/amd64", "gfx950"),
        Hardware("mi355x", "linux/amd64", "gfx950"),
        Hardware("h100", "linux/amd64", "sm_90"),
        Hardware("h200", "linux/amd64", "sm_90"),
        Hardware("b200", "linux/amd64", "sm_100"),
        Hardware("gb200", "linux/arm64", "sm_100"),
        Hardware("b300", "linux/amd64", "sm_103"),
        Hardware("gb300", "linux/arm64", "sm_103"),
        Hardware("rtx6000pro", "linux/amd64", "sm_120"),
        Hardware("cpu", "linux/amd64"),
        Hardware("cpu-arm64", "linux/arm64"),
    )
}

# What `uname -m` and wheel tags call each platform.
MACHINES = {"linux/amd64": "x86_64", "linux/arm64": "aarch64"}

HOW_TO_DESCRIBE = 'hardware = { name = "NAME", platform = "linux/amd64", gpu-arch = "gfx1250" }'

_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,39}")
# As a node's driver gives it. sm_90a and gfx942:xnack- are kinds of code, and no GPU has them.
_GPU_ARCH = re.compile(r"gfx[1-9]\d?[0-9a-f]{2}|sm_[1-9]\d{1,2}", re.ASCII)
_MODEL = re.compile(r"(?i)\b(MI\d{3}[A-Z]?|G?[ABHL]\d{1,3}[A-Z]?|RTX( PRO)? \w+)\b")
_NAMES_IN_THE_TABLE = {"rtxpro6000": "rtx6000pro"}


def hardware_of(name: str, platform: str, described_arch: str | None) -> Hardware:
    """Return the hardware that a lock, a verdict or a plan records.

    They record an architecture only where the target describes its hardware. Otherwise it is the table's.
    """
    if described_arch is None:
        described_arch = HARDWARE[name].gpu_arch
    if platform == "linux/arm64":
        return Hardware(name, "linux/arm64", described_arch)
    return Hardware(name, "linux/amd64", described_arch)


def is_cpu(name: str | None, described_arch: str | None) -> bool:
    """Return whether a result's hardware has no GPU. A later release may have written a name that we lack."""
    if described_arch is None:
        return name in HARDWARE and not HARDWARE[name].gpu_arch
    return not described_arch


def faults_of(described: Hardware) -> Iterator[tuple[str, str]]:
    """Yield each wrong key of a description, with what is wrong."""
    if not _NAME.fullmatch(described.name):
        yield "name", f"{described.name!r} cannot name hardware: use up to 40 letters, digits, dots and dashes"
    if described.gpu_arch and not _GPU_ARCH.fullmatch(described.gpu_arch):
        yield "gpu-arch", f"{described.gpu_arch!r} is no GPU architecture, such as gfx1250 or sm_121 (with no suffix)"
    known = HARDWARE.get(described.name)
    # Results of two kinds of GPU must not share a name.
    if known and known.gpu_arch != described.gpu_arch:
        yield "name", f"{known.name} has {known.gpu_arch or 'no GPU'}, so this hardware needs another name"


def gpu_model(name: str) -> str | None:
    """Return `h200` for the driver's `NVIDIA H200 NVL`, and None for an architecture such as `gfx942`."""
    found = _MODEL.search(name)
    if not found:
        return None
    model = found[0].lower().replace(" ", "")
    return _NAMES_IN_THE_TABLE.get(model, model)
