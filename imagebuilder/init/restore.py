"""Getting back the project that was attached to a pushed image."""

from __future__ import annotations

from dataclasses import dataclass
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
from imagebuilder.model.lock import Lock
from imagebuilder.model.lock_file import MAX_LOCK_BYTES
from imagebuilder.model.project import Project
from imagebuilder.model.reference import Reference
from imagebuilder.model.target_file import target_files
from imagebuilder.publish.attachments import PROJECT_TYPE, attachment_tag
from imagebuilder.store.images import RESTORED_FROM, PublishedImage
from imagebuilder.store.store import WrongHash
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.network.http import bounded
from imagebuilder.tools.registry.client import Registry
from imagebuilder.tools.registry.oci_artifact import TITLE, parse_artifact

_MAX_FILES = 1000


class Restored(NamedTuple):
    """The target that was restored, the files written, and those that the project had its own of."""

    target: str
    written: list[str]
    kept: list[str]
    fresh: bool
    """Whether the lock fits the target. If not, it is used with `--lock`."""


def restore_project(
    workspace: Workspace,
    project: Project,
    ref: str,
    name: str | None,
) -> Restored | None:
    """Copy the project that is attached to a pushed image into this one, and overwrite nothing.

    Returns None if the image has no project, or is wanted under another name.

    The attachment is believed only as far as the image's own label vouches for the lock, and the
    lock for the rest. Its list of builds comes with the lock, on the same trust.
    """
    if not ImageRef(ref).in_registry:
        return None
    image = open_image(workspace, ref)
    assert image.registry_reference
    target = image.config.labels.get(TARGET_LABEL, "")
    lock_digest = image.config.labels.get(LOCK_LABEL)
    if not lock_digest or not NAME.fullmatch(target) or name not in (None, target):
        return None
    digests = _attached(workspace, image.registry_reference)
    if digests is None:
        workspace.progress.warn(f"{ref} has no project attached, so it is described as a finished image")
        return None

    with workspace.store.scratch() as folder:
        attachment = _Attachment(workspace, ref, digests, Project(folder.resolve()))
        lock = attachment.checked_lock(target, lock_digest)
        paths = [*attachment.target_and_lock_files(target), *attachment.files_pinned_by(lock)]
        own_lock = project.lock(target)
        if own_lock not in (None, lock):
            raise BadInput(
                f"{project.lock_path(target)} exists already, and differs",
                hint="use an empty folder",
            )
        # A project that has the lock already does not learn from a registry which builds to accept.
        built = f"locks/{target}.built"
        if built in digests and own_lock is None:
            paths.append(attachment.unpack(built))
        contents = [(path, path.read_bytes()) for path in paths]
        written, kept = copy_into(project, attachment.staged, contents, [target])
    RESTORED_FROM.remember(workspace.store, lock.digest, PublishedImage(image.id, image.registry_reference))
    state = freshness(project, target, project.target(target), lock).state
    return Restored(target, written, kept, fresh=state == "fresh")


@dataclass
class _Attachment:
    """An attached project.

    It is unpacked into `staged` and checked there, before any of it is copied.
    """

    workspace: Workspace
    ref: str
    digests: dict[str, str]
    """Of its files, by the path that the attachment gives each."""
    staged: Project

    def unpack(self, path: str) -> Path:
        destination = self.staged.root / path
        write_atomically(destination, self.workspace.store.read(self.digests[path]))
        return destination

    def checked_lock(self, target: str, expected: str) -> Lock:
        """Unpack the targets and locks, and return the target's lock if it has the expected digest."""
        for path in self.digests:
            if _stays_inside(path) and path.endswith((".toml", ".lock")):
                self.unpack(path)
        lock = self.staged.lock(target)
        if lock is None or lock.digest != expected:
            found = lock.digest if lock else "none"
            raise Refused(f"the lock attached to {self.ref} is not the image's: expected {expected}, found {found}")
        return lock

    def target_and_lock_files(self, target: str) -> list[Path]:
        """Return the lock, the target, and the files that it extends."""
        paths = [self.staged.lock_path(target)]
        paths += [path.resolve() for path in target_files(self.staged.target_path(target))]
        if not all(path.is_relative_to(self.staged.root) for path in paths):
            raise Refused(f"the target attached to {self.ref} extends a file outside its project")
        return paths

    def files_pinned_by(self, lock: Lock) -> list[Path]:
        """Check and unpack the lock's Dockerfiles and patches."""
        paths = []
        for path, digest in _own_files(self.workspace, lock).items():
            found = self.digests.get(path, "none")
            if found != digest:
                raise Refused(
                    f"the {path} attached to {self.ref} is not the locked one: expected {digest}, found {found}"
                )
            # Any other stays in the store, where a build finds it by its hash.
            if _stays_inside(path):
                paths.append(self.unpack(path))
        return paths


def _attached(workspace: Workspace, image: Reference) -> dict[str, str] | None:
    """Put the attached files into the store, and return their digests by path.

    None if there are none.
    """
    assert image.digest
    registry = Registry(workspace.settings.mirrored_image(image))
    what = f"the project attached to {image}"
    try:
        manifest = registry.manifest(attachment_tag(image.digest, "project"))
        layers = parse_artifact(manifest, PROJECT_TYPE, what).layers
    except NotFound:
        return None
    if len(layers) > _MAX_FILES:
        raise Unavailable(f"{what} has more than the limit of {_MAX_FILES} files")
    for layer in layers:
        try:
            workspace.store.add(bounded(registry.blob(layer.digest), MAX_LOCK_BYTES, what), layer.digest)
        except WrongHash as error:
            raise Unavailable(
                f"{what} is damaged: {error.message}",
                hint="push the image again",
            ) from None
    return {layer.annotations.get(TITLE, ""): layer.digest for layer in layers}


def _own_files(workspace: Workspace, lock: Lock) -> dict[str, str]:
    inputs = lock_inputs(Upstream(workspace, Path()), lock)
    return {item.file.path: item.file.sha256 for item in inputs if isinstance(item, OwnFile)}


def _stays_inside(path: str) -> bool:
    """Return whether a path is safe to write.

    Hidden folders are not: .git and .github hold files that get run.
    """
    parts = PurePosixPath(path).parts
    return bool(parts) and path.isprintable() and not any(part.startswith((".", "/")) for part in parts)
