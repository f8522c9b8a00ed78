"""Loads an assembled image into the engine, and meanwhile does what verify can do without one."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable

from imagebuilder.image.base import LockedBase
from imagebuilder.image.destinations.engine_load import load_image
from imagebuilder.image.image import Image
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.store.vouchers import Vouchers
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import each
from imagebuilder.verify.verifier import verify_image


def load_while_checking(
    workspace: Workspace, base: LockedBase, image: Image, locked: LockedTarget, vouchers: Vouchers
) -> Image:
    """Return the engine's copy of an image in the store.

    The static checks' results are kept under the image's ID, so verifying that copy need not run them again.
    """
    jobs: list[Callable[[], object]] = [
        functools.partial(load_image, workspace, base.in_engine(), image.config_bytes),
        functools.partial(verify_image, workspace, image, locked, vouchers, probe_imports=False),
    ]
    if locked.target and locked.target.components:
        # tools/docker will use it to start the container in which the components are imported.
        jobs.append(functools.partial(importlib.import_module, "docker"))
    loaded, *_ = each(lambda job: job(), jobs)
    assert isinstance(loaded, Image)
    return loaded
