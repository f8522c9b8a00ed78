"""Handing an assembled image to the engine, and using the wait."""

from __future__ import annotations

import functools
from collections.abc import Callable

from imagebuilder.image.config import parse_config
from imagebuilder.image.image import Image
from imagebuilder.image.layers import index_from_store
from imagebuilder.image.load import load_image
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import each

_WORKERS = 4


def load_and_index(workspace: Workspace, base: Image, config: bytes) -> Image:
    """While the engine unpacks the new layers, they are read back into the index for the verify that follows."""
    added = parse_config(config).diff_ids[len(base.config.diff_ids) :]
    jobs: list[Callable[[], object]] = [functools.partial(load_image, workspace, base, config)]
    jobs += [functools.partial(index_from_store, workspace, diff_id, "a new layer") for diff_id in added]
    image = each(lambda job: job(), jobs, _WORKERS)[0]
    assert isinstance(image, Image)
    return image
