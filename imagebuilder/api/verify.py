"""`imagebuilder verify` as a function."""

from __future__ import annotations

from pathlib import Path

from imagebuilder.image.enroot.opening import names_a_squashfs
from imagebuilder.model.project import Project
from imagebuilder.model.verdict import Verdict
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.targets import check_target


def verify_target(
    target: str, *, image: str | None = None, lock_file: str | Path | None = None, directory: str | Path = "."
) -> Verdict:
    """Check the target's image against its lock. A mismatch is not raised: look at `ok`."""
    with Workspace.open() as workspace:
        lock_path = Path(lock_file) if lock_file else None
        project = Project.find(Path(directory))
        if image and names_a_squashfs(image):
            from imagebuilder.squashfs.verifying import verify_squashfs

            return verify_squashfs(workspace, project, project.target_name(target), image, lock_path)[0]
        return check_target(workspace, project, target, image=image, lock_file=lock_path).verdict
