"""`imagebuilder build` as a function."""

from __future__ import annotations

from pathlib import Path

from imagebuilder.build.pipeline import build_image, tag_image
from imagebuilder.lock import update as locking
from imagebuilder.model.labels import default_tag
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.project import Project
from imagebuilder.model.verdict import Verdict
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.targets import require_ok


def build_target(target: str, *, tag: str | None = None, locked: bool = False, directory: str | Path = ".") -> Verdict:
    """Build, verify and tag. Raises Refused, and tags nothing, if the image fails."""
    project = Project.find(Path(directory))
    name = project.target_name(target)
    with Workspace.open() as workspace:
        parsed = project.target(name)
        lock = locking.lock_for_building(workspace, project, name, parsed, locked=locked)
        built = build_image(workspace, project, LockedTarget(lock, parsed))
        require_ok(built.verdict)
        tag_image(workspace, built, tag or default_tag(name))
        return built.verdict
