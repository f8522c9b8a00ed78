"""Verifying a squashfs: its image is held to the lock, and the file is held to that image."""

from __future__ import annotations

import contextlib
from pathlib import Path

from imagebuilder.common.errors import BadInput, Refused, Unavailable
from imagebuilder.image.enroot.comparison import Departure, departures
from imagebuilder.image.enroot.source import open_squashfs
from imagebuilder.image.image import Image, open_image
from imagebuilder.inspect.differences import described_entry
from imagebuilder.inspect.inventory import inventory_of
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.project import Project
from imagebuilder.model.verdict import Finding, Verdict
from imagebuilder.squashfs.pull import read_record
from imagebuilder.squashfs.receipt import read_receipt
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.targets import verify_selected


def target_of(workspace: Workspace, project: Project, squashfs: str) -> str:
    """Return which of a project's targets a squashfs is meant to be."""
    names = project.select([])
    if len(names) == 1:
        return names[0]
    named = inventory_of(open_squashfs(workspace, squashfs)).target
    if named is None or named not in names:
        raise BadInput(f"{squashfs} does not say which of this project's targets it is", hint="name the target")
    return named


def verify_squashfs(
    workspace: Workspace, project: Project | None, name: str, image: str | None, lock_file: Path | None
) -> tuple[Verdict, Image]:
    """Return the verdict on a squashfs, and the image that it was compared with.

    A squashfs has lost the layers that a lock pins, so that image has to be at hand.
    """
    assert image
    packed = open_squashfs(workspace, image)
    workspace.for_enroot = True

    def compared_with(origin: str | None) -> tuple[Verdict, Image]:
        verdict, opened = verify_selected(workspace, project, name, origin, lock_file)
        _add_departures(verdict, opened, packed)
        verdict.image = image
        return verdict, opened

    origin = _origin(workspace, Path(image))
    verdict, opened = compared_with(origin)
    if origin and not verdict.ok:
        # What lies beside the file may be left from an earlier one of that name.
        with contextlib.suppress(Unavailable):
            own_verdict, own = compared_with(None)
            if own_verdict.ok:
                return own_verdict, own
    return verdict, opened


def _add_departures(verdict: Verdict, image: Image, packed: Image) -> None:
    departed = departures(image.config, image.view(), packed.view().entries)
    verdict.findings += [_finding(path, departed[path]) for path in sorted(departed)]
    if departed:
        verdict.ok = False
        for component in verdict.components:
            component.ok = False  # They were judged in an image that this file is not.


def _origin(workspace: Workspace, squashfs: Path) -> str | None:
    """Return the image that the file is said to be of, if that can be had. Else the target's own is taken.

    What says so needs no trust: it only chooses which image is verified and compared.
    """
    names = []
    if receipt := read_receipt(squashfs):
        names.append(receipt.image_id)
        if receipt.verdict and receipt.verdict.registry_reference:
            names.append(ImageRef.remote(receipt.verdict.registry_reference).text)
    if record := read_record(squashfs):
        names.append(ImageRef.remote(record.reference).text)
    for name in names:
        with contextlib.suppress(Unavailable, Refused, BadInput):
            open_image(workspace, name)
            return name
    return None


def _finding(path: str, departure: Departure) -> Finding:
    message = "the squashfs has another file than the image"
    if departure.found is None:
        message = "the squashfs lacks this file of the image"
    elif departure.expected is None:
        message = "the squashfs has a file that the image lacks"
    expected, found = map(described_entry, departure)
    hint = "pull or export it again"
    return Finding(check="files", message=message, path=path, expected=expected, found=found, hint=hint)
