"""What builds made, by key."""

from __future__ import annotations

from typing import Literal

import msgspec

from imagebuilder.model.digests import digest_of_value
from imagebuilder.model.manifest import PlainFile
from imagebuilder.store.store import Store

Origin = Literal["built here", "shared"]


class Artefact(msgspec.Struct, omit_defaults=True, kw_only=True):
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

    @property
    def digest(self) -> str:
        return digest_of_value(self)

    def blobs(self) -> list[str]:
        return [*self.wheels.values(), *([self.rootfs] if self.rootfs else [])]


def stored_artefact(store: Store, key: str) -> Artefact | None:
    artefact = store.recall("artefacts", key, Artefact)
    return artefact if artefact and all(map(store.has, artefact.blobs())) else None


def keep_artefact(store: Store, artefact: Artefact, origin: Origin = "built here") -> None:
    if origin == "built here":
        store.remember("built-here", artefact.digest, True)
    store.remember("artefacts", artefact.key, artefact)


def built_here(store: Store, artefact_digest: str) -> bool:
    return store.recall("built-here", artefact_digest, bool) is True


def keep_listing(store: Store, artefact: Artefact, listing_digest: str) -> None:
    """This outlives the artefact's place under its key, so an earlier build's image can still be held to it."""
    if known_listing(store, artefact.key, artefact.digest) != listing_digest:
        store.remember("listings", f"{artefact.key} {artefact.digest}", listing_digest)


def known_listing(store: Store, key: str, artefact_digest: str) -> str | None:
    return store.recall("listings", f"{key} {artefact_digest}", str)
