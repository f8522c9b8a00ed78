"""Keeping the image's prebuilt AITER kernels in use when AITER_JIT_DIR is set.

With that variable AITER looks for its modules in that folder alone, and compiles again what the
image already holds. Without it, AITER cannot load what it compiles, since the package's folder is
not the user's to write to. So the folder gets a link to each module of the image.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Sequence
from pathlib import Path

from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import within
from imagebuilder.image.index.view import View
from imagebuilder.model.plan import RESULTS_FOLDER, Process, shown
from imagebuilder.run.job import JobImage

VARIABLE = "AITER_JIT_DIR"
_PACKAGE_FOLDER = "/aiter/jit"


def find_prebuilt_kernels(processes: Sequence[Process], image: JobImage, view: View) -> list[str]:
    """Return the modules that these processes would miss. Refuse a folder that can take no links."""
    setting_it = [process for process in processes if VARIABLE in process.env]
    if not setting_it and VARIABLE not in image.env:
        return []
    kernels = _kernels(image, view)
    if not kernels:
        return []
    for process in setting_it:
        _require_linkable(process, view.resolve(posixpath.dirname(kernels[0])), view)
    return kernels


def _kernels(image: JobImage, view: View) -> list[str]:
    """Return the modules in the JIT folder that the image sets, or else those in its package."""
    folders = []
    if VARIABLE in image.env:
        folders.append(image.env[VARIABLE])
    if package := _package_folder(image, view):
        folders.append(package)
    for folder in folders:
        modules = [posixpath.join(folder, name) for name in view.listdir(folder) if name.endswith(".so")]
        if modules:
            return modules
    return []


def _package_folder(image: JobImage, view: View) -> str | None:
    """Return aiter/jit of an installed package, or else of a checkout anywhere in the image."""
    for folder in image.python_folders:
        if view.stat(folder + _PACKAGE_FOLDER):
            return folder + _PACKAGE_FOLDER
    for path in view.walk("/"):
        if path.endswith(_PACKAGE_FOLDER):
            return path
    return None


def _require_linkable(process: Process, kernels_folder: str, view: View) -> None:
    """Refuse a JIT folder that is neither the image's own nor inside a writable mount."""
    variable = process.env[VARIABLE]
    folder = posixpath.normpath(shown(variable.value))
    if view.resolve(folder) == kernels_folder:
        return
    writable = [RESULTS_FOLDER, *(cache.destination for cache in process.caches)]
    writable += [mount.destination for mount in process.mounts if mount.writable]
    if not any(within(folder, mount) for mount in writable):
        raise BadInput(
            f"{variable.where or variable.origin}: with {VARIABLE}={folder}, {process.name} would compile again "
            f"the kernels that the image has in {kernels_folder}",
            hint="put that folder under `caches`, where they are linked in",
        )


def link_kernels(folder: Path, kernels: Sequence[str], *, is_cache: bool) -> None:
    """Link each kernel into a folder of the node.

    In a cache of ours, a link also takes the place of a module that an earlier run compiled.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for kernel in kernels:
        link = folder / posixpath.basename(kernel)
        is_linked = link.is_symlink() and os.readlink(link) == kernel
        is_the_users = not is_cache and not link.is_symlink() and link.exists()
        if is_linked or is_the_users:
            continue
        # Other nodes may be doing the same in a shared folder, so the link appears in one step.
        fresh = link.with_name(f".{os.urandom(6).hex()}.link")
        fresh.symlink_to(kernel)
        fresh.replace(link)
