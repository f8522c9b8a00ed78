"""A quicker first look at an image in Docker's classic store, for `inspect`.

There `docker save` copies the whole image on the engine's disk before it sends a byte, while `docker export` streams at
once. But an export has no layers and so no diff IDs: nothing that verifies may use it.
"""

from __future__ import annotations

import contextlib
import json

from imagebuilder.common.errors import Unavailable
from imagebuilder.image.config import ImageConfig, parse_config
from imagebuilder.image.image import open_image
from imagebuilder.image.index.indexer import index_layer
from imagebuilder.image.index.layer_index import is_indexed, load_index
from imagebuilder.image.index.view import View
from imagebuilder.image.streams import counted
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.reference import Reference, with_lower_case_digest
from imagebuilder.store.records import Record
from imagebuilder.store.workspace import Workspace

_EXPORTS = Record("export", str)


def first_sight(workspace: Workspace, ref: str) -> tuple[str, ImageConfig, View] | None:
    """The ID, the config without its history, and the files. None where the layers are the better way."""
    if ImageRef(ref).has_prefix:
        return None
    Reference.parse(ref)
    store, engine = workspace.store, workspace.engine
    details = engine.inspect(with_lower_case_digest(ref))
    if details is None or engine.uses_containerd:
        return None
    image_id, rootfs = details["Id"], {"diff_ids": details["RootFS"].get("Layers")}
    described = {"os": details["Os"], "architecture": details["Architecture"], "config": details["Config"]}
    config = parse_config(json.dumps({**described, "rootfs": rootfs}).encode())
    if store.has(image_id) and all(store.has(layer) or is_indexed(store, layer) for layer in config.diff_ids):
        return None
    with store.exclusive(f"export {image_id}"):
        known = _EXPORTS.recall(store, image_id)
        index = load_index(store, known) if known else None
        # An engine that will not create containers may still save images.
        with contextlib.suppress(Unavailable):
            if index is None:
                with (
                    workspace.progress.task(f"reading {ref} from the engine", details.get("Size")) as task,
                    engine.container(image_id, ["-"], platform=config.platform) as name,
                ):
                    known = index_layer(
                        store, counted(engine.download(f"export {ref}", f"/containers/{name}/export"), task)
                    )
                _EXPORTS.remember(store, image_id, known)
                index = load_index(store, known)
    if index is None:
        return None
    return image_id, config, View([index], lambda _, path: open_image(workspace, image_id).read_files([path])[path])
