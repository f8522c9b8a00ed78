"""Prepares an assembled image for verify, and meanwhile loads it into the engine if it is wanted there."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable

from imagebuilder.image.base import LockedBase
from imagebuilder.image.destinations.engine_load import load_image
from imagebuilder.image.image import Image
from imagebuilder.image.index.layers import index_from_store
from imagebuilder.model.target import Target
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import BUSY_WORKERS, each


def index_and_load(workspace: Workspace, base: LockedBase, image: Image, target: Target | None, *, load: bool) -> Image:
    """Index the new layers of an image in the store. With `load`, return the engine's copy of it."""
    added = image.config.diff_ids[len(base.config.diff_ids) :]
    jobs: list[Callable[[], object]] = []
    if load:
        jobs.append(functools.partial(load_image, workspace, base.in_engine(), image.config_bytes))
    jobs += [functools.partial(index_from_store, workspace, diff_id, "a new layer") for diff_id in added]
    # Verify's late imports are done meanwhile, which takes their time off the build's.
    jobs.append(functools.partial(importlib.import_module, "imagebuilder.verify.checks.static"))
    if load and target and target.components:
        # tools/docker will use it to start the container in which the components are imported.
        jobs.append(functools.partial(importlib.import_module, "docker"))
    first, *_ = each(lambda job: job(), jobs, BUSY_WORKERS + load)  # The load mostly waits for the engine.
    if isinstance(first, Image):
        return first
    return image
