"""Reading back a squashfs whose receipt does not say that this was done, as in those of release 0.1.

Such a receipt has the hash of whatever sqfstar wrote, sound or not, and its list of files has no hashes.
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
from imagebuilder.image.image import Image, find_in_engine, indexed_view, open_image
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.index.view import View
from imagebuilder.image.oci import MAX_DOCUMENT_BYTES
from imagebuilder.model import manifest
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.lock import Lock
from imagebuilder.model.verdict import Finding
from imagebuilder.squashfs.contents import SquashfsContents, read_contents, summary
from imagebuilder.squashfs.export import outline_of, read_back
from imagebuilder.squashfs.receipt import Receipt, damage
from imagebuilder.store.records import Record
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.squashfs import Unreadable, start_of
from imagebuilder.verify.content import entrypoint

_SOUND = Record("sound-squashfs", str)


class Reading(NamedTuple):
    fault: str | None
    complete: bool
    """Whether every file was held to the image's index. If not, having no fault proves little."""


def read_now(workspace: Workspace, path: Path, receipt: Receipt, pushed: str | None) -> Reading:
    """`pushed` is where the site's registry would have the image. A file that passes is read only once."""
    if _SOUND.recall(workspace.store, receipt.sha256) == receipt.image_id:
        return Reading(None, complete=True)
    if fault := damage(path, receipt, read_all=True):
        return Reading(fault, complete=False)
    index = _index(workspace, receipt, pushed)
    if index is None:
        return Reading(_fault_by_its_own_lists(workspace, path), complete=False)
    fault = read_back(workspace.progress, path, *index)
    if fault is None:
        _SOUND.remember(workspace.store, receipt.sha256, receipt.image_id)
    return Reading(fault, complete=True)


def entrypoint_findings(path: Path, receipt: Receipt, lock: Lock) -> list[Finding]:
    """What verify says of the entrypoint, for a verdict that was reached without that check."""
    outline = outline_of(path)

    def read(member: str) -> str | None:
        data = start_of(path, member, MAX_SCRIPT_BYTES)
        return None if b"\0" in data else data.decode(errors="replace")

    if lock.prebuilt:
        # Our /etc/rc starts with `mkdir -p WORKDIR`, and ends with `exec ENTRYPOINT "$@"`.
        script = read(outline.resolve("/etc/rc")) or ""
        workdir, last_command = shlex.split(script)[2], script.partition("\nexec ")[2]
        effects = effects_of(shlex.split(last_command)[:-1], outline, read, receipt.env, workdir)
    else:
        base = parse_config(start_of(path, outline.resolve(manifest.BASE_CONFIG), MAX_DOCUMENT_BYTES))
        effects = effects_in(base, outline, read)
    return list(entrypoint.findings(effects, lock))


def _index(workspace: Workspace, receipt: Receipt, pushed: str | None) -> tuple[ImageConfig, View] | None:
    """From the store, or else from wherever the image is."""
    if config_bytes := workspace.store.read_if_intact(receipt.image_id):
        config = parse_config(config_bytes)
        if view := indexed_view(workspace, config.diff_ids):
            return config, view
    for image in _copies(workspace, receipt, pushed):
        if image.id == receipt.image_id:
            return image.config, image.view()
    return None


def _copies(workspace: Workspace, receipt: Receipt, pushed: str | None) -> Iterator[Image]:
    if workspace.engine.reachable() and (image := find_in_engine(workspace, receipt.image_id)):
        yield image
    exported_from = receipt.verdict.registry_reference if receipt.verdict else None
    for reference in filter(None, (exported_from, pushed)):
        with contextlib.suppress(Unavailable, Refused):
            yield open_image(workspace, ImageRef.remote(reference), receipt.platform)


def _fault_by_its_own_lists(workspace: Workspace, path: Path) -> str | None:
    """What can be seen with no index: a lost path or link, and a file that differs from its wheel's RECORD."""
    outline = outline_of(path).entries
    try:
        with workspace.progress.task(f"reading {path.name}") as task:
            contents = read_contents(path, outline, task, keep=".dist-info/RECORD")
    except Unreadable as error:
        return error.message
    lost = [
        f"{name} is missing, or of another kind"
        for name, listed in outline.items()
        if name != "/" and listed.kind is not Kind.DEVICE and not _fits(listed, contents.entries.get(name))
    ]
    return summary([*lost, *(f"{name} differs from its RECORD" for name in _unlike_their_record(contents))])


def _fits(listed: Entry, found: Entry | None) -> bool:
    return found is not None and (found.kind, found.link) == (listed.kind, listed.link)


def _unlike_their_record(contents: SquashfsContents) -> Iterator[str]:
    """A vendor who edits a file and not its RECORD nearly always changes its size. Damage leaves the size alone."""
    for record, text in contents.kept.items():
        site = posixpath.dirname(posixpath.dirname(record))
        lines = text.decode(errors="replace").replace("\0", "").splitlines()
        for row in csv.reader(line for line in lines if len(line) < 8192):
            if len(row) != 3 or not row[1].startswith("sha256="):
                continue
            path = posixpath.normpath(posixpath.join(site, row[0]))
            entry = contents.entries.get(path)
            if entry and str(entry.size) == row[2] and row[1].rstrip("=") != _as_in_a_record(entry):
                yield path


def _as_in_a_record(entry: Entry) -> str:
    return "sha256=" + base64.urlsafe_b64encode(entry.sha256).decode().rstrip("=")
