"""Whether the NVIDIA driver that a process would load works with its image's CUDA, and with the node."""

from __future__ import annotations

import re
from collections.abc import Iterator

from imagebuilder.image.index.view import View
from imagebuilder.model import image_driver
from imagebuilder.model.plan import Process, shown
from imagebuilder.model.verdict import Finding
from imagebuilder.run.job import JobImage, WrongNode
from imagebuilder.verify.waivers import apply_waivers

# From NVIDIA's "CUDA Compatibility". Any release of a major version runs on that version's first driver.
_FIRST_DRIVER = {11: 450, 12: 525, 13: 580}
# The oldest kernel driver that the forward-compatibility packages of each major version work with.
_OLDEST_UNDER_COMPAT = {11: 418, 12: 450, 13: 535}
_TORCH = re.compile(r"torch-.*\+cu(\d\d)(\d)\b.*\.dist-info")
_RUNTIME = re.compile(r"nvidia_cuda_runtime(?:_cu\d+)?-(\d+)\.(\d+).*\.dist-info")


def cuda_of(image: JobImage, view: View) -> tuple[int, int] | None:
    """Return the version of CUDA that an image is for: torch's, or else that of a wheel, or else the base's."""
    if image.built_for.vendor != "nvidia":
        return None
    names = [name for folder in image.python_folders[1:] for name in view.listdir(folder)]
    for pattern in (_TORCH, _RUNTIME):
        if versions := [(int(found[1]), int(found[2])) for found in map(pattern.fullmatch, names) if found]:
            return min(versions)
    if found := re.match(r"(\d+)\.(\d+)", image.env.get("CUDA_VERSION", "")):
        return int(found[1]), int(found[2])
    return None


def cuda_majors_for(driver_version: str) -> list[int]:
    """Return the major versions of CUDA that a driver runs by itself."""
    return [major for major, first in _FIRST_DRIVER.items() if _branch(driver_version) >= first]


def check_driver(image: JobImage, process: Process, host_version: str) -> None:
    """Refuse a node on which CUDA would not start, unless the target waives that."""
    library_path = image.env.get("LD_LIBRARY_PATH", "")
    if variable := process.env.get("LD_LIBRARY_PATH"):
        library_path = shown(variable.value)
    if not image.record.verified and "compat" in library_path:
        return  # Only verify finds an image's own drivers.
    own = image_driver.driver_in_use(image.drivers, library_path)
    findings = list(_findings(image, process, own, host_version))
    apply_waivers(findings, image.record.waivers, [image_driver.CHECK], [])
    for finding in findings:
        if finding.fails:
            raise WrongNode(finding.message, hint=finding.hint)


def _findings(image: JobImage, process: Process, own: image_driver.ImageDriver | None, host: str) -> Iterator[Finding]:
    def finding(message: str, hint: str) -> Finding:
        return Finding(check=image_driver.CHECK, path=own.path if own else None, message=message, hint=hint)

    in_use = f"the node's driver is {host}"
    if own:
        in_use = f"{process.name} would load the driver {own.version} of {image.target} ({own.path})"
        if own.is_older_than(host):
            yield finding(f"{in_use}, which cannot work with the node's newer {host}", own.remedy)
        oldest = _OLDEST_UNDER_COMPAT.get(max(cuda_majors_for(own.version), default=0), 0)
        if _branch(host) < oldest:
            yield finding(f"{in_use}, which needs {oldest} or newer on the node, and that has {host}", _UPGRADE)
    if not image.cuda:
        return
    major, minor = image.cuda
    # A version that is newer than the table needs a newer driver than any in it.
    first = _FIRST_DRIVER.get(min(major, max(_FIRST_DRIVER)), 0)
    if _branch(own.version if own else host) < first:
        message = f"{image.target} is built for CUDA {major}.{minor}, which needs driver {first} or newer, and {in_use}"
        yield finding(message, _remedy(image, first))


_UPGRADE = "choose nodes with a newer driver"


def _remedy(image: JobImage, first: int) -> str:
    for driver in image.drivers:
        if _branch(driver.version) >= first:
            return f"{_UPGRADE}, or put the image's {driver.folders[0]} first in LD_LIBRARY_PATH"
    return f"{_UPGRADE}, or install NVIDIA's cuda-compat package in the image and put it first in LD_LIBRARY_PATH"


def _branch(version: str) -> int:
    """Return 580 for 580.65.06."""
    return int(version.partition(".")[0])
