"""What builds made, kept by the key of their inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import msgspec

from imagebuilder.common.digests import digest_of_value
from imagebuilder.model.manifest import Checkout, FileList, PlainFile
from imagebuilder.store.records import Record
from imagebuilder.store.store import Store

if TYPE_CHECKING:
    from imagebuilder.store.wheels import StoredWheel

Origin = Literal["built here", "shared"]


class Artefact(msgspec.Struct, omit_defaults=True, kw_only=True):
    """What one build of a component made."""

    key: str
    commit: str | None = None
    """As checked out for the build."""
    working_tree: bool = False
    wheels: dict[str, str] = {}
    """The blob of each, by file name."""
    files: list[PlainFile] = []
    rootfs: str | None = None
    """The blob of a tar with the bytes of `files`, each named by its sha256."""
    removed: list[str] = []
    base_changes: str | None = None
    """The digest of what its build saw in place of the base's own files; see build/compile/base_changes.py."""
    checkout: Checkout | None = None

    @property
    def digest(self) -> str:
        """The digest of this record, and so of its wheels as zip files.

        An image names a build by `build_name` instead.
        """
        return digest_of_value(self)

    def blobs(self) -> list[str]:
        """Return the digests of the blobs that hold its bytes."""
        blobs = list(self.wheels.values())
        if self.rootfs:
            blobs.append(self.rootfs)
        return blobs


ARTEFACTS = Record("artefacts", Artefact)
"""By artefact key, or by `variant_key`."""
_INSTALLED = Record("listings", str)
"""The digest of what a build installs, by its key and one of its two names."""
_BUILT_HERE = Record("built-here", bool)
"""By `Artefact.digest`, and also by `build_name`."""


def stored_artefact(store: Store, key: str) -> Artefact | None:
    """Return the build of this key, if the store has all of its blobs."""
    artefact = ARTEFACTS.recall(store, key)
    if artefact and all(map(store.has, artefact.blobs())):
        return artefact
    return None


def keep_artefact(store: Store, artefact: Artefact, origin: Origin = "built here") -> None:
    """Store a build under its key. An earlier build that saw another base stays as a variant."""
    if origin == "built here":
        _BUILT_HERE.remember(store, artefact.digest, True)
    earlier = stored_artefact(store, artefact.key)
    if earlier and earlier.base_changes != artefact.base_changes:
        ARTEFACTS.remember(store, variant_key(earlier.key, earlier.base_changes), earlier)
    ARTEFACTS.remember(store, artefact.key, artefact)


def variant_key(key: str, base_changes: str | None) -> str:
    """Return where a build stays when one that saw other changes to the base takes its key."""
    return f"{key} {base_changes}"


def built_here(store: Store, artefact_digest: str) -> bool:
    """Return whether this store saw the build being made."""
    return _BUILT_HERE.recall(store, artefact_digest) is True


def build_name(key: str, installed: str) -> str:
    """Return the name by which an image knows a build.

    It follows what the build installs, so two whose wheels differ only in their zip times give one
    image.
    """
    return digest_of_value({"key": key, "installed": installed})


def stored_wheels(store: Store, artefact: Artefact, owner: str) -> list[StoredWheel]:
    """Return the artefact's wheels, in the order of their file names."""
    from imagebuilder.store.wheels import StoredWheel

    return [
        StoredWheel(store, blob, f"{filename}, built for {owner},")
        for filename, blob in sorted(artefact.wheels.items())
    ]


def file_list_of(store: Store, artefact: Artefact, owner: str) -> FileList:
    """Return the list of what the artefact installs.

    The store keeps its digest, also after the artefact has gone, so that an earlier build's image
    still verifies.
    """
    wheels = [wheel.contents() for wheel in stored_wheels(store, artefact, owner)]
    file_list = FileList(wheels=wheels, files=artefact.files, removed=artefact.removed)
    installed = file_list.digest
    record = artefact.digest
    name = build_name(artefact.key, installed)
    if built_here(store, record) and not built_here(store, name):
        _BUILT_HERE.remember(store, name, True)
    for known_as in (name, record):
        if known_installed_digest(store, artefact.key, known_as) != installed:
            _INSTALLED.remember(store, f"{artefact.key} {known_as}", installed)
    return file_list


def installed_digest(store: Store, artefact: Artefact) -> str:
    """Return the digest of `file_list_of`, without reading the wheels again."""
    if known := known_installed_digest(store, artefact.key, artefact.digest):
        return known
    return file_list_of(store, artefact, "a component").digest


def known_installed_digest(store: Store, key: str, artefact_digest: str) -> str | None:
    """Return the digest of what a build installed, if this store has seen that build."""
    return _INSTALLED.recall(store, f"{key} {artefact_digest}")
