"""`pull`: a registry's image as the squashfs that `enroot import` would make of it, kept while it is right."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Literal

import msgspec

from imagebuilder.common.digests import Digest, digest_of_file
from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import write_atomically
from imagebuilder.image.image import Image
from imagebuilder.image.oci import require_platform
from imagebuilder.image.sources.registry import RegistrySource
from imagebuilder.model.enroot_uri import EnrootUri
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.registry.client import Registry
from imagebuilder.tools.registry.enroot_logins import with_enroots_logins
from imagebuilder.tools.squashfs import MAGIC, Unreadable

Outcome = Literal["written", "kept"]
# Leaves room for what the names of the lock and the partial file add.
_LONGEST_NAME = 220


class Pulled(msgspec.Struct, omit_defaults=True):
    """What `pull` reports."""

    reference: str
    """Pinned to what the tag named: an index of several platforms, or one image."""
    image_id: str | None = None
    platform: str | None = None
    file: str | None = None
    sha256: str | None = None
    outcome: Outcome | None = None


class PullRecord(msgspec.Struct):
    """Stands beside a pulled file, so that any user on any node can confirm it without reading it."""

    reference: str
    image_id: Digest
    sha256: Digest
    stamp: list[int]
    """The file's inode, size and times when it had that hash."""


def resolve_tag(workspace: Workspace, uri: EnrootUri) -> Pulled:
    """Return the reference pinned to what its tag names now. That holds for every platform."""
    reference = uri.reference
    registry = Registry(workspace.settings.mirrored_image(reference), logins=with_enroots_logins(uri.user))
    manifest = registry.manifest(reference.digest or reference.tag or "latest")
    return Pulled(str(reference.at(manifest.digest)))


def pull(workspace: Workspace, uri: EnrootUri, platform: str, path: Path) -> Pulled:
    """Make `path` a whole squashfs of the image that the reference names now."""
    _require_replaceable(path)
    workspace.spool_folder = path.parent
    source = RegistrySource(workspace, uri.reference, platform, with_enroots_logins(uri.user))
    image = Image(workspace, str(source.named), source)
    require_platform(image.name, image.config.platform, platform)
    outcome: Outcome = "kept"
    record = _record_if_untouched(path, image)
    if record is None:
        record, outcome = _confirm_or_write(workspace, image, path)
    return Pulled(image.name, image.id, platform, str(path), record.sha256, outcome)


def read_record(path: Path) -> PullRecord | None:
    """Return the record beside a pulled file, or None if it has none that can be read."""
    try:
        return msgspec.json.decode(_record_path(path).read_bytes(), type=PullRecord)
    except (OSError, msgspec.DecodeError):
        return None


def _confirm_or_write(workspace: Workspace, image: Image, path: Path) -> tuple[PullRecord, Outcome]:
    # Imported late, as a call on an untouched file needs none of it.
    from imagebuilder.image.enroot.start_files import changed_by_enroot
    from imagebuilder.image.enroot.tree import imported_tree
    from imagebuilder.squashfs.writing import only_writer, written

    with only_writer(path, workspace.progress):
        # Another job may have written it while this one waited.
        if record := _record_if_untouched(path, image):
            return record, "kept"
        if path.is_file():
            stamp = _stamp(path)
            digest = digest_of_file(path)
            fault = _why_not_kept(workspace, image, path, digest)
            if fault is None and _stamp(path) == stamp:
                return _write_record(path, PullRecord(image.name, image.id, digest, stamp)), "kept"
            workspace.progress.warn(f"replacing {path}: {fault or 'it changed while it was read'}")
        if names := changed_by_enroot(image.config.env):
            workspace.progress.warn(f"as after `enroot import`, enroot will change the value of {', '.join(names)}")
        tree = imported_tree(image.config, image.view())
        with written(workspace.progress, image, tree, path) as (partial, digest), partial.open("rb") as file:
            partial.replace(path)
            # Of our own file: with no locks, another job's may have taken the name by now.
            stamp = _stamp_of(os.fstat(file.fileno()))
        return _write_record(path, PullRecord(image.name, image.id, digest, stamp)), "written"


def _why_not_kept(workspace: Workspace, image: Image, path: Path, digest: str) -> str | None:
    """Return how a file that has been touched, or that enroot wrote, differs from the image."""
    from imagebuilder.image.enroot.comparison import departures
    from imagebuilder.image.enroot.source import open_squashfs
    from imagebuilder.squashfs.contents import summary

    record = read_record(path)
    if record and record.sha256 == digest:
        if record.image_id == image.id:
            return None
        return f"it is of {record.reference}"
    try:
        found = open_squashfs(workspace, str(path)).view().entries
    except Unreadable:
        return "it is no whole squashfs"
    return summary([f"{name} differs" for name in sorted(departures(image.config, image.view(), found))])


def _record_if_untouched(path: Path, image: Image) -> PullRecord | None:
    record = read_record(path)
    with contextlib.suppress(OSError):
        if record and record.image_id == image.id and record.stamp == _stamp(path):
            return record
    return None


def _stamp(path: Path) -> list[int]:
    """The file is opened, because only that makes NFS ask its server anew."""
    with path.open("rb") as file:
        return _stamp_of(os.fstat(file.fileno()))


def _stamp_of(status: os.stat_result) -> list[int]:
    """It lacks the device's number, which differs from node to node."""
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _write_record(path: Path, record: PullRecord) -> PullRecord:
    write_atomically(_record_path(path), msgspec.json.format(msgspec.json.encode(record)) + b"\n")
    return record


def _record_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.pulled")


def _require_replaceable(path: Path) -> None:
    """Refuse to put a squashfs in the place of something that never was one."""
    if len(os.fsencode(path.name)) > _LONGEST_NAME:
        raise BadInput(f"the name of {path} is longer than the limit of {_LONGEST_NAME} bytes")
    if not path.exists():
        return
    if not path.is_file():
        raise BadInput(f"{path} is not a regular file", hint="-o takes the name of the squashfs")
    with path.open("rb") as file:
        start = file.read(len(MAGIC))
    # A killed import leaves zeros there, since the start is written last.
    if start != MAGIC and any(start) and path.suffix != ".sqsh":
        raise BadInput(f"{path} exists, and is not a squashfs", hint="delete it, or name another file")
