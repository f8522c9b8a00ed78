"""Putting an assembled image into the engine, without sending the layers that it already has.

Neither store documents that it takes an archive with layers left out, so a refusal leads to a full archive.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from itertools import zip_longest

import msgspec

from imagebuilder.common.digests import digest_of, short
from imagebuilder.common.errors import Unavailable
from imagebuilder.image import oci
from imagebuilder.image.config import parse_config
from imagebuilder.image.image import Image, find_in_engine
from imagebuilder.image.sources.engine import remember_images
from imagebuilder.image.sources.layout import Listed, blob_file
from imagebuilder.image.streams import CHUNK_BYTES, counted
from imagebuilder.image.tar import BLOCK
from imagebuilder.store.records import Record
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.docker.engine import LoadRefused

_LOADS = Record("engine-loads", list[tuple[str, list[str]]])
_LOADS_KEPT = 32


def load_image(workspace: Workspace, base: Image, config_bytes: bytes) -> Image:
    """The config lists the base's diff IDs, and then plain tars in the store. The image gets no tag."""
    store = workspace.store
    image_id, config = store.add(config_bytes), parse_config(config_bytes)
    with store.exclusive(f"load {image_id}"):
        if image := find_in_engine(workspace, image_id):
            return image
        if base.engine_id:
            added = [_stored_layer(workspace, diff_id) for diff_id in config.diff_ids[len(base.config.diff_ids) :]]
            new = added[max(0, _layers_held(workspace, config.diff_ids) - len(base.config.diff_ids)) :]
            try:
                return _load(workspace, config_bytes, [*base.descriptors, *added], new)
            except LoadRefused as error:
                workspace.progress.say(f"sending the base too, as the added layers alone failed: {error.message}")
        for position, diff_id in enumerate(base.config.diff_ids):
            if not store.has(diff_id):
                with base.open_layer(position) as layer:
                    store.add(iter(lambda: layer.read(CHUNK_BYTES), b""), diff_id)
        layers = [_stored_layer(workspace, diff_id) for diff_id in config.diff_ids]
        return _load(workspace, config_bytes, layers, layers)


def _stored_layer(workspace: Workspace, diff_id: str) -> oci.Descriptor:
    workspace.store.has(diff_id)  # Leases it. Its hash is checked only if it is sent.
    return oci.Descriptor(oci.PLAIN_LAYER_TYPE, diff_id, workspace.store.blob_path(diff_id).stat().st_size)


def _layers_held(workspace: Workspace, diff_ids: list[str]) -> int:
    """How many of the first layers the engine still has, from the images that were last loaded into it."""
    held = 0
    for engine_id, theirs in _recent_loads(workspace):
        shared = next((n for n, pair in enumerate(zip_longest(diff_ids, theirs)) if pair[0] != pair[1]), len(theirs))
        if shared > held and workspace.engine.inspect(engine_id):
            held = shared
    return held


def _recent_loads(workspace: Workspace) -> list[tuple[str, list[str]]]:
    return _LOADS.recall(workspace.store, workspace.engine.address) or []


def _load(workspace: Workspace, config_bytes: bytes, layers: list[oci.Descriptor], sent: list[oci.Descriptor]) -> Image:
    store, encode = workspace.store, msgspec.json.encode
    image_id, config = digest_of(config_bytes), parse_config(config_bytes)
    documents = {blob_file(image_id): config_bytes}
    if workspace.engine.uses_containerd:
        if len(layers) != len(config.diff_ids):
            raise LoadRefused("the engine did not list the base's blobs")
        described = oci.Descriptor(oci.CONFIG_TYPE, image_id, len(config_bytes))
        manifest = encode(oci.Document(2, oci.MANIFEST_TYPE, config=described, layers=layers))
        engine_id = digest_of(manifest)
        index = oci.Document(2, oci.INDEX_TYPE, [oci.Descriptor(oci.MANIFEST_TYPE, engine_id, len(manifest))])
        documents[blob_file(engine_id)] = manifest
        documents |= {"index.json": encode(index), "oci-layout": b'{"imageLayoutVersion":"1.0.0"}'}
        listed = Listed(image_id, config.platform, descriptors=layers, manifest_digest=engine_id)
        remember_images(store, engine_id, [listed])
    else:
        files = [blob_file(diff_id) for diff_id in config.diff_ids]
        documents["manifest.json"] = encode([{"Config": blob_file(image_id), "RepoTags": None, "Layers": files}])

    files_sent = {layer.digest: store.path(layer.digest, "a layer") for layer in sent}

    def archive() -> Iterator[bytes]:
        for name, data in documents.items():
            yield from _member(name, len(data), [data])
        for digest, path in files_sent.items():
            with path.open("rb") as file:
                yield from _member(blob_file(digest), path.stat().st_size, iter(lambda: file.read(CHUNK_BYTES), b""))
        yield bytes(2 * BLOCK)

    with workspace.progress.task(f"loading {short(image_id)}", sum(layer.size for layer in sent)) as task:
        try:
            workspace.engine.load(counted(filter(None, archive()), task))
        except LoadRefused:
            if workspace.engine.uses_containerd:
                # That store lists an image that it could not unpack, and the next build would take it.
                with contextlib.suppress(Unavailable):
                    workspace.engine.untag(engine_id)
            raise
    image = find_in_engine(workspace, image_id)
    if image is None or image.engine_id is None:
        raise Unavailable(f"the engine at {workspace.engine.address} took the image {image_id}, and does not list it")
    loads = [(image.engine_id, config.diff_ids), *_recent_loads(workspace)]
    _LOADS.remember(store, workspace.engine.address, loads[:_LOADS_KEPT])
    return image


def _member(name: str, size: int, content: Iterable[bytes]) -> Iterator[bytes]:
    import tarfile

    header = tarfile.TarInfo(name)
    header.size = size
    yield header.tobuf()
    yield from content
    yield bytes(-size % BLOCK)
