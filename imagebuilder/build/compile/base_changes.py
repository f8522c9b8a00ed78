"""Where the image holds another version of something that a build would take from the base.

What the image only adds reaches a build through `needs`, `build-requires` and `build-apt`. What it only drops stays for
the build, which may well need a compiler or headers that the image does not.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterable, Mapping

import msgspec

from imagebuilder.build.assemble.parts import StoredPart, built_part, published_part
from imagebuilder.common.digests import digest_of_value
from imagebuilder.common.text import canonical
from imagebuilder.compose.composition import distribution_paths
from imagebuilder.compose.planned_tree import wheel_entries
from imagebuilder.image.base import LockedBase
from imagebuilder.image.contents.system_packages import system_packages
from imagebuilder.model.interpreter import requirements
from imagebuilder.model.lock import DebPin, Lock, PackagePin
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.store.artefacts import Artefact
from imagebuilder.store.store import Store

_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".pxd")
_DEVELOPMENT_PACKAGE = re.compile(r".*-(dev|headers)(-.*)?")
_LIBRARY = re.compile(r"(lib[^/]+?)\.(?:a|so)(?:\.\d+)*")


class BaseChanges(msgspec.Struct, omit_defaults=True):
    patched: dict[str, dict[str, str]] = {}
    """The patched files of each `from-base` component."""
    wheels: dict[str, PackagePin] = {}
    """By component or package: the image's versions of distributions that have headers in the base."""
    debs: list[DebPin] = []
    """The image's versions of the base's development packages."""
    removed: list[str] = []
    """Paths that the image lacks, and that would be found in place of a needed component's files."""
    of_needs: list[str] = []

    @property
    def digest(self) -> str | None:
        """It is kept with the artefact, and is no part of its key, since it follows from the base's files."""
        if self == BaseChanges():
            return None
        wheels = sorted(str(wheel.contents) for wheel in self.wheels.values())
        return digest_of_value([self.patched, wheels, [deb.sha256 for deb in self.debs], self.removed, self.of_needs])


class ChangeFinder:
    def __init__(self, store: Store, base: LockedBase, locked: LockedTarget) -> None:
        self._store, self._base, self._lock, self._target = store, base, locked.lock, locked.target

    def changes(self, name: str, needed: Mapping[str, Artefact | None]) -> BaseChanges:
        """`needed` has all that the component needs, with the artefacts that there are."""
        lock = self._lock
        build = lock.components[name].build
        assert build
        own = {package.name for package in build.packages} | {lock.components[other].distribution for other in needed}
        own_debs = {deb.name for deb in build.debs}
        development = development_packages(lock)
        installed = system_packages(self._base.view) if development else {}
        return BaseChanges(
            patched=self._patched(needed, {package.name for package in build.packages}),
            wheels=self._replaced(name, own) if lock.remove and lock.components[name].distribution else {},
            debs=[deb for deb in development if deb.name in installed and deb.name not in own_debs],
            removed=self._in_the_way(needed) if needed and (lock.remove or lock.remove_paths) else [],
            of_needs=[other.base_changes for other in needed.values() if other and other.base_changes],
        )

    def _patched(self, needed: Collection[str], replaced: Collection[str]) -> dict[str, dict[str, str]]:
        """A patch to Python files alone reaches only the builds that need it, or each edit would recompile all."""
        patched = {}
        for name, pin in self._lock.components.items():
            is_python = all(path.endswith((".py", "/RECORD")) for path in pin.patched_files)
            if pin.patched_files and pin.distribution not in replaced and (name in needed or not is_python):
                patched[name] = pin.patched_files
        return patched

    def _replaced(self, name: str, own: Collection[str | None]) -> dict[str, PackagePin]:
        lock, python = self._lock, self._base.python
        component = self._target.components.get(name) if self._target else None
        chosen = {canonical(asked.name) for asked in requirements(component.build_requires if component else [])}
        published = {package.name: package for package in lock.packages}
        published |= {other: pin.wheel for other, pin in lock.installed().items() if pin.wheel}
        replaced = {}
        for owner, wheel in published.items():
            theirs = python.distributions.get(wheel.name) if python else None
            has_headers = theirs and any(path.endswith(_HEADERS) for path in theirs.files)
            if has_headers and wheel.name not in own and wheel.name not in chosen:
                replaced[owner] = wheel
        return replaced

    def _in_the_way(self, needed: Mapping[str, Artefact | None]) -> list[str]:
        lock, base = self._lock, self._base
        pieces = needed_pieces(self._store, lock, needed)
        arriving = {distribution for piece in pieces for distribution in piece.wheels}
        names = {name for piece in pieces for path in paths_of(lock, piece) for name in _known_as(path)}
        groups = [[path] for path in lock.remove_paths]
        if base.python:
            leaving: dict[str, list[str]] = {}
            for distribution, path in distribution_paths(base.python, set(lock.remove) - arriving):
                leaving.setdefault(distribution, []).append(path)
            groups += leaving.values()
        return sorted(path for group in groups if not names.isdisjoint(self._names_below(group)) for path in group)

    def _names_below(self, paths: Iterable[str]) -> Iterable[str]:
        view = self._base.view
        for path in paths:
            real = view.resolve(path, follow_last=False)
            for below in (real, *view.walk(real)) if view.get(real) else ():
                yield from _known_as(below)


def development_packages(lock: Lock) -> list[DebPin]:
    """Those of the image's system packages that hold headers."""
    return [deb for deb in lock.debs if _DEVELOPMENT_PACKAGE.fullmatch(deb.name)]


def needed_pieces(store: Store, lock: Lock, needed: Mapping[str, Artefact | None]) -> list[StoredPart]:
    """Those that install something."""
    pieces = []
    for name, artefact in needed.items():
        pin = lock.components[name]
        if artefact:
            pieces.append(built_part(store, name, artefact))
        elif pin.wheel:
            pieces.append(published_part(store, name, [pin.wheel], pin.patches))
    return pieces


def paths_of(lock: Lock, piece: StoredPart) -> list[str]:
    """Where its files go."""
    paths = [file.path for file in piece.part.listing.files if file.kind != "folder"]
    if python := lock.base.python:
        paths += [path for wheel in piece.part.listing.wheels for path, _, _ in wheel_entries(wheel, python)]
    return paths


def _known_as(path: str) -> list[str]:
    """The path, and the name by which a compiler or linker would find that file in any of its folders."""
    if library := _LIBRARY.fullmatch(posixpath.basename(path)):
        return [path, f"-l {library[1]}"]
    if "/include/" in path and path.endswith(_HEADERS):
        return [path, f"#include {path.rpartition('/include/')[2]}"]
    return [path]
