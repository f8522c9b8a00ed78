"""What `verify` is asked about, when any of the project, the target, the image and the lock may be left out."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from imagebuilder.image.image import Image, open_image
from imagebuilder.model.errors import BadInput
from imagebuilder.model.labels import TARGET_LABEL, default_tag
from imagebuilder.model.lock import read_lock
from imagebuilder.model.project import Project
from imagebuilder.model.verdict import Verdict
from imagebuilder.store.vouchers import Vouchers
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.gate import built_image, gate
from imagebuilder.verify.signature import verify_trusted


def select_targets(
    workspace: Workspace, project: Project | None, typed: Sequence[str], image: str | None, lock_file: Path | None
) -> list[str]:
    if (image or lock_file) and len(typed) > 1:
        raise BadInput("--image and --lock go with one target")
    for name in (name for name in typed if ":" in name or "@" in name):
        raise BadInput(f"{name!r} names an image, not a target", hint="an image goes after --image")
    if lock_file and not (typed and project):
        return [name.lower() for name in typed] or [read_lock(lock_file).target]
    assert project
    if typed:
        return project.select(list(typed))
    names = project.select([])
    if image is None:
        return [name for name in names if _is_built(workspace, project, name)]
    labelled = names[0] if len(names) == 1 else open_image(workspace, image).config.labels.get(TARGET_LABEL)
    if labelled not in names:
        raise BadInput(f"{image} does not say which of this project's targets it is", hint="name the target")
    return [labelled]


def _is_built(workspace: Workspace, project: Project, name: str) -> bool:
    lock = project.lock(name)
    return bool(lock and lock.prebuilt) or built_image(workspace, name, lock) is not None


def verify_selected(
    workspace: Workspace, project: Project | None, name: str, image: str | None, lock_file: Path | None
) -> tuple[Verdict, Image]:
    if project and name in project.target_names():
        gated = gate(workspace, project, name, image=image, lock_file=lock_file)
        return gated.verdict, gated.image
    assert lock_file
    lock = read_lock(lock_file)
    if lock.target != name:
        raise BadInput(f"{lock_file} is a lock of {lock.target}, not of {name}")
    workspace.progress.warn(
        f"there is no target {name} here, so its imports are not tried and its waivers do not apply"
    )
    opened = open_image(workspace, image or default_tag(name), lock.platform)
    return verify_trusted(workspace, opened, lock, None, Vouchers.beside(workspace.settings, lock_file)), opened
