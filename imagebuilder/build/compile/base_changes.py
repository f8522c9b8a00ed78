"""Finds where the image holds another version of something that a build would take from the base.

What the image only adds reaches a build through `needs`, `build-requires` and `build-apt`. What it only drops stays for
the build, which may well need a compiler or headers that the image does not.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

import msgspec

from imagebuilder.build.assemble.parts import StoredPart, built_part, distributions_in, published_part
from imagebuilder.common.digests import digest_of_value
from imagebuilder.common.text import canonical
from imagebuilder.compose.planned_tree import wheel_entries
from imagebuilder.compose.removals import distribution_paths
from imagebuilder.image.base import LockedBase
from imagebuilder.image.contents.system_packages import system_packages
from imagebuilder.model.interpreter import requirements
from imagebuilder.model.lock import BuildPin, DebPin, Lock, PackagePin
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.store.artefacts import Artefact
from imagebuilder.store.store import Store

_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".pxd")
_DEVELOPMENT_PACKAGE = re.compile(r".*-(dev|headers)(-.*)?")
_LIBRARY = re.compile(r"(lib[^/]+?)\.(?:a|so)(?:\.\d+)*")


class BaseChanges(msgspec.Struct, omit_defaults=True):
    """What one component's build gets in place of the base's own files."""

    patched: dict[str, dict[str, str]] = {}
    """The patched files of each `from-base` component."""
    wheels: dict[str, PackagePin] = {}
    """By component or package: the image's versions of distributions that have headers in the base."""
    debs: list[DebPin] = []
    """The image's versions of the base's development packages."""
    removed: list[str] = []
    """Paths that the image lacks, and that would be found in place of a needed component's files."""
    of_needs: list[str] = []
    """The digests of the changes that the components it needs were built with."""

    @property
    def digest(self) -> str | None:
        """What the artefact keeps of these changes. It is no part of the key, as it follows from the base's files."""
        if self == BaseChanges():
            return None
        wheels = sorted(str(wheel.contents) for wheel in self.wheels.values())
        debs = [deb.sha256 for deb in self.debs]
        return digest_of_value([self.patched, wheels, debs, self.removed, self.of_needs])


