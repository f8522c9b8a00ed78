"""The main commands as functions. `directory` is any folder in the project. They print nothing."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from imagebuilder.build.pipeline import build_image, tag_image
from imagebuilder.compare import comparing
from imagebuilder.compare.options import CompareOptions, Contender
from imagebuilder.compare.outcome import ComparisonResult
from imagebuilder.image.enroot.opening import names_a_squashfs
from imagebuilder.lock import update as locking
from imagebuilder.lock.moves import asked_moves
from imagebuilder.model.labels import default_tag
from imagebuilder.model.lock import Lock
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.project import Project
from imagebuilder.model.result import Result
from imagebuilder.model.verdict import Verdict
from imagebuilder.noise.decision import DEFAULT_MOST_RUNS
from imagebuilder.run import runner
from imagebuilder.run.options import RunOptions
from imagebuilder.squashfs.verifying import verify_squashfs
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.targets import check_target, require_ok


def lock_target(target: str, *, update: Iterable[str] = (), directory: str | Path = ".") -> Lock:
    """Write the target's lock, moving only the pins named in `update`. Raises BadInput for a name it lacks."""
    project = Project.find(Path(directory))
    name = project.target_name(target)
    if isinstance(update, str):  # A string is iterable too, but means one name.
        update = [update]
    moves = asked_moves(project, [name], update)[name]
    with Workspace.open() as workspace:
        return locking.lock_target(workspace, project, name, moves).lock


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


def verify_target(
    target: str, *, image: str | None = None, lock_file: str | Path | None = None, directory: str | Path = "."
) -> Verdict:
    """Check the target's image against its lock. A mismatch is not raised: look at `ok`."""
    with Workspace.open() as workspace:
        lock_path = Path(lock_file) if lock_file else None
        project = Project.find(Path(directory))
        if image and names_a_squashfs(image):
            return verify_squashfs(workspace, project, project.target_name(target), image, lock_path)[0]
        return check_target(workspace, project, target, image=image, lock_file=lock_path).verdict


def run_recipe(recipe: str, *, image: str | None = None, directory: str | Path = ".") -> Result:
    """Verify the recipe's images, and run it in them.

    Raises Refused, and starts nothing, if an image fails verify. A benchmark that fails is in `status`.
    """
    with Workspace.open() as workspace:
        project = Project.find(Path(directory))
        return runner.run_recipe(workspace, project, recipe, RunOptions(image=image)).result


def compare_locks(
    recipe: str,
    *,
    old: str | Path,
    new: str | Path | None = None,
    max_runs: int = DEFAULT_MOST_RUNS,
    directory: str | Path = ".",
) -> ComparisonResult:
    """Tell whether the image of the lock file `new`, by default the target's own, is slower than that of `old`.

    Raises if an image cannot be had. Any other outcome is in `verdict`, and only a pass is `ok`.
    """
    new_file = Path(new) if new else None
    with Workspace.open() as workspace:
        project = Project.find(Path(directory))
        options = CompareOptions(most_runs=max_runs)
        return comparing.compare_locks(workspace, project, recipe, Contender(Path(old)), Contender(new_file), options)
