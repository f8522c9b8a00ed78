"""An image's own libcuda, which is for hosts with an older driver, must not hide a newer one."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from imagebuilder.model.image_driver import CHECK, ImageDriver, driver_in_use, is_host_folder
from imagebuilder.model.verdict import Finding
from imagebuilder.verify.analysis.native import Native
from imagebuilder.verify.checks.subject import Subject

NAME = CHECK
_USUAL_FOLDERS = ("/usr/local/cuda/compat", "/usr/local/cuda/compat/lib", "/usr/local/cuda/compat/lib.real")


def check(subject: Subject) -> Iterator[Finding]:
    library_path = subject.image.config.env.get("LD_LIBRARY_PATH", "")
    if driver := driver_in_use(image_drivers(subject), library_path):
        yield Finding(
            check=NAME,
            severity="warning",
            path=driver.path,
            message="comes before the host's libcuda in the search order, "
            f"so `run` refuses a node whose driver is newer than {driver.version}",
            hint=driver.remedy,
        )


def image_drivers(subject: Subject) -> list[ImageDriver]:
    """Also those that nothing searches yet: a recipe may set LD_LIBRARY_PATH."""
    if subject.hardware.vendor != "nvidia":
        return []
    view, search = subject.view, Native.of(subject).search
    listed = re.split("[:;]", subject.image.config.env.get("LD_LIBRARY_PATH", ""))
    drivers: dict[str, ImageDriver] = {}
    for folder in dict.fromkeys([*listed, *search.configured_folders, *_USUAL_FOLDERS]):
        path = view.resolve(f"{folder}/libcuda.so.1")
        if folder.startswith("/") and not is_host_folder(folder) and (version := _version(subject, path)):
            driver = drivers.setdefault(path, ImageDriver(path, version, [posixpath.dirname(path)]))
            driver.folders.append(posixpath.normpath(folder))
    for folder in search.configured_folders:
        if is_host_folder(folder):
            break
        if first := drivers.get(view.resolve(f"{folder}/libcuda.so.1")):
            first.configured = True
            break
    return list(drivers.values())


def _version(subject: Subject, library: str) -> str | None:
    """Only a file's name says it. Where libcuda.so.1 is a copy and no link, that of the same bytes beside it."""
    view, folder = subject.view, posixpath.dirname(library)
    entry = view.stat(library)
    if entry is None or not entry.size:  # Runtimes leave empty files behind, which the loader passes over.
        return None
    for name in (posixpath.basename(library), *view.listdir(folder)):
        named = re.fullmatch(r"libcuda\.so\.(\d{3,}(\.\d+)+)", name)
        other = view.stat(f"{folder}/{name}") if named else None
        if named and other and other.sha256 == entry.sha256:
            return named[1]
    return None
