"""The `project/` in a run's folder: the locks and the recipe that the run was made from."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from imagebuilder.common.credentials import redact
from imagebuilder.common.declared_secrets import DISTINCT, hide
from imagebuilder.common.digests import digest_of, short
from imagebuilder.common.errors import ImagebuilderError
from imagebuilder.common.files import read_text
from imagebuilder.fetch.project_files import lock_file, own_files, pinned_files, target_texts
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.built_file import built_text
from imagebuilder.model.lock import Lock
from imagebuilder.model.plan import Plan
from imagebuilder.model.project import Project
from imagebuilder.run.images import ImageFinder
from imagebuilder.store.vouchers import Vouchers

PROJECT_FOLDER = "project"


def image_files(finder: ImageFinder) -> dict[str, bytes]:
    """Return the files from which a target's image is verified and built, by their paths in the project."""
    project = finder.project
    files = target_texts(project, finder.name)
    # An unverified run needs no lock.
    if finder.options.lock_file or project.lock_path(finder.name).exists():
        lock = finder.lock()
        files |= lock_file(lock)
        files |= _dockerfiles_and_patches(finder, lock)
    vouchers = Vouchers.beside(finder.workspace.settings, project.lock_path(finder.name), finder.options.lock_file)
    if vouchers.recorded:
        files[f"locks/{finder.name}.built"] = built_text(vouchers.recorded).encode()
    return {path: _without_declared_secrets(path, content) for path, content in files.items()}


def _dockerfiles_and_patches(finder: ImageFinder, lock: Lock) -> dict[str, bytes]:
    """Return those that are at hand. A run needs none of them, so one that is gone does not stop it."""
    upstream = Upstream(finder.workspace, finder.project.root)
    files: dict[str, bytes] = {}
    for item in own_files(upstream, lock):
        try:
            files |= pinned_files(upstream, [item], share=False)
        except ImagebuilderError as error:
            finder.workspace.progress.warn(f"the run's folder will lack {item.what}: {error.message}")
    return files


def _without_declared_secrets(path: str, content: bytes) -> bytes:
    if path.endswith((".lock", ".built")):
        return content  # `lock` writes no secret, and one of a few digits may well be part of a hash.
    text = content.decode(errors="surrogateescape")
    return hide(text, DISTINCT).encode(errors="surrogateescape")


def model_locks(project: Project, plan: Plan) -> dict[str, bytes]:
    """Return the locks of the plan's models, by their paths."""
    paths = [lock.ref.lock_file for lock in plan.models.values()]
    return {path: (project.root / path).read_bytes() for path in paths}


def recipe_files(project: Project, paths: Iterable[Path]) -> dict[str, bytes]:
    """Return the texts of a recipe's files with no credential, by their paths from the project's root."""
    return {os.path.relpath(path, project.root): redact(read_text(path)).encode() for path in paths}


def keep_files(run_folder: Path, files: dict[str, bytes]) -> dict[str, str]:
    """Write the files into the run's folder, and return their digests by their paths in its `project/`."""
    digests = {}
    for path, content in files.items():
        digest = digest_of(content)
        place = Path(os.path.normpath(path))
        if place.is_absolute() or ".." in place.parts:
            place = Path("outside", short(digest), place.name)
        file = run_folder / PROJECT_FOLDER / place
        file.parent.mkdir(parents=True, exist_ok=True)
        # Waiting for the disk would slow every run, and the digests show any damage.
        file.write_bytes(content)
        digests[place.as_posix()] = digest
    return digests
