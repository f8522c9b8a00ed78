"""Finding or writing the squashfs from which a target is started.

A squashfs that was exported earlier runs on the word of its receipt, so the host that submits the
job needs neither an engine nor the image.
"""

from __future__ import annotations

import functools
from pathlib import Path
from typing import NamedTuple

from imagebuilder.common.errors import BadInput, Refused
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.result import ImageRecord
from imagebuilder.model.site import Site
from imagebuilder.run.images import FoundImage, ImageFinder
from imagebuilder.run.job import JobImage
from imagebuilder.squashfs.export import ensure_squashfs, outline_of
from imagebuilder.squashfs.receipt import Receipt, as_of_today, damage, find_for_lock, is_for_lock, read_receipt
from imagebuilder.squashfs.unchecked import entrypoint_findings, read_now
from imagebuilder.verify.content import entrypoint
from imagebuilder.verify.signature import require_trusted
from imagebuilder.verify.targets import require_ok


class _Exported(NamedTuple):
    """A squashfs that was written earlier, and what was found when it was checked."""

    path: Path
    receipt: Receipt
    read_back: bool
    """Whether its files are known to be the image's."""
    fault: str | None = None


def find_or_export(finder: ImageFinder) -> FoundImage:
    """Return the squashfs that the user named or that was exported for the lock, or write one."""
    exported = _find_exported(finder)
    if exported is None:
        return _export(finder)
    found = from_receipt(finder, exported.path, exported.receipt)
    if not exported.read_back:
        found.image.record.verified = False
    return found


def _export(finder: ImageFinder) -> FoundImage:
    """Verify the image, and write it into the site's folder."""
    finder.workspace.for_enroot = True
    image, verdict = finder.open(also_tried=f"{finder.site.squashfs} has no sound squashfs for its lock, ")
    found = finder.describe(image, verdict)
    squashfs = ensure_squashfs(finder.workspace, image, verdict, _folder(finder.site))
    found.image.squashfs = str(squashfs.path)
    found.image.receipt = squashfs.receipt
    return found


def _folder(site: Site) -> Path:
    if not site.squashfs:
        raise BadInput(f"{site.runtime} needs a folder for its images", hint="set `squashfs` in the site file")
    return Path(site.squashfs)


def _find_exported(finder: ImageFinder) -> _Exported | None:
    """Return the intact squashfs to run, or None if one must be written from an image."""
    named = finder.options.image
    if not named:
        return _newest_for_lock(finder)
    if ImageRef(named).is_squashfs:
        return _require_usable(finder, Path(named).absolute())
    return None


def _newest_for_lock(finder: ImageFinder) -> _Exported | None:
    found = find_for_lock(_folder(finder.site), finder.lock().digest)
    if found is None:
        return None
    exported = _check(finder, *found)
    if exported.fault:
        finder.workspace.progress.warn(f"{exported.path} is damaged ({exported.fault}); looking for its image")
        return None
    return exported


def _require_usable(finder: ImageFinder, path: Path) -> _Exported:
    """Refuse the file that the user named, unless it is an intact export of the target's lock."""
    hint = f"write it with `imagebuilder export {finder.name}`"
    receipt = read_receipt(path)
    if receipt is None:
        raise Refused(f"cannot run {path}: it has no receipt", hint=hint)
    if not finder.options.unverified and not is_for_lock(receipt, finder.lock().digest):
        raise Refused(f"cannot run {path}: its image was not verified against this lock of {finder.name}", hint=hint)
    exported = _check(finder, path, receipt)
    if exported.fault:
        raise Refused(f"cannot run {path}: {exported.fault}", hint=hint)
    return exported


def _check(finder: ImageFinder, path: Path, receipt: Receipt) -> _Exported:
    """Look for damage. A file that was never read back, as those of release 0.1, is read now."""
    # The job hashes the whole file before it starts a container, so that is not done here.
    fault = damage(path, receipt, read_all=False)
    if fault or receipt.read_back or finder.options.unverified or not receipt.verdict:
        return _Exported(path, receipt, receipt.read_back, fault)

    lock = finder.lock()
    reading = read_now(finder.workspace, path, receipt, finder.name_in_registry(lock))
    if reading.fault:
        return _Exported(path, receipt, read_back=False, fault=reading.fault)
    if entrypoint.NAME not in receipt.verdict.checks:
        receipt.verdict.findings += entrypoint_findings(path, receipt, lock)
    if not reading.complete:
        finder.workspace.progress.warn(
            f"{path} was never read back, and its image is not at hand to compare it with. "
            f"Run `imagebuilder export {finder.name}` again where the image is"
        )
    return _Exported(path, receipt, read_back=reading.complete)


def from_receipt(finder: ImageFinder, path: Path, receipt: Receipt) -> FoundImage:
    """Describe a squashfs by its receipt. Refuse it if its verdict would not pass today."""
    verdict = None
    if receipt.verdict and not finder.options.unverified:
        require_trusted(finder.workspace.settings, receipt.verdict, str(path))
        verdict = as_of_today(receipt.verdict, finder.target())
        require_ok(verdict)
        entrypoint.require_answered(verdict)
    image = JobImage(
        target=finder.name,
        record=ImageRecord(image_id=receipt.image_id, name=str(path), platform=receipt.platform),
        platform=receipt.platform,
        hardware="",
        env=receipt.env,
        python=receipt.python,
        python_folders=receipt.python_folders,
        editable_packages=receipt.editable_packages,
        squashfs=str(path),
        receipt=receipt,
    )
    finder.add_verdict(image, verdict)
    return FoundImage(image, receipt.files_sha256, functools.cache(lambda: outline_of(path)))
