"""The terms in which an experiment is described, and how two descriptions are compared."""

from __future__ import annotations

import enum
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from imagebuilder.common.digests import short
from imagebuilder.model.result import InputFile

_FILES_SHOWN = 5
_LONG_TEXT = 60
_CONTEXT = 20


class FactKind(str, enum.Enum):
    """What a fact is about, in the order in which differences are shown. The values are in `report --json`."""

    COMPONENT = "component"
    PATCHES = "patches"
    BUILD = "build"
    IMAGE = "image"
    IMAGE_VARIABLE = "image variable"
    CELL = "cell"
    PROCESS = "process"
    INPUT = "input"
    SCRIPT = "script"
    FLAG = "flag"
    VARIABLE = "variable"
    MOUNT = "mount"
    FILE = "generated file"
    SETTING = "setting"
    WAIT = "wait"
    """How long a process is given, and how a service shows that it is ready."""
    SITE = "site"
    SLURM = "slurm"
    OUTSIDE_CODE = "outside code"
    CACHE = "cache"
    HOST_LIBRARY = "host library"
    HOST = "host"
    RUN = "run"


_PLACES = {kind: place for place, kind in enumerate(FactKind)}


class Key(NamedTuple):
    """What a fact is called, such as the variable `OMP_NUM_THREADS` of the process `server`."""

    kind: FactKind
    name: str
    process: str = ""

    def order(self) -> tuple[int, str, str]:
        """Return what keys are sorted by."""
        return _PLACES[self.kind], self.name, self.process


@dataclass(frozen=True)
class FactValue:
    """What a fact was in one cell."""

    shown: str
    exact: str = ""
    """The whole hash or commit, which tells it from look-alikes."""
    given: str = field(default="", compare=False)
    """Stands for other facts, from which this one follows. Where they differ, they say it better."""
    files: Mapping[str, str] | Sequence[InputFile] = field(default=(), compare=False)
    """Those that it is the digest of."""

    def hashes(self) -> Mapping[str, str]:
        """Return the hash of each of its files, by path."""
        if isinstance(self.files, Mapping):
            return self.files
        return {file.path: file.sha256 for file in self.files}


ABSENT = FactValue("absent", "absent")
UNKNOWN = FactValue("unknown", "unknown")


@dataclass
class Facts:
    """The description of one cell."""

    values: dict[Key, set[FactValue]] = field(default_factory=dict)
    """A fact has several values if the cell's images or nodes are not alike in it."""
    unrecorded: set[FactKind] = field(default_factory=set)
    """The kinds in which a missing fact is unknown, and not absent."""
    secrets: set[str] = field(default_factory=set)
    """The variables, flags and files whose values are recorded nowhere."""

    def add(self, kind: FactKind, name: str, value: FactValue, process: str = "") -> None:
        """Add a value to a fact."""
        self.values.setdefault(Key(kind, name, process), set()).add(value)

    def add_unknown(self, kind: FactKind, name: str) -> None:
        """Add a fact whose value was not recorded."""
        self.add(kind, name, UNKNOWN)

    def can_have(self, key: Key) -> bool:
        """Return whether a fact applies. Where a process is absent, that is said once and not for each flag."""
        if not key.process or key.kind is FactKind.PROCESS:
            return True
        return Key(FactKind.PROCESS, "", key.process) in self.values or FactKind.PROCESS in self.unrecorded

    def get(self, key: Key) -> FactValue:
        """Return a fact's value. Several are joined into one."""
        found = self.values.get(key)
        if not found:
            return UNKNOWN if key.kind in self.unrecorded else ABSENT
        if len(found) == 1:
            return next(iter(found))
        known = sorted(found - {UNKNOWN}, key=lambda value: (value.shown, value.exact))
        shown = ", ".join(value.shown for value in known)
        exact = "".join(value.exact for value in known)
        return FactValue(shown, exact, given="".join(sorted(value.given for value in known)))


