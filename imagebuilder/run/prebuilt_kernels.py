"""Keeping the image's prebuilt AITER kernels in use when AITER_JIT_DIR is set.

With that variable AITER looks for its modules in that folder alone, and compiles again what the image already holds.
Without it, it cannot load what it compiles, since the package's folder is not the user's to write to. So the folder
gets a link to each module of the image.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Sequence
from pathlib import Path

from imagebuilder.common.errors import BadInput
from imagebuilder.image.index.view import View
from imagebuilder.model.plan import RESULTS_FOLDER, Process, shown
from imagebuilder.run.checks.taint import within
from imagebuilder.run.job import JobImage

VARIABLE = "AITER_JIT_DIR"
_PACKAGE_FOLDER = "/aiter/jit"


def find_prebuilt_kernels(processes: Sequence[Process], image: JobImage, view: View) -> list[str]:
    """The modules that these processes would miss. Refuses a folder in which no link can be put."""
    if not any(VARIABLE in process.env for process in processes) and VARIABLE not in image.env:
        return []
    kernels = _kernels(image, view)
    for process in processes:
        if kernels and VARIABLE in process.env:
            _check_folder(process, view.resolve(posixpath.dirname(kernels[0])), view)
    return kernels


def _kernels(image: JobImage, view: View) -> list[str]:
    """Those in the image's own JIT folder, or else in its package: an installed one before a checkout."""
    packages = [folder + _PACKAGE_FOLDER for folder in image.python_folders if view.stat(folder + _PACKAGE_FOLDER)]
    packages = packages or [path for path in view.walk("/") if path.endswith(_PACKAGE_FOLDER)]
    own = [image.env[VARIABLE]] if VARIABLE in image.env else []
    for folder in (*own, *packages[:1]):
        if modules := [posixpath.join(folder, name) for name in view.listdir(folder) if name.endswith(".so")]:
            return modules
    return []


def _check_folder(process: Process, of_the_image: str, view: View) -> None:
    variable = process.env[VARIABLE]
    folder = posixpath.normpath(shown(variable.value))
    writable = [RESULTS_FOLDER, *(cache.destination for cache in process.caches)]
    writable += [mount.destination for mount in process.mounts if mount.writable]
    if view.resolve(folder) != of_the_image and not any(within(folder, mount) for mount in writable):
        raise BadInput(
            f"{variable.where or variable.origin}: with {VARIABLE}={folder}, {process.name} would compile again "
            f"the kernels that the image has in {of_the_image}",
            hint="put that folder under `caches`, where they are linked in",
        )


def link_kernels(folder: Path, kernels: Sequence[str], *, is_cache: bool) -> None:
    """On the node. In a cache of ours a link also takes the place of a module that an earlier run compiled."""
    folder.mkdir(parents=True, exist_ok=True)
    for kernel in kernels:
        link = folder / posixpath.basename(kernel)
        is_linked = link.is_symlink() and os.readlink(link) == kernel
        is_the_users = not is_cache and not link.is_symlink() and link.exists()
        if not is_linked and not is_the_users:
            # Other nodes may be doing the same in a shared folder.
            fresh = link.with_name(f".{os.urandom(6).hex()}.link")
            fresh.symlink_to(kernel)
            fresh.replace(link)
