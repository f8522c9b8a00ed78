"""Locked, verified container images for LLM serving benchmarks.

The names here are the Python API that releases keep. Each function does what the command of its name does.
"""

from __future__ import annotations

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from imagebuilder.api import build_target, compare_locks, lock_target, run_recipe, verify_target
    from imagebuilder.common.errors import BadInput, ImagebuilderError, Refused, Unavailable
    from imagebuilder.compare.outcome import ComparisonResult
    from imagebuilder.model.lock import Lock, read_lock
    from imagebuilder.model.result import Result, read_result
    from imagebuilder.model.verdict import Finding, Verdict

__all__ = [
    "BadInput",
    "ComparisonResult",
    "Finding",
    "ImagebuilderError",
    "Lock",
    "Refused",
    "Result",
    "Unavailable",
    "Verdict",
    "build_target",
    "compare_locks",
    "lock_target",
    "read_lock",
    "read_result",
    "run_recipe",
    "verify_target",
]


def __getattr__(name: str) -> object:
    """Loaded on first use, since every command imports this package."""
    if name in __all__:
        for module in ("common.errors", "model.lock", "model.verdict", "model.result", "api"):
            if found := getattr(importlib.import_module(f"imagebuilder.{module}"), name, None):
                return found
    raise AttributeError(f"module 'imagebuilder' has no attribute {name!r}")