def differ(values: Iterable[FactValue]) -> bool:
    """Return whether any two of a fact's values are known to differ, for a reason of their own."""
    comparable: dict[str, set[FactValue]] = {}
    for value in values:
        if value != UNKNOWN:
            comparable.setdefault(value.given, set()).add(value)
    return any(len(group) > 1 for group in comparable.values())


def differing_files(values: Iterable[FactValue]) -> list[str]:
    """Return the paths of the files that are not the same in all of a fact's known values."""
    listings = [value.hashes() for value in values if value != UNKNOWN]
    paths = {path for listing in listings for path in listing}
    paths.discard(".")  # An input that is one file has its own name already.
    return sorted(path for path in paths if len({listing.get(path) for listing in listings}) > 1)


def some_of(names: Sequence[str]) -> str:
    """Return the first few names, and how many more there are."""
    text = ", ".join(names[:_FILES_SHOWN])
    if len(names) > _FILES_SHOWN:
        text += f" and {len(names) - _FILES_SHOWN} more"
    return text


def told_apart(values: Sequence[FactValue]) -> list[str]:
    """Return how each value is shown. The same version can be other bytes, and then gets its hash."""
    shown = [value.shown for value in values]
    texts = []
    for value in values:
        if value.exact and shown.count(value.shown) > 1:
            texts.append(f"{value.shown} [{short(value.exact)}]")
        else:
            texts.append(value.shown)
    return _without_common_ends(texts)


def _without_common_ends(texts: list[str]) -> list[str]:
    """Cut from long texts, such as scripts, most of what they all begin and end with."""
    long = [text for text in texts if len(text) > _LONG_TEXT]
    if len(long) < 2:
        return texts
    start = _common_length(long)
    end = _common_length([text[start:][::-1] for text in long])
    shortened = []
    for text in texts:
        if text in long:
            text = _cut(text, start - _CONTEXT, end - _CONTEXT)
        shortened.append(text)
    return shortened


def _common_length(texts: list[str]) -> int:
    return len(os.path.commonprefix(texts))  # noqa: RUF071 (these are no paths)


def _cut(text: str, from_start: int, from_end: int) -> str:
    if from_start > 0:
        text = f"…{text[from_start:]}"
    if from_end > 0:
        text = f"{text[:-from_end]}…"
    return text


class FactDifference(NamedTuple):
    """A fact that has another value in the second of two experiments."""

    kind: FactKind
    name: str
    before: FactValue
    after: FactValue
    cells: list[str]
    processes: list[str]

    def __str__(self) -> str:
        """Return one line for people."""
        before, after = told_apart([self.before, self.after])
        what = f"{self.kind.value} {self.name}".strip()
        text = f"{what}: {before} -> {after}"
        if self.processes:
            text += f" in {some_of(self.processes)}"
        if files := differing_files([self.before, self.after]):
            text += f" ({some_of(files)})"
        return text


def differences_between(before: Mapping[str, Facts], after: Mapping[str, Facts]) -> list[FactDifference]:
    """Return what is known to differ between the cells that two experiments both have."""
    found: dict[tuple[FactKind, str, FactValue, FactValue], FactDifference] = {}
    for cell in before:
        if cell not in after:
            continue
        for key, old, new in _differing(before[cell], after[cell]):
            difference = found.setdefault(
                (key.kind, key.name, old, new), FactDifference(key.kind, key.name, old, new, [], [])
            )
            if cell not in difference.cells[-1:]:
                difference.cells.append(cell)
            if key.process and key.process not in difference.processes:
                difference.processes.append(key.process)
    return list(found.values())


def _differing(before: Facts, after: Facts) -> Iterator[tuple[Key, FactValue, FactValue]]:
    for key in sorted(before.values.keys() | after.values.keys(), key=Key.order):
        old = before.get(key)
        new = after.get(key)
        if before.can_have(key) and after.can_have(key) and differ([old, new]):
            yield key, old, new
