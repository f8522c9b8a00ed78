"""Checks that an image's own libcuda, which is for hosts with an older driver, does not hide a newer one."""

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
    """Warn if the loader would take the image's libcuda before the host's."""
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
    """Return the image's copies of libcuda.

    Those in folders that nothing searches yet are included, as a recipe may set LD_LIBRARY_PATH.
    """
    if subject.hardware.vendor != "nvidia":
        return []
    view = subject.view
    configured = Native.of(subject).search.configured_folders
    listed = re.split("[:;]", subject.image.config.env.get("LD_LIBRARY_PATH", ""))
    drivers: dict[str, ImageDriver] = {}
    for folder in dict.fromkeys([*listed, *configured, *_USUAL_FOLDERS]):
        if not folder.startswith("/") or is_host_folder(folder):
            continue
        path = view.resolve(f"{folder}/libcuda.so.1")
        if version := _version(subject, path):
            driver = drivers.setdefault(path, ImageDriver(path, version, [posixpath.dirname(path)]))
            driver.folders.append(posixpath.normpath(folder))
    # Mark the copy that ld.so.conf puts before the host's, if there is one.
    for folder in configured:
        if is_host_folder(folder):
            break
        if first := drivers.get(view.resolve(f"{folder}/libcuda.so.1")):
            first.configured = True
            break
    return list(drivers.values())


def _version(subject: Subject, library: str) -> str | None:
    """Return a driver's version, which only a file's name gives.

    Where libcuda.so.1 is a copy and no link, that is the name of the same bytes beside it.
    """
    view = subject.view
    entry = view.stat(library)
    if entry is None or not entry.size:
        return None  # Runtimes leave empty files behind, which the loader passes over.
    folder, own_name = posixpath.split(library)
    for name in (own_name, *view.listdir(folder)):
        named = re.fullmatch(r"libcuda\.so\.(\d{3,}(\.\d+)+)", name)
        if named is None:
            continue
        other = view.stat(f"{folder}/{name}")
        if other and other.sha256 == entry.sha256:
            return named[1]
    return None
