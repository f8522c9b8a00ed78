"""Downloading what a model's folder lacks, in the layout that the folder has."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from imagebuilder.common.errors import BadInput
from imagebuilder.common.progress import Progress
from imagebuilder.model.model_lock import ModelLock
from imagebuilder.model.settings import hub_cache_folder
from imagebuilder.run.weights import kinds
from imagebuilder.run.weights.check import check_folder, missing_files, usable_files
from imagebuilder.run.weights.layouts import repository_in_cache, repository_name
from imagebuilder.tools import parallel


class Downloaded(NamedTuple):
    """Where a model lies, and how many files and bytes had to be downloaded."""

    folder: str
    fetched: int
    bytes: int


def download_model(lock: ModelLock, source: str | None, progress: Progress) -> Downloaded:
    """Complete the site's folder, or else the user's hub cache, and check it against the lock.

    No file that is there is replaced, since one that differs may be somebody's work.
    """
    folder = Path(os.path.realpath(source or hub_cache_folder()))
    if repository := repository_in_cache(folder, lock.name):
        folder = repository / "snapshots" / lock.commit
    wanted = _files_to_download(lock, folder)
    size = sum(lock.files[path].size for path in wanted)
    if wanted:
        _download(lock, folder, wanted, size, progress)
    check_folder(folder, lock, progress)
    return Downloaded(str(folder), len(wanted), size)


def _files_to_download(lock: ModelLock, folder: Path) -> list[str]:
    if folder.is_file():
        return []
    present = {}
    if folder.exists():
        present = usable_files(folder)
    missing = missing_files(lock, present)
    if not missing:
        return []
    # The licence and the other small files come along, though nothing needs them.
    optional = [path for path in lock.files if "/" not in path and not kinds.is_large(path)]
    return [path for path in sorted({*missing, *optional}) if not (folder / path).exists()]


def _download(lock: ModelLock, folder: Path, paths: list[str], size: int, progress: Progress) -> None:
    from imagebuilder.tools import hub  # Late, as a complete folder needs none of huggingface_hub.

    cache = _cache_around(folder, lock)
    plain_folder = None if cache else folder
    with progress.task(f"downloading {lock.name}", size) as task:

        def download(path: str) -> None:
            hub.download(lock.name, lock.commit, path, cache=cache, folder=plain_folder)
            task.advance(lock.files[path].size)

        parallel.each(download, paths)


def _cache_around(folder: Path, lock: ModelLock) -> Path | None:
    """Return the hub cache of which a folder is a snapshot. Refuse another model's, or another commit's."""
    repository = folder.parent.parent
    if folder.parent.name != "snapshots" or not repository.name.startswith("models--"):
        return None
    if repository.name != repository_name(lock.name) or folder.name != lock.commit:
        raise BadInput(f"{folder} is not the snapshot of {lock.hub}", hint=f"name {repository.parent} in the site file")
    return repository.parent
