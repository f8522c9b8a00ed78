"""Hands an assembled image to its destination, and uses the wait to prepare for verify."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable

from imagebuilder.image.config import parse_config
from imagebuilder.image.destinations.destination import Destination
from imagebuilder.image.image import Image
from imagebuilder.image.index.layers import index_from_store
from imagebuilder.model.target import Target
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import each

_WORKERS = 4


def load_and_index(
    workspace: Workspace, destination: Destination, base: Image, config: bytes, target: Target | None
) -> Image:
    """Load the image. While the engine unpacks the new layers, index them for the verify that follows."""
    added = parse_config(config).diff_ids[len(base.config.diff_ids) :]
    jobs: list[Callable[[], object]] = [functools.partial(destination.put, base, config)]
    jobs += [functools.partial(index_from_store, workspace, diff_id, "a new layer") for diff_id in added]
    jobs.append(functools.partial(_import_what_verify_needs, target))
    image, *_ = each(lambda job: job(), jobs, _WORKERS)
    assert isinstance(image, Image)
    return image


def _import_what_verify_needs(target: Target | None) -> None:
    """Do verify's late imports while the engine works, which takes their time off the build's."""
    import imagebuilder.verify.checks.static  # noqa: F401

    if target and target.components:
        # tools/docker will use it to start the container in which the components are imported.
        importlib.import_module("docker")
