"""Putting an assembled image into the engine, without sending the layers that it already has.

Neither store documents that it takes an archive with layers left out, so a refusal leads to a full archive.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from imagebuilder.common.digests import digest_of, short
from imagebuilder.common.errors import Unavailable
from imagebuilder.image import oci
from imagebuilder.image.config import parse_config
from imagebuilder.image.image import Image, find_in_engine, find_in_store
from imagebuilder.image.sources.engine import remember_images
from imagebuilder.image.sources.layout import LAYOUT_VERSION, ListedImage, blob_file
from imagebuilder.image.sources.stored import BUILD_AGAIN, StoreSource
from imagebuilder.image.streams import chunks_of, counted
from imagebuilder.image.tar import BLOCK
from imagebuilder.store.records import Record
from imagebuilder.store.store import Corrupt
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.docker.engine import LoadRefused

_LOADS = Record("engine-loads", list[tuple[str, list[str]]])
"""By an engine's address: its IDs of the images last loaded into it, with their diff IDs."""
_LOADS_KEPT = 32


def load_image(workspace: Workspace, base: Image, config_bytes: bytes) -> Image:
    """Load an image, with no tag. Its config lists the base's diff IDs, and then plain tars in the store."""
    image_id = workspace.store.add(config_bytes)
    diff_ids = parse_config(config_bytes).diff_ids
    with workspace.store.exclusive(f"load {image_id}"):
        if image := find_in_engine(workspace, image_id):
            return image
        if base.engine_id:
            try:
                return _load_new_layers(workspace, base, config_bytes, diff_ids)
            except LoadRefused as error:
                workspace.progress.say(f"sending the base too, as the added layers alone failed: {error.message}")
        _store_layers(workspace, base)
        layers = [_stored_layer(workspace, diff_id) for diff_id in diff_ids]
        return _load(workspace, config_bytes, layers, sent=layers)


def load_from_store(workspace: Workspace, image_id: str) -> Image | None:
    """Load an image that the store has, with its base pulled if need be. Return None if the store lacks it."""
    image = find_in_store(workspace, image_id)
    if image is None:
        return None
    assert isinstance(image.source, StoreSource)
    try:
        return load_image(workspace, image.source.base.in_engine(), image.config_bytes)
    except Corrupt as error:
        # Only a build can write an added layer again.
        raise Corrupt(error.message, hint=BUILD_AGAIN) from error


def _load_new_layers(workspace: Workspace, base: Image, config_bytes: bytes, diff_ids: list[str]) -> Image:
    """Send only the layers above those that the engine has, from the base or from an earlier load."""
    base_count = len(base.config.diff_ids)
    added = [_stored_layer(workspace, diff_id) for diff_id in diff_ids[base_count:]]
    added_and_held = max(0, _layers_held(workspace, diff_ids) - base_count)
    return _load(workspace, config_bytes, [*base.descriptors, *added], sent=added[added_and_held:])


def _store_layers(workspace: Workspace, image: Image) -> None:
    """Put each of an image's layers in the store, uncompressed."""
    for position, diff_id in enumerate(image.config.diff_ids):
        if not workspace.store.has(diff_id):
            with image.open_layer(position) as layer:
                workspace.store.add(chunks_of(layer), diff_id)


def _stored_layer(workspace: Workspace, diff_id: str) -> oci.Descriptor:
    workspace.store.has(diff_id)  # Leases it. Its hash is checked only if it is sent.
    size = workspace.store.blob_path(diff_id).stat().st_size
    return oci.Descriptor(oci.PLAIN_LAYER_TYPE, diff_id, size)


def _layers_held(workspace: Workspace, diff_ids: list[str]) -> int:
    """Return how many of the first layers the engine still has, from the images that were last loaded into it."""
    held = 0
    for engine_id, loaded in _recent_loads(workspace):
        shared = _shared_start(diff_ids, loaded)
        if shared > held and workspace.engine.inspect(engine_id):
            held = shared
    return held


