"""Refuses a build that was linked against the base's copy of what a source component replaces.

A build sees another source component only through `needs`. Without that it finds the base's copy, which the image
does not hold. Giving it the new copy unasked would change artefacts that targets share, so the result is checked
instead: a binary names each library that it was linked against. Headers alone leave no such trace.
"""

from __future__ import annotations

import json
import posixpath
import tarfile
from collections.abc import Collection, Iterator, Mapping
from typing import IO, BinaryIO, cast

from imagebuilder.build.assemble.parts import built_part, distributions_in, published_part
from imagebuilder.build.compile.base_changes import asked_for_by_name, needed_parts, paths_of
from imagebuilder.build.failures.diagnosis import BuildFailed
from imagebuilder.common.errors import together
from imagebuilder.image.base import LockedBase
from imagebuilder.image.binary.dynamic import read_dynamic
from imagebuilder.image.binary.elf import MAGIC, Elf
from imagebuilder.image.binary.facts import BinaryFacts
from imagebuilder.image.binary.reader import Malformed, Reader
from imagebuilder.model.lock import Lock
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.manifest import SYSTEM
from imagebuilder.store.artefacts import Artefact
from imagebuilder.store.records import Record
from imagebuilder.store.store import Store

# The libraries that an artefact's binaries name, by the artefact's digest.
_LINKED = Record("linked-libraries", list[str])


def refuse_links_to_replaced(
    store: Store, base: LockedBase, locked: LockedTarget, artefacts: Mapping[str, Artefact]
) -> None:
    """Check every source component, including those whose artefacts were built for another target."""
    lock = locked.lock
    replacers = _replacers(store, locked, artefacts)
    owners = _sole_owners(base, replacers)
    if not owners:
        return
    failures = []
    for name, artefact in artefacts.items():
        if name == SYSTEM:
            continue
        known = {name, *lock.all_needs(name)}
        chosen = asked_for_by_name(locked, name)
        unseen = {owner for owner in owners.values() if replacers[owner] not in known and owner not in chosen}
        if not unseen:
            continue
        linked = {library for library in _linked(store, name, artefact) if owners.get(library) in unseen}
        if linked:
            linked -= _names_from_elsewhere(store, lock, name, artefacts)
        if linked:
            library = min(linked)
            failures.append(_failure(lock, name, library, owners[library], replacers[owners[library]]))
    if failures:
        raise together(failures)


def _replacers(store: Store, locked: LockedTarget, artefacts: Mapping[str, Artefact]) -> dict[str, str]:
    """Return the source component that takes the place of each of the base's distributions, where one does."""
    lock = locked.lock
    replacers = {}
    for name in lock.installed():
        if name not in artefacts:
            continue
        distributions = distributions_in([built_part(store, name, artefacts[name])])
        if name in locked.component_settings:
            distributions.update(locked.component_settings[name].replaces)
        for distribution in distributions.intersection(lock.remove):
            replacers[distribution] = name
    return replacers


def _sole_owners(base: LockedBase, distributions: Collection[str]) -> dict[str, str]:
    """Return which of these distributions holds each library, for those that the base has nowhere else.

    Wheels bundle common libraries such as libgomp, and a link to one of those says nothing about the wheel.
    """
    if not distributions or base.python is None:
        return {}
    owner_of_path = {}
    for name in base.python.distributions.keys() & distributions:
        for path in base.python.distributions[name].files:
            if ".so" in posixpath.basename(path):
                owner_of_path[base.view.resolve(path, follow_last=False)] = name
    if not owner_of_path:
        return {}
    owners = {posixpath.basename(path): name for path, name in owner_of_path.items()}
    for path in base.view.entries:
        library = posixpath.basename(path)
        if library in owners and owner_of_path.get(base.view.resolve(path)) != owners[library]:
            del owners[library]
    return owners


def _names_from_elsewhere(store: Store, lock: Lock, name: str, artefacts: Mapping[str, Artefact]) -> set[str]:
    """Return the names of the files that the build made or was given, and of those of the image's system packages."""
    build = lock.components[name].build
    assert build
    parts = needed_parts(store, lock, {other: artefacts.get(other) for other in (name, *lock.all_needs(name))})
    parts.append(published_part(store, name, build.packages))
    if SYSTEM in artefacts:
        parts.append(built_part(store, SYSTEM, artefacts[SYSTEM]))
    return {posixpath.basename(path) for stored in parts for path in paths_of(lock, stored)}


def _linked(store: Store, name: str, artefact: Artefact) -> list[str]:
    """Return the file names of the libraries that the artefact's binaries were linked against."""
    libraries = _LINKED.recall(store, artefact.digest)
    if libraries is None:
        found: set[str] = set()
        for file, size in _files(store, name, artefact):
            found.update(map(posixpath.basename, _needed_by(file, size)))
        libraries = sorted(found)
        _LINKED.remember(store, artefact.digest, libraries)
    return libraries


def _files(store: Store, name: str, artefact: Artefact) -> Iterator[tuple[IO[bytes], int]]:
    stored = built_part(store, name, artefact)
    for contents in stored.files.wheels:
        with stored.wheels[contents.name].open() as wheel:
            for file in contents.files:
                with wheel.stream(file) as stream:
                    yield stream, file.size
    if artefact.rootfs:
        with tarfile.open(store.path(artefact.rootfs, f"the files of {name}")) as bundle:
            for member in bundle:
                if bundled := bundle.extractfile(member):
                    yield bundled, member.size


def _needed_by(file: IO[bytes], size: int) -> list[str]:
    if file.read(len(MAGIC)) != MAGIC:
        return []
    facts = BinaryFacts()
    try:
        read_dynamic(Elf(Reader(cast(BinaryIO, file), size)), facts)
    except Malformed:
        return []  # Whether a damaged binary matters is for verify to say.
    return facts.needed


def _failure(lock: Lock, name: str, library: str, distribution: str, replacer: str) -> BuildFailed:
    message = (
        f"{name} was linked against {library} of the base's {distribution}, "
        f"which the component {replacer} replaces in the image"
    )
    build = lock.components[name].build
    assert build
    if name in lock.all_needs(replacer):
        hint = (
            f"{replacer} needs {name}, so it cannot be built first: "
            f"name the version of {distribution} to link against in `build-requires`, under [components.{name}]"
        )
    else:
        needs = json.dumps([*build.needs, replacer])
        hint = f"have it built against {replacer}, under [components.{name}]:\n          needs = {needs}"
    return BuildFailed(name, message, hint=hint)
