"""Reading `docker save` in one pass, with no copy on disk.

Its list of contents comes last, so each member is told to be a document or a layer by its first bytes.
"""

from __future__ import annotations

import posixpath

from imagebuilder.common.errors import Unavailable
from imagebuilder.image import tar
from imagebuilder.image.index.indexer import index_layer
from imagebuilder.image.index.layer_index import is_indexed
from imagebuilder.image.oci import MAX_DOCUMENT_BYTES, parse_document
from imagebuilder.image.sources.layout import ListedImage, blob_file, list_images
from imagebuilder.image.sources.source import DIFF_ID_OF_BLOB, PARTIAL_IMAGE_HINT
from imagebuilder.image.streams import ChunkReader, Damaged, counted, drain
from imagebuilder.store.store import Store
from imagebuilder.store.workspace import Workspace


def read_save(workspace: Workspace, name: str, engine_id: str, size: int | None) -> list[ListedImage]:
    """Return the images that the engine saves under an ID, with their configs stored and their layers indexed."""
    store = workspace.store
    documents, unreadable = _read_members(workspace, name, engine_id, size)
    has_contents = "index.json" in documents or "manifest.json" in documents
    if unreadable and not has_contents:
        raise next(iter(unreadable.values()))
    if workspace.engine.uses_containerd:
        _restore_config(store, documents, engine_id, name)
    images = list_images(documents.get, name)
    for image in images:
        for layer_file in image.layer_files:
            if layer_file in unreadable:
                raise unreadable[layer_file]
        store.add(documents[image.config_file])
    return images


def _read_members(
    workspace: Workspace, name: str, engine_id: str, size: int | None
) -> tuple[dict[str, bytes], dict[str, Damaged]]:
    """Index each layer. Return the JSON documents, and the error of each blob that is no layer, by path."""
    documents = {}
    unreadable = {}
    with workspace.progress.task(f"reading {name} from the engine", size) as task:
        task.status("the engine is preparing it")
        source = ChunkReader(counted(workspace.engine.save(engine_id), task))
        for member in tar.members(source):
            task.status("")
            if member.type != tar.FILE:
                continue
            path = posixpath.normpath(member.name)
            content = ChunkReader(member.content)
            if _looks_like_json(content.peek(tar.BLOCK)):
                if member.size <= MAX_DOCUMENT_BYTES:  # A larger one is an attestation, such as an SBOM.
                    documents[path] = content.read()
            elif member.name.endswith(".tar") or member.name.startswith("blobs/"):  # podman writes DIGEST.tar.
                try:
                    _index_member(workspace.store, member.name, content)
                except Damaged as error:  # Only the list of contents says whether it was meant as a layer.
                    unreadable[path] = error
        drain(source.rest())
    return documents, unreadable


def _looks_like_json(head: bytes) -> bool:
    """A tar's first name may start with a bracket too, but its header has NULs."""
    return head.lstrip().startswith((b"{", b"[")) and b"\0" not in head


def _restore_config(store: Store, documents: dict[str, bytes], engine_id: str, name: str) -> None:
    """Add our copy of the config to the documents, if the engine left it out.

    The containerd store does not pull a layer that it has unpacked from another blob, such as one that we loaded.
    Such an image runs, and is saved as its manifest alone. That names the config by its hash, so our copy will do.
    """
    manifest = documents.get(blob_file(engine_id))
    if not manifest:
        return
    config = parse_document(manifest, f"the manifest of {name}").config
    if config and blob_file(config.digest) not in documents:
        kept = store.read_if_intact(config.digest)
        if kept is None:
            raise Unavailable(f"the engine saves only a part of {name}", hint=PARTIAL_IMAGE_HINT)
        documents[blob_file(config.digest)] = kept


def _index_member(store: Store, name: str, content: ChunkReader) -> None:
    """Index a layer, unless its name shows that it is indexed already."""
    digest = None
    if name.startswith("blobs/sha256/"):
        digest = f"sha256:{posixpath.basename(name)}"
        # An uncompressed blob's digest is its diff ID.
        if is_indexed(store, DIFF_ID_OF_BLOB.recall(store, digest) or digest):
            return
    try:
        diff_id = index_layer(store, content.rest())
    except Damaged as error:
        raise Damaged(f"cannot read {name} in the engine's copy of the image: {error.message}") from None
    if digest and digest != diff_id:
        DIFF_ID_OF_BLOB.remember(store, digest, diff_id)
