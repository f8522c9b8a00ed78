"""Reading a base's published index in place of the base.

`locks/T.built` has the hash of a listing, which has the hash of each layer's index. The base's config and
the few files that verify reads are published too, and are named by the lock and by those indexes.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from imagebuilder.common.digests import Digest, short
from imagebuilder.common.errors import BadInput, ImagebuilderError, NotFound, Unavailable
from imagebuilder.image.places import Places
from imagebuilder.model.built_file import RecordedBuild, base_index_part
from imagebuilder.model.lock import Lock
from imagebuilder.model.reference import Reference
from imagebuilder.store.store import Corrupt
from imagebuilder.store.vouchers import Vouchers

_MAX_LISTING_BYTES = 2**20


class ListedIndex(msgspec.Struct):
    """The blob that holds one layer's index."""

    digest: Digest
    size: int


class IndexListing(msgspec.Struct):
    """The document whose hash `locks/T.built` holds."""

    version: str
    """Of the indexes' format."""
    base: str
    layers: dict[str, ListedIndex]
    """By diff ID."""


def borrow_base_index(places: Places, lock: Lock | None, *lock_paths: Path | None) -> PublishedIndex | None:
    """Let this command use the index of the lock's base, if a `.built` file beside these paths vouches for one."""
    if lock is None or lock.base.id is None:
        return None
    workspace = places.workspace
    try:
        recorded = Vouchers.beside(workspace.settings, *lock_paths).recorded
    except BadInput:  # It vouches for nothing, and the commands that need it say what is wrong.
        return None
    lines = sorted(line for line in recorded if line.key == lock.base.id)
    if not lines:
        return None
    key = ascii((lock.target, lock.base.diff_ids, lines))
    loan = workspace.store.loans.setdefault(key, PublishedIndex(places, lock, lines))
    assert isinstance(loan, PublishedIndex)
    return loan


class PublishedIndex:
    """The `Loan` of one base. Whatever is missing or fails its hash is passed over, and the base is read."""

    def __init__(self, places: Places, lock: Lock, lines: list[RecordedBuild]) -> None:
        self._places = places
        self._workspace = places.workspace
        self._lock = lock
        self._lines = lines
        self._guard = threading.RLock()
        self._listings: list[tuple[RecordedBuild, IndexListing]] | None = None
        self._failed: set[str] = set()
        self._warned = False
        self.diff_ids = lock.base.diff_ids
        self.vouched = [line.installed for line in lines]
        self.used = False
        self.came_from: dict[str, str] = {}
        """For each blob that this command downloaded whole, the repository that sent it."""

    def index_file(self, diff_id: str) -> Path | None:
        """Return the file of a layer's index, with its hash checked, if it can be had."""
        for _, listing in self.listings():
            listed = listing.layers[diff_id]
            if self._fetch_or_warn(listed.digest, listed.size):
                self.used = True
                return self._workspace.store.path(listed.digest)
        return None

    def listings(self) -> list[tuple[RecordedBuild, IndexListing]]:
        """Return each listing that is vouched for, can be had, and is of this base and this release's format."""
        with self._guard:
            if self._listings is None:
                self._listings = list(self._read_listings())
            return self._listings

    def line_of(self, digest: str) -> RecordedBuild | None:
        """Return the line that vouches for this listing, if one does."""
        return next((line for line in self._lines if line.installed == digest), None)

    def fetch(self, digest: str, most_bytes: int) -> bool:
        """Put a blob that was published with the index into the store. Return whether it is there."""
        with contextlib.suppress(ImagebuilderError):
            self._fetch(digest, most_bytes)
            return True
        return False

    def _read_listings(self) -> Iterator[tuple[RecordedBuild, IndexListing]]:
        from imagebuilder.image.index.layer_index import INDEX_VERSION

        for line in self._lines:
            if line.part != base_index_part(INDEX_VERSION):
                continue
            if not self._fetch_or_warn(line.installed, _MAX_LISTING_BYTES):
                continue
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                listing = msgspec.json.decode(self._workspace.store.read(line.installed), type=IndexListing)
                is_of_this_base = listing.base == self._lock.base.id and set(listing.layers) == set(self.diff_ids)
                if is_of_this_base and listing.version == INDEX_VERSION:
                    yield line, listing

    def _fetch_or_warn(self, digest: str, most_bytes: int) -> bool:
        try:
            self._fetch(digest, most_bytes)
        except ImagebuilderError as error:
            if not self._warned:
                self._warned = True
                base = self._lock.base.reference
                self._workspace.progress.warn(f"passing over the published index of {base}: {error.message}")
            return False
        return True

    def _fetch(self, digest: str, most_bytes: int) -> None:
        """Have the blob in the store, intact, or raise the first repository's failure."""
        store = self._workspace.store
        with contextlib.suppress(Corrupt):
            if store.has(digest) and store.path(digest):
                return
        failures: list[ImagebuilderError] = []
        if not (self._workspace.offline or digest in self._failed):
            for repository in self._repositories():
                try:
                    return self._download(repository, digest, most_bytes)
                except ImagebuilderError as error:
                    failures.append(error)
        self._failed.add(digest)
        raise next(iter(failures), NotFound(f"the store does not have {short(digest)}"))

    def _repositories(self) -> list[str]:
        """Return the target's repository in the site's registry, and then those that the index was pushed to."""
        names = [line.where for line in self._lines if line.where]
        if registry := self._places.site_registry():
            names.insert(0, f"{registry}/{self._lock.target}")
        return list(dict.fromkeys(names))

    def _download(self, repository: str, digest: str, most_bytes: int) -> None:
        from imagebuilder.tools.registry.client import Registry

        reference = self._workspace.settings.mirrored_image(Reference.parse(repository))
        chunks = Registry(reference).blob(digest)
        self._workspace.store.add(_at_most(chunks, most_bytes, digest), digest)
        self.came_from[digest] = reference.name


def _at_most(chunks: Iterable[bytes], most_bytes: int, digest: str) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > most_bytes:
            raise Unavailable(f"the registry sent more than {most_bytes} bytes for {digest}")
        yield chunk
