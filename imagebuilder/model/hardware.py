"""The kinds of machine that an image can be built for."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple


class Hardware(NamedTuple):
    """A kind of machine: its platform, and its GPUs' vendor and architecture if it has any."""

    name: str
    platform: str
    vendor: Literal["amd", "nvidia"] | None = None
    gpu_arch: str = ""


HARDWARE = {
    hardware.name: hardware
    for hardware in (
        Hardware("mi300x", "linux/amd64", "amd", "gfx942"),
        Hardware("mi325x", "linux/amd64", "amd", "gfx942"),
        Hardware("mi355x", "linux/amd64", "amd", "gfx950"),
        Hardware("h100", "linux/amd64", "nvidia", "sm_90"),
        Hardware("h200", "linux/amd64", "nvidia", "sm_90"),
        Hardware("b200", "linux/amd64", "nvidia", "sm_100"),
        Hardware("gb200", "linux/arm64", "nvidia", "sm_100"),
        Hardware("cpu", "linux/amd64"),
    )
}

# What `uname -m` and wheel tags call each platform.
MACHINES = {"linux/amd64": "x86_64", "linux/arm64": "aarch64"}

_MODEL = re.compile(r"(?i)\b(MI\d{3}[A-Z]?|G?[ABHL]\d{1,3}[A-Z]?|RTX( PRO)? \w+)\b")


def gpu_model(name: str) -> str | None:
    """Return `h200` for the driver's `NVIDIA H200 NVL`, and None for an architecture such as `gfx942`."""
    found = _MODEL.search(name)
    if not found:
        return None
    return found[0].lower().replace(" ", "")
