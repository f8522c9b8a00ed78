"""Reading back a squashfs whose receipt does not say that this was done, as in those of release 0.1.

Such a receipt has the hash of whatever sqfstar wrote, intact or not, and its list of files has no hashes.
"""

from __future__ import annotations

import base64
import contextlib
import csv
import posixpath
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.image.config import ImageConfig, parse_config
from imagebuilder.image.contents.entrypoint import MAX_SCRIPT_BYTES, effects_in, effects_of
from imagebuilder.image.enroot.start_files import first_exported_files
from imagebuilder.image.enroot.tree import exported_tree
from imagebuilder.image.image import Image, find_in_engine, indexed_view, open_image
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.index.view import View
from imagebuilder.image.oci import MAX_DOCUMENT_BYTES
from imagebuilder.model import manifest
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.lock import Lock
from imagebuilder.model.verdict import Finding
from imagebuilder.squashfs.contents import SquashfsContents, read_contents, summary
from imagebuilder.squashfs.export import outline_of
from imagebuilder.squashfs.receipt import Receipt, damage
from imagebuilder.squashfs.writing import read_back
from imagebuilder.store.records import Record
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.squashfs import Unreadable, start_of
from imagebuilder.verify.content import entrypoint

# The image that a squashfs was found to hold, by the hash of the file.
_INTACT = Record("sound-squashfs", str)


# The csv module raises on a very long field, and no real line of a RECORD is this long.
_LONGEST_RECORD_LINE = 8192


class Reading(NamedTuple):
    """What reading a squashfs showed."""

    fault: str | None
    complete: bool
    """Whether every file was compared with the image's index. If not, having no fault proves little."""


def read_now(workspace: Workspace, path: Path, receipt: Receipt, pushed: str | None) -> Reading:
    """Compare a squashfs with its image, or failing that with its own lists of files.

    `pushed` is where the site's registry would have the image. A file that passes the full
    comparison is read only once.
    """
    if _INTACT.recall(workspace.store, receipt.sha256) == receipt.image_id:
        return Reading(None, complete=True)
    if fault := damage(path, receipt, read_all=True):
        return Reading(fault, complete=False)
    index = _find_index(workspace, receipt, pushed)
    if index is None:
        return Reading(_fault_by_its_own_lists(workspace, path), complete=False)
    config, view = index
    fault = read_back(workspace.progress, path, exported_tree(config, view, first_exported_files(config)))
    if fault is None:
        _INTACT.remember(workspace.store, receipt.sha256, receipt.image_id)
    return Reading(fault, complete=True)


def entrypoint_findings(path: Path, receipt: Receipt, lock: Lock) -> list[Finding]:
    """Return what verify would say of the entrypoint, for a verdict that was reached without that check."""
    outline = outline_of(path)

    def read(member: str) -> str | None:
        data = start_of(path, member, MAX_SCRIPT_BYTES)
        if b"\0" in data:
            return None
        return data.decode(errors="replace")

    if lock.prebuilt:
        # Our /etc/rc starts with `mkdir -p WORKDIR`, and ends with `exec ENTRYPOINT "$@"`.
        script = read(outline.resolve("/etc/rc")) or ""
        workdir = shlex.split(script)[2]
        _, _, last_command = script.partition("\nexec ")
        argv = shlex.split(last_command)[:-1]
        effects = effects_of(argv, outline, read, receipt.env, workdir)
    else:
        base = parse_config(start_of(path, outline.resolve(manifest.BASE_CONFIG), MAX_DOCUMENT_BYTES))
        effects = effects_in(base, outline, read)
    return list(entrypoint.findings(effects, lock))


def _find_index(workspace: Workspace, receipt: Receipt, pushed: str | None) -> tuple[ImageConfig, View] | None:
    """Return the image's config and files from the store, or else from wherever the image is."""
    if config_bytes := workspace.store.read_if_intact(receipt.image_id):
        config = parse_config(config_bytes)
        if view := indexed_view(workspace, config.diff_ids):
            return config, view
    for image in _copies(workspace, receipt, pushed):
        if image.id == receipt.image_id:
            return image.config, image.view()
    return None


def _copies(workspace: Workspace, receipt: Receipt, pushed: str | None) -> Iterator[Image]:
    """Yield what may be the receipt's image: in the engine, and then in registries."""
    if workspace.engine.reachable():
        image = find_in_engine(workspace, receipt.image_id)
        if image:
            yield image
    references = []
    if receipt.verdict and receipt.verdict.registry_reference:
        references.append(receipt.verdict.registry_reference)
    if pushed:
        references.append(pushed)
    for reference in references:
        with contextlib.suppress(Unavailable, Refused):
            yield open_image(workspace, ImageRef.remote(reference), receipt.platform)


def _fault_by_its_own_lists(workspace: Workspace, path: Path) -> str | None:
    """Return what shows with no index: a lost path or link, and a file that differs from its wheel's RECORD."""
    outline = outline_of(path).entries
    try:
        with workspace.progress.task(f"reading {path.name}") as task:
            contents = read_contents(path, outline, task, keep=".dist-info/RECORD")
    except Unreadable as error:
        return error.message
    faults = []
    for name, listed in outline.items():
        was_packed = name != "/" and listed.kind is not Kind.DEVICE
        if was_packed and not _is_as_listed(contents.entries.get(name), listed):
            faults.append(f"{name} is missing, or of another kind")
    faults += [f"{name} differs from its RECORD" for name in _unlike_their_record(contents)]
    return summary(faults)


def _is_as_listed(found: Entry | None, listed: Entry) -> bool:
    return found is not None and found.kind == listed.kind and found.link == listed.link


def _unlike_their_record(contents: SquashfsContents) -> Iterator[str]:
    """Yield each file that has the size that its wheel's RECORD gives, but another hash.

    A vendor who edits a file and not its RECORD nearly always changes its size, and damage does not.
    """
    for record, text in contents.kept.items():
        site_folder = posixpath.dirname(posixpath.dirname(record))
        for name, recorded_hash, size in _hashed_rows(text):
            path = posixpath.normpath(posixpath.join(site_folder, name))
            entry = contents.entries.get(path)
            if entry and str(entry.size) == size and recorded_hash.rstrip("=") != _hash_as_in_a_record(entry):
                yield path


def _hashed_rows(record: bytes) -> Iterator[list[str]]:
    """Yield the rows of a RECORD that have a sha256. The RECORD may itself be damaged."""
    lines = record.decode(errors="replace").replace("\0", "").splitlines()
    for row in csv.reader(line for line in lines if len(line) < _LONGEST_RECORD_LINE):
        if len(row) == 3 and row[1].startswith("sha256="):
            yield row


def _hash_as_in_a_record(entry: Entry) -> str:
    return "sha256=" + base64.urlsafe_b64encode(entry.sha256).decode().rstrip("=")
