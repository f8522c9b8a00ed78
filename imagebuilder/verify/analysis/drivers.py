"""Names the libraries that NVIDIA's container runtime brings from the host.

AMD's user space is all in the image.
"""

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
_OTHER_SYMBOLS = "(?i)_*(nv|nscq|cl[A-Z]|vdp)"


def is_driver(name: str, hardware: Hardware, env: Mapping[str, str]) -> bool:
    """Return whether the host provides the library of this name."""
    if hardware.vendor != "nvidia":
        return False
    provided = _COMPUTE
    capabilities = env.get("NVIDIA_DRIVER_CAPABILITIES", "").split(",")
    if "video" in capabilities or "all" in capabilities:
        provided += f"|{_VIDEO}"
    return bool(re.fullmatch(rf"lib({provided})\.so[.\d]*", name))


def driver_defines(name: str, symbol: str) -> bool:
    """Return whether a driver library can be taken to define a symbol.

    We cannot read the host's copy, but each library keeps to its own prefix.
    """
    prefix = _SYMBOLS.get(name.partition(".so")[0], _OTHER_SYMBOLS)
    return bool(re.match(prefix, symbol))
