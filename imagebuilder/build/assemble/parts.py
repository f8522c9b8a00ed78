"""What each part of the image lists, and where its bytes are."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from imagebuilder.build.assemble.layers import PlannedContents
from imagebuilder.common.errors import Refused
from imagebuilder.model.lock import PackagePin, ProjectFile
from imagebuilder.model.manifest import FileList, Part
from imagebuilder.store.artefacts import Artefact, build_name, listing_of, stored_wheels
from imagebuilder.store.store import Store
from imagebuilder.store.wheels import StoredWheel


class StoredPart(NamedTuple):
    owner: str
    part: Part
    wheels: dict[str, StoredWheel]
    rootfs: str | None = None


def published_part(
    store: Store, owner: str, pins: Iterable[PackagePin], patches: Sequence[ProjectFile] = ()
) -> StoredPart:
    wheels, listing = {}, FileList()
    for pin in pins:
        wheels[pin.name] = StoredWheel(store, str(pin.sha256), f"{pin.name} ({pin.filename})", patches)
        listing.wheels.append(wheels[pin.name].contents())
        if (found := listing.wheels[-1].digest) != pin.contents:
            message = f"{pin.filename} does not hold what the lock says: expected {pin.contents}, found {found}"
            raise Refused(
                message, hint=f"the lock was edited; restore it, or run `imagebuilder lock --update {pin.name}`"
            )
    return StoredPart(owner, Part(listing=listing), wheels)


def built_part(store: Store, owner: str, artefact: Artefact) -> StoredPart:
    stored, listing = stored_wheels(store, artefact, owner), listing_of(store, artefact, owner)
    part = Part(
        key=artefact.key,
        artefact=build_name(artefact.key, listing.digest),
        commit=artefact.commit,
        working_tree=artefact.working_tree,
        checkout=artefact.checkout,
        listing=listing,
    )
    return StoredPart(
        owner, part, {c.name: wheel for c, wheel in zip(listing.wheels, stored, strict=True)}, artefact.rootfs
    )


def contents_of(store: Store, pieces: Sequence[StoredPart]) -> PlannedContents:
    wheels = {name: wheel for piece in pieces for name, wheel in piece.wheels.items()}
    return PlannedContents(store, wheels, [(piece.owner, piece.rootfs) for piece in pieces if piece.rootfs])