class ChangeFinder:
    """Works out the `BaseChanges` of a lock's components. The base's files are read only where they matter."""

    def __init__(self, store: Store, base: LockedBase, locked: LockedTarget) -> None:
        self._store = store
        self._base = base
        self._locked = locked
        self._lock = locked.lock

    def changes(self, name: str, needed: Mapping[str, Artefact | None]) -> BaseChanges:
        """Return the changes for one component. `needed` has all that it needs, with the artefacts that there are."""
        build = self._lock.components[name].build
        assert build
        return BaseChanges(
            patched=self._patched(build, needed),
            wheels=self._replaced_wheels(name, build, needed),
            debs=self._upgraded_debs(build),
            removed=self._in_the_way(needed),
            of_needs=[other.base_changes for other in needed.values() if other and other.base_changes],
        )

    def _patched(self, build: BuildPin, needed: Collection[str]) -> dict[str, dict[str, str]]:
        build_packages = {package.name for package in build.packages}
        patched = {}
        for name, pin in self._lock.components.items():
            if not pin.patched_files or pin.distribution in build_packages:
                continue
            # A patch to Python files alone reaches only the builds that need it, or each edit would recompile all.
            only_python = all(path.endswith((".py", "/RECORD")) for path in pin.patched_files)
            if name in needed or not only_python:
                patched[name] = pin.patched_files
        return patched

    def _replaced_wheels(self, name: str, build: BuildPin, needed: Collection[str]) -> dict[str, PackagePin]:
        """Return the image's published wheels that replace a distribution with headers, unless the build chooses."""
        lock = self._lock
        if not lock.remove or not lock.components[name].distribution:
            return {}
        own: set[str | None] = {lock.components[other].distribution for other in needed}
        own |= {package.name for package in build.packages}
        own |= asked_for_by_name(self._locked, name)
        published = {package.name: package for package in lock.packages}
        published |= {other: pin.wheel for other, pin in lock.installed().items() if pin.wheel}
        return {
            owner: wheel
            for owner, wheel in published.items()
            if wheel.name not in own and self._base_has_headers(wheel.name)
        }

    def _base_has_headers(self, distribution: str) -> bool:
        python = self._base.python
        if python is None or distribution not in python.distributions:
            return False
        return any(path.endswith(_HEADERS) for path in python.distributions[distribution].files)

    def _upgraded_debs(self, build: BuildPin) -> list[DebPin]:
        development = development_packages(self._lock)
        if not development:
            return []
        in_base = system_packages(self._base.view)
        own = {deb.name for deb in build.debs}
        return [deb for deb in development if deb.name in in_base and deb.name not in own]

    def _in_the_way(self, needed: Mapping[str, Artefact | None]) -> list[str]:
        """Return the removed paths that a compiler could find in place of a needed component's files."""
        lock = self._lock
        if not needed or not (lock.remove or lock.remove_paths):
            return []
        parts = needed_parts(self._store, lock, needed)
        names: set[str] = set()
        for stored in parts:
            for path in paths_of(lock, stored):
                names.update(_known_as(path))
        paths = []
        for removal in self._removals(distributions_in(parts)):
            if not names.isdisjoint(self._names_below(removal)):
                paths += removal
        return sorted(paths)

    def _removals(self, arriving: set[str]) -> list[list[str]]:
        """Return the paths of each thing that the image removes, but for distributions that the build gets anew."""
        of_distributions: dict[str, list[str]] = {}
        if python := self._base.python:
            for distribution, path in distribution_paths(python, set(self._lock.remove) - arriving):
                of_distributions.setdefault(distribution, []).append(path)
        return [[path] for path in self._lock.remove_paths] + list(of_distributions.values())

    def _names_below(self, paths: Iterable[str]) -> Iterator[str]:
        view = self._base.view
        for path in paths:
            real = view.resolve(path, follow_last=False)
            if view.get(real):
                for below in (real, *view.walk(real)):
                    yield from _known_as(below)


def asked_for_by_name(locked: LockedTarget, name: str) -> set[str]:
    """Return the distributions in the component's `build-requires`, whose versions the user has chosen."""
    component = locked.component_settings.get(name)
    if component is None:
        return set()
    return {canonical(asked.name) for asked in requirements(component.build_requires)}


def development_packages(lock: Lock) -> list[DebPin]:
    """Return those of the image's system packages that hold headers."""
    return [deb for deb in lock.debs if _DEVELOPMENT_PACKAGE.fullmatch(deb.name)]


def needed_parts(store: Store, lock: Lock, needed: Mapping[str, Artefact | None]) -> list[StoredPart]:
    """Return a part for each needed component that installs something."""
    parts = []
    for name, artefact in needed.items():
        pin = lock.components[name]
        if artefact:
            parts.append(built_part(store, name, artefact))
        elif pin.wheel:
            parts.append(published_part(store, name, [pin.wheel], pin.patches))
    return parts


def paths_of(lock: Lock, stored: StoredPart) -> list[str]:
    """Return where the part's files go."""
    paths = [file.path for file in stored.files.files if file.kind != "folder"]
    if python := lock.base.python:
        for wheel in stored.files.wheels:
            paths += [path for path, _, _ in wheel_entries(wheel, python)]
    return paths


def _known_as(path: str) -> list[str]:
    """Return the path, and the name by which a compiler or linker would find that file in any of its folders."""
    if library := _LIBRARY.fullmatch(posixpath.basename(path)):
        return [path, f"-l {library[1]}"]
    if "/include/" in path and path.endswith(_HEADERS):
        return [path, f"#include {path.rpartition('/include/')[2]}"]
    return [path]
