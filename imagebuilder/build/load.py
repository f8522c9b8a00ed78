"""Handing an assembled image to the engine, and using the wait."""

from __future__ import annotations

import contextlib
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
    """While the engine unpacks the new layers, they are read back into the index for the verify that follows."""
    added = parse_config(config).diff_ids[len(base.config.diff_ids) :]
    jobs: list[Callable[[], object]] = [functools.partial(destination.put, base, config)]
    jobs += [functools.partial(index_from_store, workspace, diff_id, "a new layer") for diff_id in added]
    jobs.append(functools.partial(_import_what_verify_needs, target))
    image = each(lambda job: job(), jobs, _WORKERS)[0]
    assert isinstance(image, Image)
    _give_back_memory()
    return image


def _give_back_memory() -> None:
    """glibc keeps what each ended thread has freed, and verify's memory would come on top of that."""
    with contextlib.suppress(ImportError, AttributeError):  # Some Pythons and C libraries lack these.
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)


def _import_what_verify_needs(target: Target | None) -> None:
    importlib.import_module("imagebuilder.verify.checks.static")
    if target and target.components:
        importlib.import_module("docker")
