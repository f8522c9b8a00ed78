"""Getting back the project that was attached to a pushed image."""

from __future__ import annotations

from pathlib import Path, PurePosixPath
from typing import NamedTuple

from imagebuilder.common.errors import BadInput, NotFound, Refused, Unavailable
from imagebuilder.common.files import write_atomically
from imagebuilder.common.text import NAME
from imagebuilder.fetch.inputs import OwnFile, lock_inputs
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image.image import open_image
from imagebuilder.init.shipped import copy_into
from imagebuilder.model.freshness import freshness
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.labels import LOCK_LABEL, TARGET_LABEL
from imagebuilder.model.lock import MAX_LOCK_BYTES, Lock
from imagebuilder.model.project import Project
from imagebuilder.model.reference import Reference
from imagebuilder.model.target_file import target_files
from imagebuilder.publish.attachments import PROJECT_TYPE, attachment_tag
from imagebuilder.store.store import WrongHash
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.network.http import bounded
from imagebuilder.tools.registry.client import Registry
from imagebuilder.tools.registry.oci_artifact import TITLE, parse_artifact

_MAX_FILES = 1000


class Restored(NamedTuple):
    target: str
    written: list[str]
    kept: list[str]
    fresh: bool
    """Otherwise the lock is built with `--lock`."""


def restore_project(workspace: Workspace, project: Project, ref: str, name: str | None) -> Restored | None:
    """None if the image has no project, or is wanted under another name. Overwrites nothing.

    The attachment is believed only as far as the image's own label vouches for the lock, and the lock for the rest.
    Its list of builds comes with the lock, on the same trust.
    """
    if not ImageRef(ref).in_registry:
        return None
    image = open_image(workspace, ref)
    target, expected = image.config.labels.get(TARGET_LABEL, ""), image.config.labels.get(LOCK_LABEL)
    assert image.registry_reference
    if not (expected and NAME.fullmatch(target)) or name not in (None, target):
        return None
    blobs = _attached(workspace, image.registry_reference)
    if blobs is None:
        workspace.progress.warn(f"{ref} has no project attached, so it is described as a finished image")
        return None
    with workspace.store.scratch() as folder:
        staged, safe = Project(folder.resolve()), [path for path in blobs if _stays_inside(path)]
        for path in (path for path in safe if path.endswith((".toml", ".lock"))):
            write_atomically(folder / path, workspace.store.read(blobs[path]))
        lock = staged.lock(target)
        if lock is None or lock.digest != expected:
            found = lock.digest if lock else "none"
            raise Refused(f"the lock attached to {ref} is not the image's: expected {expected}, found {found}")
        paths = [staged.lock_path(target), *(path.resolve() for path in target_files(staged.target_path(target)))]
        if not all(path.is_relative_to(staged.root) for path in paths):
            raise Refused(f"the target attached to {ref} extends a file outside its project")
        for path, digest in _own_files(workspace, lock).items():
            if blobs.get(path) != digest:
                found = blobs.get(path, "none")
                raise Refused(f"the {path} attached to {ref} is not the locked one: expected {digest}, found {found}")
            # Any other stays in the store, where a build finds it by its hash.
            if path in safe:
                write_atomically(staged.root / path, workspace.store.read(digest))
                paths.append(staged.root / path)
        if project.lock(target) not in (None, lock):
            raise BadInput(f"{project.lock_path(target)} exists already, and differs", hint="use an empty folder")
        # A project that has the lock already does not learn from a registry which builds to accept.
        built = f"locks/{target}.built"
        if built in blobs and project.lock(target) is None:
            write_atomically(staged.root / built, workspace.store.read(blobs[built]))
            paths.append(staged.root / built)
        written, kept = copy_into(project, staged, [(path, path.read_bytes()) for path in paths], [target])
    return Restored(target, written, kept, freshness(project, target, project.target(target), lock).state == "fresh")


def _attached(workspace: Workspace, image: Reference) -> dict[str, str] | None:
    """The digest of each file, which is then in the store."""
    assert image.digest
    registry, what = Registry(workspace.settings.mirrored_image(image)), f"the project attached to {image}"
    try:
        layers = parse_artifact(registry.manifest(attachment_tag(image.digest, "project")), PROJECT_TYPE, what).layers
    except NotFound:
        return None
    if len(layers) > _MAX_FILES:
        raise Unavailable(f"{what} has more than the limit of {_MAX_FILES} files")
    for layer in layers:
        try:
            workspace.store.add(bounded(registry.blob(layer.digest), MAX_LOCK_BYTES, what), layer.digest)
        except WrongHash as error:
            raise Unavailable(f"{what} is damaged: {error.message}", hint="push the image again") from None
    return {layer.annotations.get(TITLE, ""): layer.digest for layer in layers}


def _own_files(workspace: Workspace, lock: Lock) -> dict[str, str]:
    inputs = lock_inputs(Upstream(workspace, Path()), lock)
    return {item.file.path: item.file.sha256 for item in inputs if isinstance(item, OwnFile)}


def _stays_inside(path: str) -> bool:
    """Hidden folders are left out too: .git and .github hold files that get run."""
    parts = PurePosixPath(path).parts
    return bool(parts) and path.isprintable() and not any(part.startswith((".", "/")) for part in parts)
