"""The kinds of machine that an image can be built for."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Hardware(NamedTuple):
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
