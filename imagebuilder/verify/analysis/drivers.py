"""The libraries that NVIDIA's container runtime brings from the host. AMD's user space is all in the image."""

from __future__ import annotations

import re
from collections.abc import Mapping

from imagebuilder.model.hardware import Hardware

_COMPUTE = (
    "cuda|cudadebugger|nvidia-(ml|cfg|nscq|ptxjitcompiler|nvvm|gpucomp|allocator|opencl|compiler|fatbinaryloader"
    "|tileiras|pkcs11|pkcs11-openssl3)"
)
_VIDEO = "nvcuvid|nvidia-encode|nvidia-opticalflow|vdpau_nvidia"
_SYMBOLS = {"libcuda": "cu[A-Z]|cudbg", "libnvidia-ml": "nvml", "libnvcuvid": "cuvid"}


def is_driver(name: str, hardware: Hardware, env: Mapping[str, str]) -> bool:
    if hardware.vendor != "nvidia":
        return False
    has_video = {"video", "all"} & set(env.get("NVIDIA_DRIVER_CAPABILITIES", "").split(","))
    return bool(re.fullmatch(rf"lib({_COMPUTE}{f'|{_VIDEO}' if has_video else ''})\.so[.\d]*", name))


def driver_defines(name: str, symbol: str) -> bool:
    """We cannot read the host's copy, but each library keeps to its own prefix."""
    return bool(re.match(_SYMBOLS.get(name.partition(".so")[0], "(?i)_*(nv|nscq|cl[A-Z]|vdp)"), symbol))
