"""Making a project for the length of a rerun, from the files that the earlier run kept."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import BadInput, ImagebuilderError, NotFound, Refused
from imagebuilder.common.files import read_bytes
from imagebuilder.model.lock_file import MAX_LOCK_BYTES
from imagebuilder.model.project import Project
from imagebuilder.model.target_file import target_files
from imagebuilder.rerun.folder import EarlierRun
from imagebuilder.run.kept_project import PROJECT_FOLDER
from imagebuilder.store.store import Store


def unpack(store: Store, run: EarlierRun, project: Project) -> list[ImagebuilderError]:
    """Copy the kept files into an empty project. Return an error for each that is lost or changed."""
    problems: list[ImagebuilderError] = []
    for path, expected in run.origin.files.items():
        kept = run.folder / PROJECT_FOLDER / path
        if not kept.is_file():
            problems.append(NotFound(f"{kept} is missing"))
            continue
        content = read_bytes(kept, MAX_LOCK_BYTES)
        if digest_of(content) != expected:
            problems.append(Refused(f"{kept} has changed since the run"))
            continue
        copy = project.root / path
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)
        # A build finds a Dockerfile or patch by its hash, even one that lay outside the project.
        store.add(content)
    return problems


def require_inside(project: Project, target: str) -> None:
    """Refuse a target that extends a file which the run's folder does not hold."""
    for path in target_files(project.target_path(target)):
        if not path.resolve().is_relative_to(project.root):
            raise BadInput(f"the target {target} extends a file outside the run's folder")


def link_sources(project: Project, places: Mapping[str, Path]) -> None:
    """Put the user's local sources, such as a folder of wheels, at the paths that the locks have for them."""
    for name, place in places.items():
        link = project.root / name
        # Resolving also shows a name below an earlier link, which would write into the user's folder.
        if link.exists() or not link.resolve().is_relative_to(project.root):
            raise BadInput(
                f"--input cannot replace {name}",
                hint="name an input by its path in the container, or a local source by its path in the project",
            )
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(place)
