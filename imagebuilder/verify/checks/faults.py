"""Turning what is wrong with many files into findings that a person can read."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from imagebuilder.model.verdict import Finding, Severity

# Up to this many errors of one kind stay apart, so that each can be waived by its path.
_SEPARATE_ERRORS = 5


class Fault(NamedTuple):
    path: str
    owner: str | None
    severity: Severity
    problem: str
    """Reads on from the path, which is shown before it."""
    expected: str | None = None
    found: str | None = None
    hint: str | None = None


def some(names: Iterable[str], limit: int = 4) -> str:
    """`a, b and 3 more`."""
    unique = list(dict.fromkeys(names))
    rest = len(unique) - limit
    return ", ".join(unique[:limit]) + (f" and {rest} more" if rest > 0 else "")


def common_path(paths: list[str]) -> str:
    """One file's path, or a pattern for several: a waiver for one file must not accept the others."""
    return paths[0] if len(set(paths)) == 1 else posixpath.join(posixpath.commonpath(paths), "*")


def findings(check: str, faults: Iterable[Fault]) -> Iterator[Finding]:
    """One finding for the faults that differ only in their path."""
    groups: dict[Fault, list[str]] = defaultdict(list)
    for fault in dict.fromkeys(faults):
        groups[fault._replace(path="")].append(fault.path)
    for fault, all_paths in groups.items():
        apart = fault.severity == "error" and len(all_paths) <= _SEPARATE_ERRORS
        for paths in [[path] for path in all_paths] if apart else [all_paths]:
            several = f"each of {len(paths)} files ({some(map(posixpath.basename, paths), 3)}) "
            yield Finding(
                check=check,
                message=(several if len(paths) > 1 else "") + fault.problem,
                severity=fault.severity,
                component=fault.owner,
                path=common_path(paths),
                expected=fault.expected,
                found=fault.found,
                hint=fault.hint,
            )
