"""Choosing the distributions of an adopted image that become components, so that results name their versions.

Every file of the image is pinned, whatever is chosen here.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from imagebuilder.common.text import NAME, canonical
from imagebuilder.image.contents.distributions import Distribution
from imagebuilder.model.interpreter import requirements

_ENGINES = ("vllm", "vllm-*", "sglang", "tensorrt-llm", "atom", "lmdeploy", "llama-cpp-python")
# By pattern where there are builds for each CUDA or vendor, or several distributions in a family.
_LIBRARIES = (
    # Frameworks and compilers. torch-c-dlpack-ext and its like are helpers, with files that need not load.
    *("torch", "transformers", "tensorrt", "triton", "triton-*", "pytorch-triton*", "flydsl", "flydsl-*"),
    # Kernels.
    *("sglang-*", "sgl-kernel", "sgl-deep-*", "flashinfer-*", "flash-attn*", "deep-gemm", "aiter", "amd-aiter"),
    # Communication, and moving or keeping KV.
    *("nvidia-nccl-*", "deep-ep", "mori", "amd-mori", "nixl", "nixl-*", "rixl", "mooncake*", "lmcache", "kvbm"),
    # What stands in front, and the client.
    *("ai-dynamo", "ai-dynamo-*", "aiperf"),
)
_INSTALLERS = ("pip", "setuptools", "wheel", "uv")
_SYSTEM_SITES = ("/usr/lib/", "/usr/lib64/")


def components_of(distributions: Mapping[str, Distribution]) -> list[str]:
    """Return the engine, its libraries, and whatever the image's maker installed from a checkout."""
    chosen = _matching(distributions, (*_ENGINES, *_LIBRARIES))
    chosen |= {name for name, distribution in distributions.items() if distribution.is_from_a_checkout}
    if not _matching(distributions, _ENGINES):
        chosen |= _possible_engines(distributions)
    return sorted(filter(NAME.fullmatch, chosen))


def _matching(names: Iterable[str], patterns: tuple[str, ...]) -> set[str]:
    return {name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)}


def _possible_engines(distributions: Mapping[str, Distribution]) -> set[str]:
    """Return what was installed for its own sake: nothing else asks for it, and the system did not bring it."""
    asks = {name: _asked_for(distribution) - {name} for name, distribution in distributions.items()}
    own = distributions.keys() - set(_INSTALLERS).union(*asks.values())
    own = {name for name in own if not distributions[name].site.startswith(_SYSTEM_SITES)}
    if "torch" not in distributions:
        return own
    # Vendors' images of torch hold a hundred tools beside it.
    return {name for name in own if "torch" in asks[name] and not name.startswith("torch")}


def _asked_for(distribution: Distribution) -> set[str]:
    """Return the names that it requires, without those of its extras."""
    listed = requirements(distribution.metadata.requires)
    return {canonical(each.name) for each in listed if "extra" not in str(each.marker)}
