"""Taking values out of a client's JSON, in which anything may be missing or of the wrong type."""

from __future__ import annotations

import sys
from typing import Any

from imagebuilder.common.credentials import is_hidden
from imagebuilder.common.declared_secrets import DISTINCT, HIDDEN, declared, hide

MAX_DEPTH = 16
MAX_LIST = 100


def number(value: object) -> float | None:
    """Return a finite number, or None for anything else."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    # False for infinity and NaN, and for an integer that is too large to be a float.
    if abs(value) <= sys.float_info.max:
        return float(value)
    return None


def count(value: object) -> int | None:
    """Return a number that can be a count of something, or None for anything else."""
    found = number(value)
    if found is not None and 0 <= found < 2**53:
        return int(found)
    return None


def text(value: object) -> str | None:
    """Return text with no declared secret in it, which is so safe to cut, or None for anything else."""
    if isinstance(value, str):
        return hide(value)
    return None


def member(value: object, *keys: str | int) -> Any:
    """Return what lies at that path of keys and positions, or None."""
    for key in keys:
        try:
            value = value[key]  # type: ignore[index]
        except (LookupError, TypeError):
            return None
    return value


def listed(value: object) -> list[Any]:
    """Return a list as it is, and an empty one for anything else."""
    if isinstance(value, list):
        return value
    return []


def abridged(value: Any, key: str = "", depth: int = 0) -> Any:
    """Return a value as result.json keeps it: with no credential, long list or great depth."""
    if isinstance(value, str):
        if is_hidden(key, value) or key.lower() == "authorization":
            return HIDDEN
        return hide(value)
    if isinstance(value, int) and str(value) in declared(DISTINCT):
        return HIDDEN
    if not isinstance(value, dict | list):
        return value
    is_long_list = isinstance(value, list) and len(value) > MAX_LIST
    if depth >= MAX_DEPTH or is_long_list:
        return f"({len(value)} items left out)"
    if isinstance(value, dict):
        return {hide(name): abridged(item, name, depth + 1) for name, item in value.items()}
    return [abridged(item, "", depth + 1) for item in value]
