"""A quicker first look at an image in Docker's classic store, for `inspect`.

There `docker save` copies the whole image on the engine's disk before it sends a byte, while `docker export` streams at
once. But an export has no layers and so no diff IDs: nothing that verifies may use it.
"""

from __future__ import annotations

import json
from typing import Any

from imagebuilder.common.errors import Unavailable
from imagebuilder.image.config import ImageConfig, parse_config
from imagebuilder.image.image import open_image
from imagebuilder.image.index.indexer import index_layer
from imagebuilder.image.index.layer_index import LayerIndex, is_indexed, load_index
from imagebuilder.image.index.view import View
from imagebuilder.image.streams import counted
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.reference import Reference, with_lower_case_digest
from imagebuilder.store.images import IMAGE_NAMES, name_key
from imagebuilder.store.records import Record
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.docker import one_off

_EXPORTS = Record("export", str)
"""By image ID: the digest under which its export is indexed."""


def quick_view(workspace: Workspace, ref: str) -> tuple[str, ImageConfig, View] | None:
    """Return an image's ID, its config without the history, and its files. None where the layers are the better way."""
    if ImageRef(ref).has_prefix:
        return None
    Reference.parse(ref)  # Refuses what is no image's name.
    store = workspace.store
    details = workspace.engine.inspect_if_reachable(with_lower_case_digest(ref))
    if details is None or workspace.engine.uses_containerd:
        return None
    image_id = details["Id"]
    named = IMAGE_NAMES.recall(store, name_key(ref))
    if named and named.outdates == image_id:  # The name means the store's newer image.
        return None
    config = _config_of(details)
    if store.has(image_id) and all(store.has(layer) or is_indexed(store, layer) for layer in config.diff_ids):
        return None
    with store.exclusive(f"export {image_id}"):
        index = _known_export(workspace, image_id) or _index_export(workspace, ref, details, config.platform)
    if index is None:
        return None

    def fetch(_: View, path: str) -> bytes:
        return open_image(workspace, image_id).read_files([path])[path]

    return image_id, config, View([index], fetch)


def _config_of(details: dict[str, Any]) -> ImageConfig:
    """Make a config of what `docker inspect` says."""
    config = {
        "os": details["Os"],
        "architecture": details["Architecture"],
        "config": details["Config"],
        "rootfs": {"diff_ids": details["RootFS"].get("Layers")},
    }
    return parse_config(json.dumps(config).encode())


def _known_export(workspace: Workspace, image_id: str) -> LayerIndex | None:
    digest = _EXPORTS.recall(workspace.store, image_id)
    if not digest:
        return None
    return load_index(workspace.store, digest)


def _index_export(workspace: Workspace, ref: str, details: dict[str, Any], platform: str) -> LayerIndex | None:
    """Index the files of a container that is never started, as if they were one layer."""
    store, engine = workspace.store, workspace.engine
    image_id = details["Id"]
    try:
        with (
            workspace.progress.task(f"reading {ref} from the engine", details.get("Size")) as task,
            one_off.container(engine, image_id, ["-"], platform=platform) as name,
        ):
            chunks = engine.download(f"export {ref}", f"/containers/{name}/export")
            digest = index_layer(store, counted(chunks, task))
        _EXPORTS.remember(store, image_id, digest)
        return load_index(store, digest)
    except Unavailable:  # An engine that will not create containers may still save images.
        return None
