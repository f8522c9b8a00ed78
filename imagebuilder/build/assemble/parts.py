"""The parts of an image: what each one lists, and where in the store its bytes are."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from imagebuilder.build.assemble.layers import PlannedContents
from imagebuilder.common.errors import Refused
from imagebuilder.compose.composition import part_names
from imagebuilder.model.lock import Lock, PackagePin, ProjectFile
from imagebuilder.model.manifest import FileList, Part
from imagebuilder.store.artefacts import Artefact, build_name, file_list_of, stored_wheels
from imagebuilder.store.store import Store
from imagebuilder.store.wheels import StoredWheel
from imagebuilder.tools.parallel import BUSY_WORKERS, each


class StoredPart(NamedTuple):
    """A part of the manifest, with the blobs that hold its files."""

    owner: str
    """The component whose files these are."""
    part: Part
    wheels: dict[str, StoredWheel]
    """By distribution."""
    rootfs: str | None = None

    @property
    def files(self) -> FileList:
        """The wheels and the plain files that it installs."""
        return self.part.listing


def image_parts(
    store: Store,
    lock: Lock,
    artefacts: Mapping[str, Artefact],
    bytecode_of: Callable[[str, StoredPart], Artefact],
) -> dict[str, StoredPart]:
    """Return every part of the lock's image, by name. `bytecode_of` is asked for each part that is bytecode."""
    parts: dict[str, StoredPart] = {}
    for name in part_names(lock):
        # A part's bytecode is named after it, with a dot and a suffix.
        owner = name.partition(".")[0]
        pin = lock.components.get(name)
        if name != owner:
            parts[name] = built_part(store, owner, bytecode_of(name, parts[owner]))
        elif name in artefacts:
            parts[name] = built_part(store, name, artefacts[name])
        elif pin and pin.wheel:
            parts[name] = published_part(store, name, [pin.wheel], pin.patches)
        else:
            parts[name] = published_part(store, name, lock.packages)
    return parts


def published_part(
    store: Store, owner: str, pins: Sequence[PackagePin], patches: Sequence[ProjectFile] = ()
) -> StoredPart:
    """Return a part made of published wheels. Refuse one whose files are not those that the lock pins."""
    wheels = {pin.name: StoredWheel(store, str(pin.sha256), f"{pin.name} ({pin.filename})", patches) for pin in pins}
    files = FileList(wheels=each(lambda pin: wheels[pin.name].locked_contents(pin.contents), pins, BUSY_WORKERS))
    for pin, contents in zip(pins, files.wheels, strict=True):
        found = contents.digest
        if found != pin.contents:
            raise Refused(
                f"{pin.filename} does not hold what the lock says: expected {pin.contents}, found {found}",
                hint=f"the lock was edited; restore it, or run `imagebuilder lock --update {pin.name}`",
            )
    return StoredPart(owner, Part(listing=files), wheels)


def built_part(store: Store, owner: str, artefact: Artefact) -> StoredPart:
    """Return the part that installs an artefact."""
    stored = stored_wheels(store, artefact, owner)
    files = file_list_of(store, artefact, owner)
    part = Part(
        key=artefact.key,
        artefact=build_name(artefact.key, files.digest),
        commit=artefact.commit,
        working_tree=artefact.working_tree,
        checkout=artefact.checkout,
        listing=files,
    )
    wheels = {contents.name: wheel for contents, wheel in zip(files.wheels, stored, strict=True)}
    return StoredPart(owner, part, wheels, artefact.rootfs)


def distributions_in(parts: Iterable[StoredPart]) -> set[str]:
    """Return the names of all the distributions that the parts install."""
    return {distribution for stored in parts for distribution in stored.wheels}


def contents_of(store: Store, parts: Sequence[StoredPart]) -> PlannedContents:
    """Return a reader for the files of these parts."""
    wheels: dict[str, StoredWheel] = {}
    for stored in parts:
        wheels.update(stored.wheels)
    bundles = [(stored.owner, stored.rootfs) for stored in parts if stored.rootfs]
    return PlannedContents(store, wheels, bundles)