def _shared_start(ours: list[str], theirs: list[str]) -> int:
    """Return how many layers two images have in common before they first differ."""
    count = 0
    for one, other in zip(ours, theirs, strict=False):
        if one != other:
            break
        count += 1
    return count


def _recent_loads(workspace: Workspace) -> list[tuple[str, list[str]]]:
    return _LOADS.recall(workspace.store, workspace.engine.address) or []


def _load(workspace: Workspace, config_bytes: bytes, layers: list[oci.Descriptor], sent: list[oci.Descriptor]) -> Image:
    """Load an image of these `layers` from an archive that holds only those `sent`."""
    store = workspace.store
    image_id = digest_of(config_bytes)
    config = parse_config(config_bytes)
    documents = {blob_file(image_id): config_bytes}
    containerd_id = None
    if workspace.engine.uses_containerd:
        if len(layers) != len(config.diff_ids):
            raise LoadRefused("the engine did not list the base's blobs")
        containerd_id, layout = _oci_layout(config_bytes, layers)
        documents |= layout
        listed = ListedImage(image_id, config.platform, descriptors=layers, manifest_digest=containerd_id)
        remember_images(store, containerd_id, [listed])
    else:
        files = [blob_file(diff_id) for diff_id in config.diff_ids]
        saved = {"Config": blob_file(image_id), "RepoTags": None, "Layers": files}
        documents["manifest.json"] = msgspec.json.encode([saved])

    layer_paths = {layer.digest: store.path(layer.digest, "a layer") for layer in sent}
    chunks = filter(None, _archive(documents, layer_paths))
    with workspace.progress.task(f"loading {short(image_id)}", sum(layer.size for layer in sent)) as task:
        try:
            workspace.engine.load(counted(chunks, task))
        except LoadRefused:
            if containerd_id:
                # That store lists an image that it could not unpack, and the next build would take it.
                with contextlib.suppress(Unavailable):
                    workspace.engine.untag(containerd_id)
            raise

    image = find_in_engine(workspace, image_id)
    if image is None or image.engine_id is None:
        raise Unavailable(f"the engine at {workspace.engine.address} took the image {image_id}, and does not list it")
    loads = [(image.engine_id, config.diff_ids), *_recent_loads(workspace)]
    _LOADS.remember(store, workspace.engine.address, loads[:_LOADS_KEPT])
    return image


def _oci_layout(config_bytes: bytes, layers: list[oci.Descriptor]) -> tuple[str, dict[str, bytes]]:
    """Return the manifest's digest, which the containerd store calls the image by, and the files that it loads by."""
    config = oci.Descriptor(oci.CONFIG_TYPE, digest_of(config_bytes), len(config_bytes))
    manifest = msgspec.json.encode(oci.Document(2, oci.MANIFEST_TYPE, config=config, layers=layers))
    digest = digest_of(manifest)
    index = oci.Document(2, oci.INDEX_TYPE, [oci.Descriptor(oci.MANIFEST_TYPE, digest, len(manifest))])
    files = {
        blob_file(digest): manifest,
        "index.json": msgspec.json.encode(index),
        "oci-layout": LAYOUT_VERSION,
    }
    return digest, files


def _archive(documents: dict[str, bytes], layer_paths: dict[str, Path]) -> Iterator[bytes]:
    """Yield the tar stream that the engine loads."""
    for name, data in documents.items():
        yield from _member(name, len(data), [data])
    for digest, path in layer_paths.items():
        with path.open("rb") as file:
            yield from _member(blob_file(digest), path.stat().st_size, chunks_of(file))
    yield bytes(2 * BLOCK)


def _member(name: str, size: int, content: Iterable[bytes]) -> Iterator[bytes]:
    import tarfile

    header = tarfile.TarInfo(name)
    header.size = size
    yield header.tobuf()
    yield from content
    yield bytes(-size % BLOCK)
