"""A target's state at a glance. No layer is read."""

from __future__ import annotations

import msgspec

from imagebuilder.model.errors import BadInput
from imagebuilder.model.freshness import freshness
from imagebuilder.model.labels import is_built_from
from imagebuilder.model.project import Project
from imagebuilder.store.vouchers import Vouchers
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.gate import built_image
from imagebuilder.verify.verifying import known_examination, verify_image


class TargetStatus(msgspec.Struct):
    name: str
    hardware: str | None = None
    description: str = ""
    lock: str = "invalid"
    """fresh, pending, stale, missing or invalid."""
    image: str = "unknown"
    """built, outdated (of another lock), none, or unknown where there is no engine."""
    image_id: str | None = None
    verified: bool | None = None
    """By the static checks. None until `verify` has seen this image with this lock."""


def target_status(workspace: Workspace, project: Project, name: str) -> TargetStatus:
    try:
        target, lock = project.target(name), project.lock(name)
    except BadInput as error:
        return TargetStatus(name, description=error.message)
    state = freshness(project, name, target, lock).state if lock else "missing"
    status = TargetStatus(name, target.hardware, target.description, state)
    if not workspace.engine.reachable():
        return status
    image = built_image(workspace, name, lock)
    if image is None:
        status.image = "none"
        return status
    status.image_id = image.id
    current = lock and is_built_from(image.id, image.config.labels, lock)
    status.image = "built" if current else "outdated"
    if lock and state == "fresh" and known_examination(workspace, image, lock, target):
        vouchers = Vouchers.beside(workspace.settings, project.lock_path(name))
        status.verified = verify_image(workspace, image, lock, target, vouchers, probe_imports=False).ok
    return status
