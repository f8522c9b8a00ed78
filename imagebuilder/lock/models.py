"""Locking a recipe's model to a commit of the hub, and to the hashes of that commit's files."""

from __future__ import annotations

import hashlib
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from imagebuilder.common.digests import digest_of, short
from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.model.lock_changes import PinChange
from imagebuilder.model.model_lock import (
    ModelFile,
    ModelLock,
    ModelRef,
    read_model_lock,
    stays_inside,
    write_model_lock,
)
from imagebuilder.model.project import Project
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools import parallel

_COMMIT = re.compile("[0-9a-f]{40}")
_SHA256 = re.compile("[0-9a-f]{64}")


class LockedModel(NamedTuple):
    """The outcome of `lock_model`: the lock, whether it differs from what its file held, and the pin if it moved."""

    lock: ModelLock
    changed: bool
    changes: list[PinChange]


def lock_model(
    workspace: Workspace, project: Project, ref: ModelRef, *, update: bool = False, dry_run: bool = False
) -> LockedModel:
    """Write a model's lock if it has none. With `update`, move it to where its revision is now."""
    earlier = read_model_lock(project, ref)
    if earlier and not update:
        return LockedModel(earlier, changed=False, changes=[])
    if workspace.offline:
        raise Unavailable(f"locking {ref} needs the hub", hint="leave out --offline")
    with workspace.progress.task(f"locking {ref}"):
        lock = _look_up(ref)
    if lock == earlier:
        return LockedModel(lock, changed=False, changes=[])
    if not dry_run:
        write_model_lock(project, lock)
    old = short(earlier.commit) if earlier else None
    return LockedModel(lock, changed=True, changes=[PinChange("model", ref.name, old, short(lock.commit))])


def _look_up(ref: ModelRef) -> ModelLock:
    from imagebuilder.tools import hub  # Late, as a lock that exists needs none of huggingface_hub.

    commit = hub.commit_of(ref.name, ref.revision)
    is_another_commit = _COMMIT.fullmatch(ref.revision) and commit != ref.revision
    if is_another_commit or not _COMMIT.fullmatch(commit):
        raise Unavailable(f"asked for {ref}, the hub answered with the commit {commit!r}")
    listed = hub.list_files(ref.name, commit)
    for file in listed:
        if not stays_inside(file.path):
            raise Unavailable(f"the hub lists {file.path!r} in {ref}, which is not a path within a folder")
        if file.sha256 and not _SHA256.fullmatch(file.sha256):
            raise Unavailable(f"the hub hides the hash of {file.path} in {ref}", hint="a gated model needs HF_TOKEN")

    with tempfile.TemporaryDirectory() as scratch:

        def pin(file: hub.HubFile) -> ModelFile:
            if file.sha256:
                return ModelFile(file.size, f"sha256:{file.sha256}")
            # Of a small file the hub knows only git's SHA-1, so we read it ourselves.
            content = hub.download(ref.name, commit, file.path, cache=Path(scratch)).read_bytes()
            if _blob_id(content) != file.blob_id:
                raise Refused(f"the hub's {file.path} of {ref} is not the file that its commit lists")
            return ModelFile(len(content), digest_of(content))

        pins = parallel.each(pin, listed)
    files = {file.path: pinned for file, pinned in zip(listed, pins, strict=True)}
    return ModelLock(format=1, name=ref.name, revision=ref.revision, commit=commit, files=files)


def _blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).hexdigest()
