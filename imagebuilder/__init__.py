"""Locked, verified container images for LLM serving benchmarks.

The names here are the Python API that releases keep. Each function does what the command of its name does.
"""

from __future__ import annotations

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from imagebuilder.api.build import build_target
    from imagebuilder.api.compare import compare_locks
    from imagebuilder.api.lock import lock_target
    from imagebuilder.api.run import run_recipe
    from imagebuilder.api.verify import verify_target
    from imagebuilder.common.errors import BadInput, ImagebuilderError, Refused, Unavailable
    from imagebuilder.compare.outcome import ComparisonResult
    from imagebuilder.model.lock import Lock
    from imagebuilder.model.lock_file import read_lock
    from imagebuilder.model.result import Result
    from imagebuilder.model.result_file import read_result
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
_MODULES = {
    "BadInput": "common.errors",
    "ComparisonResult": "compare.outcome",
    "Finding": "model.verdict",
    "ImagebuilderError": "common.errors",
    "Lock": "model.lock",
    "Refused": "common.errors",
    "Result": "model.result",
    "Unavailable": "common.errors",
    "Verdict": "model.verdict",
    "build_target": "api.build",
    "compare_locks": "api.compare",
    "lock_target": "api.lock",
    "read_lock": "model.lock_file",
    "read_result": "model.result_file",
    "run_recipe": "api.run",
    "verify_target": "api.verify",
}


def __getattr__(name: str) -> object:
    """Loaded on first use, since every command imports this package."""
    if name not in _MODULES:
        raise AttributeError(f"module 'imagebuilder' has no attribute {name!r}")
    return getattr(importlib.import_module(f"imagebuilder.{_MODULES[name]}"), name)
