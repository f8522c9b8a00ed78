"""Turns what is wrong with many files into findings that a person can read."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from imagebuilder.model.verdict import Finding, Severity

# Up to this many errors of one kind stay apart, so that each can be waived by its path.
_SEPARATE_ERRORS = 5


class Fault(NamedTuple):
    """What is wrong with one file. `findings` merges those that are alike."""

    path: str
    owner: str | None
    severity: Severity
    problem: str
    """Reads on from the path, which is shown before it."""
    expected: str | None = None
    found: str | None = None
    hint: str | None = None


def some(names: Iterable[str], limit: int = 4) -> str:
    """Return a short list of names, such as `a, b and 3 more`."""
    unique = list(dict.fromkeys(names))
    text = ", ".join(unique[:limit])
    if len(unique) > limit:
        text += f" and {len(unique) - limit} more"
    return text


def common_path(paths: list[str]) -> str:
    """Return one file's path, or a pattern for several: a waiver for one must not accept the others."""
    if len(set(paths)) == 1:
        return paths[0]
    return posixpath.join(posixpath.commonpath(paths), "*")


def findings(check: str, faults: Iterable[Fault]) -> Iterator[Finding]:
    """Yield the faults as findings, merging those that differ only in their path."""
    groups: dict[Fault, list[str]] = defaultdict(list)
    for fault in dict.fromkeys(faults):
        groups[fault._replace(path="")].append(fault.path)
    for fault, paths in groups.items():
        if fault.severity == "error" and len(paths) <= _SEPARATE_ERRORS:
            yield from (_finding(check, fault, [path]) for path in paths)
        else:
            yield _finding(check, fault, paths)


def _finding(check: str, fault: Fault, paths: list[str]) -> Finding:
    message = fault.problem
    if len(paths) > 1:
        names = some(map(posixpath.basename, paths), 3)
        message = f"each of {len(paths)} files ({names}) {message}"
    return Finding(
        check=check,
        message=message,
        severity=fault.severity,
        component=fault.owner,
        path=common_path(paths),
        expected=fault.expected,
        found=fault.found,
        hint=fault.hint,
    )


def error_if(fails: bool) -> Severity:
    """Return "error" if a fault must fail the image, and otherwise "warning"."""
    if fails:
        return "error"
    return "warning"
