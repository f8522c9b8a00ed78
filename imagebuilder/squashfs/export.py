"""Writing a verified image as a squashfs for enroot, in a folder that many jobs share."""

from __future__ import annotations

import contextlib
import os
import zlib
from pathlib import Path
from typing import NamedTuple

import msgspec

from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import Refused
from imagebuilder.common.files import write_atomically
from imagebuilder.common.progress import Progress
from imagebuilder.image.contents.python import find_python
from imagebuilder.image.enroot.start_files import exported_files, set_by_rc
from imagebuilder.image.enroot.tree import exported_tree
from imagebuilder.image.image import Image
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.index.view import View
from imagebuilder.model.verdict import Verdict
from imagebuilder.squashfs.receipt import (
    Receipt,
    damage,
    files_path,
    read_receipt,
    receipt_path,
    squashfs_path,
    write_receipt,
)
from imagebuilder.squashfs.writing import only_writer, read_back, written
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.squashfs import Unreadable, start_of


class Squashfs(NamedTuple):
    """An intact squashfs of an image."""

    path: Path
    receipt: Receipt
    reused: bool
    """Whether it was there already."""

    @property
    def receipt_path(self) -> Path:
        """The file that holds its receipt."""
        return receipt_path(self.path)


def ensure_squashfs(workspace: Workspace, image: Image, verdict: Verdict | None, folder: Path) -> Squashfs:
    """Return the image's squashfs in the folder. It is written, unless an intact one is there.

    Only `run --unverified` gives no verdict.
    """
    if verdict and not (verdict.ok and verdict.image_id == image.id):
        raise Refused(f"{image.name} has not passed verify, so it is not written as a squashfs")
    progress = workspace.progress
    path = squashfs_path(folder.absolute(), image.id)
    with only_writer(path, progress):
        receipt = read_receipt(path)
        fault = _why_not_reusable(progress, path, receipt, image)
        if receipt and not fault:
            return Squashfs(path, _renew_receipt(path, receipt, verdict), reused=True)
        if path.exists():
            progress.warn(f"replacing {path}: {fault}")
        return Squashfs(path, _write(progress, image, verdict, path), reused=False)


def _why_not_reusable(progress: Progress, path: Path, receipt: Receipt | None, image: Image) -> str | None:
    if receipt is None:
        return "it has no receipt"
    if fault := damage(path, receipt, read_all=True):
        return fault
    if lost := _lost_variables(path, image):
        return f"enroot would not get the value of {', '.join(lost)} from it"
    if not receipt.read_back:
        fault = read_back(progress, path, exported_tree(image.config, image.view()))
        if fault:
            return fault
    if receipt.image_id != image.id:
        return "its receipt is of another image"
    return None


def _lost_variables(path: Path, image: Image) -> list[str]:
    """Return the variables that /etc/rc should set, if the file is from a release whose /etc/rc did not."""
    names = set_by_rc(image.config.env)
    if names:
        script = exported_files(image.config)["rc"]
        with contextlib.suppress(Unreadable):
            if start_of(path, f"{image.view().resolve('/etc')}/rc", len(script)) == script:
                return []
    return names


def _renew_receipt(path: Path, receipt: Receipt, verdict: Verdict | None) -> Receipt:
    """Note that the file has been read back, and the newest verdict on its image."""
    renewed = msgspec.structs.replace(receipt, verdict=verdict or receipt.verdict, read_back=True)
    if renewed != receipt:
        write_receipt(path, renewed)
    return renewed


def _write(progress: Progress, image: Image, verdict: Verdict | None, path: Path) -> Receipt:
    """Write the squashfs, which gets its name and its receipt only once it has been read back."""
    with written(progress, image, exported_tree(image.config, image.view()), path) as (partial, digest):
        outline = _encode_outline(image.view())
        receipt = _new_receipt(image, verdict, digest, partial.stat().st_size, outline)
        write_atomically(files_path(path), outline)
        partial.replace(path)
        write_receipt(path, receipt)
        return receipt


def _new_receipt(image: Image, verdict: Verdict | None, digest: str, size: int, outline: bytes) -> Receipt:
    receipt = Receipt(
        image_id=image.id,
        platform=image.config.platform,
        sha256=digest,
        size=size,
        files_sha256=digest_of(outline),
        env=image.config.env,
        python=None,
        python_folders=[],
        verdict=verdict,
        read_back=True,
        volumes=sorted(image.config.runtime.get("Volumes") or ()),
    )
    if python := find_python(image.view(), image.config.env):
        receipt.python = python.layout.executable
        receipt.python_folders = [python.stdlib, *python.site_folders]
        receipt.editable_packages = python.editable_packages()
    return receipt


class _OutlineRow(msgspec.Struct, array_like=True, gc=False):
    """One path of a `.sqsh.files`. Release 0.1 wrote no mode or hash."""

    path: bytes
    """As bytes, because a path need not be UTF-8."""
    kind: Kind
    link: bytes
    mode: int = 0
    sha256: bytes = b""


def _encode_outline(view: View) -> bytes:
    """Return the `.sqsh.files` of an image. By its hashes a run tells a copy of a program from a stand-in."""
    rows = []
    for path, entry in sorted(view.entries.items()):
        link = entry.link if entry.kind is Kind.SYMLINK else ""
        rows.append(_OutlineRow(os.fsencode(path), entry.kind, os.fsencode(link), entry.mode, entry.sha256))
    return zlib.compress(msgspec.msgpack.encode(rows), 1)


def outline_of(squashfs: Path) -> View:
    """Return the image's names, links, modes and hashes, from the list beside its squashfs."""
    packed = zlib.decompress(files_path(squashfs).read_bytes())
    rows = msgspec.msgpack.decode(packed, type=list[_OutlineRow])
    entries = {}
    for row in rows:
        entries[os.fsdecode(row.path)] = Entry(row.kind, row.mode, sha256=row.sha256, link=os.fsdecode(row.link))
    return View.of_entries(entries)
