"""Whether a Cargo.lock has every crate that its manifest asks for.

A fork often edits the one and not the other.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

from imagebuilder.lock.source_tree import setting, table_at

_KINDS = ("dependencies", "build-dependencies", "dev-dependencies")
_PLAIN_REQUIREMENT = re.compile(r"([=^]?)\s*(\d+(?:\.\d+){0,2})")


def is_behind(
    cargo_lock: dict[str, Any],
    manifest: dict[str, Any],
    workspace: dict[str, Any],
) -> bool:
    """Return whether the lock certainly lacks a crate, which an offline cargo could not mend."""
    locked: dict[str, list[str]] = {}
    for package in cargo_lock.get("package", []):
        locked.setdefault(package["name"], []).append(package["version"])
    for name, requirement in _dependencies(manifest, workspace):
        if not any(_may_meet(version, requirement) for version in locked.get(name, ())):
            return True
    return False


def _dependencies(manifest: dict[str, Any], workspace: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the name and version requirement of each dependency, for every platform."""
    platforms = table_at(manifest, "target").values()
    for section, kind in itertools.product((manifest, *platforms), _KINDS):
        for name, wanted in table_at(section, kind).items():
            if setting(wanted, "workspace"):
                wanted = setting(workspace, "workspace", "dependencies", name)
            if isinstance(wanted, str):
                yield name, wanted
            elif isinstance(wanted, dict):
                yield str(wanted.get("package", name)), str(wanted.get("version", "*"))


def _may_meet(version: str, requirement: str) -> bool:
    """Compare by cargo's rule for `1.2` and `=1.2`.

    Any other form gets the benefit of the doubt.
    """
    plain = _PLAIN_REQUIREMENT.fullmatch(requirement.strip())
    if plain is None:
        return True
    wanted = [int(number) for number in plain[2].split(".")]
    found = [int(number) for number in re.findall(r"\d+", version)[:3]]
    # With `=` every given number must match. Otherwise, those up to the first that is not 0.
    fixed = len(wanted)
    if plain[1] != "=":
        fixed = next((place + 1 for place, number in enumerate(wanted) if number), fixed)
    return found[:fixed] == wanted[:fixed] and found >= wanted
