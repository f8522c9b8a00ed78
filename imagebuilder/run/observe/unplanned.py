"""Judging what a cluster's own settings added to a container."""

from __future__ import annotations

import posixpath
import re

from imagebuilder.common.files import within
from imagebuilder.model.plan import Process
from imagebuilder.model.result import Taint, Unplanned
from imagebuilder.run.checks.taint import is_code
from imagebuilder.run.job import JobImage
from imagebuilder.run.observe.image_code import LIBRARY, ImageCode
from imagebuilder.run.runtimes.entry import Entry

# NVIDIA's hooks mount dozens of the driver's files. The result names the driver itself.
_OF_THE_DRIVER = re.compile(
    r"/(usr|lib|lib64|etc)/(.*/)?(libcuda\.|libcudadebugger|libnvcuvid|libGLX_indirect|[^/]*(nvoptix|nvidia))[^/]*"
    r"|(/usr)?/lib/firmware/nvidia/.*"
)
# Hooks set these to suit the node, as they do /etc/hosts.
_SETTINGS = re.compile(
    r"/etc/(ld\.so\.(cache|conf.*)|libibverbs\.d/.*|apt/.*|(passwd|group|g?shadow)-?|\.pwd\.lock|rc\.local)"
    r"|/etc/(localtime|timezone|nsswitch\.conf)|/usr/share/zoneinfo/.*|/var/cache/ldconfig/.*"
)
# Many clusters mount their homes, over the shell settings that most images have there.
_HOMES = ("/home", "/root")
_PRELOAD = "/etc/ld.so.preload"
_BY_A_HOOK = "written or deleted by one of the runtime's hooks"
_BY_A_MOUNT = "covered by a mount that the plan does not have"


def unplanned_of(entry: Entry, image: JobImage) -> Unplanned | None:
    """Return what a result says of a container's entry, or None if a part of it is unknown."""
    if entry.rewritten is None:
        return None
    mounts = {place: source for place, source in entry.mounts.items() if not _is_of_the_driver(place, image)}
    written = [path for path in entry.rewritten if not _suits_the_node(path, image)]
    files = [path for path in written if is_code(path, image) or LIBRARY.fullmatch(posixpath.basename(path))]
    return Unplanned(mounts=mounts, variables=entry.variables, files=files)


def taints_of(entry: Entry, process: Process, image: JobImage, code: ImageCode) -> list[Taint]:
    """Return a taint for each mount over the image's files, and each that a hook has changed or displaced."""
    changes = dict.fromkeys(entry.rewritten or (), _BY_A_HOOK)
    for place, source in entry.mounts.items():
        changes[place] = f"{_BY_A_MOUNT} ({source})"
    taints = []
    for path, change in changes.items():
        if _suits_the_node(path, image):
            continue
        if any(within(path, home) for home in _HOMES) and not code.has_code_within(path):
            continue
        # What runs from a mount is watched. What a hook has written looks like the image's own.
        displaces = path not in entry.mounts and _displaces(path, image, code)
        if displaces or _is_pythons(path, image) or code.has_file_within(path):
            taints.append(Taint(target=process.target, path=path, change=change, process=process.name))
    return taints


def is_of_the_cluster(taint: Taint) -> bool:
    """Return whether a taint is one of `taints_of`, which no recipe can mend."""
    return taint.change.startswith((_BY_A_HOOK, _BY_A_MOUNT))


def _displaces(path: str, image: JobImage, code: ImageCode) -> bool:
    """Return whether the shell or the loader may take a new file in place of one of the image's."""
    name = posixpath.basename(path)
    library = LIBRARY.fullmatch(name)
    is_namesake = name in code.programs or (library is not None and library[1] in code.libraries)
    return path == _PRELOAD or (is_namesake and is_code(path, image))


def _suits_the_node(path: str, image: JobImage) -> bool:
    return bool(_SETTINGS.fullmatch(path)) or _is_of_the_driver(path, image)


def _is_pythons(path: str, image: JobImage) -> bool:
    return any(within(path, folder) for folder in image.python_folders)


def _is_of_the_driver(path: str, image: JobImage) -> bool:
    return bool(_OF_THE_DRIVER.fullmatch(path)) and not _is_pythons(path, image)
