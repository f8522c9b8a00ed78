"""Publishing the base's index, so that the next machine needs none of the base's bytes."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from imagebuilder.common.digests import digest_of, digest_of_file
from imagebuilder.common.errors import Unavailable
from imagebuilder.image.image import FILES_READ
from imagebuilder.image.index.layer_index import INDEX_VERSION, index_path, is_indexed_here
from imagebuilder.image.index.published import IndexListing, ListedIndex, PublishedIndex
from imagebuilder.model.built_file import RecordedBuild, base_index_part
from imagebuilder.model.lock import BasePin
from imagebuilder.publish.attachments import attachment_tag, put_unless_immutable
from imagebuilder.store.records import Record
from imagebuilder.store.store import Store
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import each
from imagebuilder.tools.registry.oci_artifact import Blob, artifact_manifest
from imagebuilder.tools.registry.writer import RegistryWriter

INDEX_TYPE = "application/vnd.imagebuilder.base-index.v1"
_WORKERS = 4
_SERVED = Record("served-indexes", bool)
"""By repository and digest: the blob came back whole."""


class _Index(NamedTuple):
    """A base's index on this machine."""

    line: RecordedBuild
    files: dict[str, Path]
    """The listing and the layers' indexes, by digest."""


def publish_base_index(
    workspace: Workspace, registry: RegistryWriter, base: BasePin, loan: PublishedIndex | None
) -> RecordedBuild | None:
    """Put the index into the repository, and return the line that vouches for it.

    The image is good without it, so a failure is only a warning.
    """
    store = workspace.store
    index = _chosen(store, base, loan, registry.reference.name)
    if index is None:
        return None
    files = index.files | dict(_with_the_index(store, base))
    came_from = loan.came_from if loan else {}

    def place(digest: str) -> Blob:
        if came_from.get(digest) != registry.reference.name:
            _put_blob(store, registry, digest, files[digest])
        return Blob("application/octet-stream", digest, files[digest].stat().st_size)

    try:
        blobs = each(place, files, _WORKERS)
        # A registry keeps only the blobs that a tagged manifest lists.
        manifest = artifact_manifest(registry, INDEX_TYPE, blobs)
        put_unless_immutable(workspace.progress, registry, manifest, attachment_tag(digest_of(manifest), "base-index"))
    except Unavailable as error:
        workspace.progress.warn(f"the base's index is not published, so other machines read the base: {error.message}")
        return None
    return index.line


def _chosen(store: Store, base: BasePin, loan: PublishedIndex | None, repository: str) -> _Index | None:
    """Prefer an index that the project vouches for already, so that `locks/T.built` stays as it is.

    A new line is made only for an index that this machine made itself, from the base's own bytes.
    """
    own = _own(store, base, repository)
    if loan is None:
        return own
    if own and (line := loan.line_of(own.line.installed)):
        return own._replace(line=line)
    for line, listing in loan.listings():
        listed = listing.layers.values()
        if all(loan.fetch(blob.digest, blob.size) for blob in listed):
            digests = [line.installed, *(blob.digest for blob in listed)]
            return _Index(line, {digest: store.path(digest) for digest in digests})
    return own


def _own(store: Store, base: BasePin, repository: str) -> _Index | None:
    if not all(is_indexed_here(store, diff_id) for diff_id in base.diff_ids):
        return None
    assert base.id
    listing = IndexListing(INDEX_VERSION, base.id, {})
    files = {}
    for diff_id in base.diff_ids:
        path = index_path(store, diff_id)
        listed = listing.layers[diff_id] = ListedIndex(digest_of_file(path), path.stat().st_size)
        files[listed.digest] = path
    digest = store.add(msgspec.json.encode(listing))
    line = RecordedBuild(base_index_part(INDEX_VERSION), base.id, digest, repository)
    return _Index(line, {digest: store.path(digest), **files})


def _with_the_index(store: Store, base: BasePin) -> Iterator[tuple[str, Path]]:
    """Yield the base's config, and the files that had to be read from its layers, such as an entrypoint's scripts."""
    digests = {str(base.id)}
    for diff_id in base.diff_ids:
        digests.update(FILES_READ.recall(store, diff_id) or ())
    for digest in sorted(digests):
        if store.read_if_intact(digest):
            yield digest, store.path(digest)


def _put_blob(store: Store, registry: RegistryWriter, digest: str, path: Path) -> None:
    """Upload a file unless the repository has it. Each machine reads it back once."""
    key = f"{registry.reference.name}@{digest}"
    if _SERVED.recall(store, key) and registry.has_blob(digest):
        return
    if not registry.serves_blob(digest):
        with path.open("rb") as file:
            registry.upload(digest, file)
    _SERVED.remember(store, key, True)
