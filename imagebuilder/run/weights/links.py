"""Mounting a model's folder whose links lead out of it, as those of a hub cache's snapshot do.

In a container such links would lead nowhere. So it gets a folder of new links in its place, and
what they lead to is mounted under /imagebuilder/weights.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from imagebuilder.model.plan import FILES_FOLDER, Mount


def real_files(folder: Path, paths: Iterable[str]) -> dict[str, str]:
    """Return where each of a folder's files really lies, or nothing if none is reached by a link."""
    real = {path: os.path.realpath(folder / path) for path in paths}
    if all(target == str(folder / path) for path, target in real.items()):
        return {}
    return real


def linked_mounts(weights: Mount, files: Mapping[str, str], scratch: Path) -> list[Mount]:
    """Write the links into `scratch`, and return the mounts that stand for `weights`.

    `scratch` is laid out as the container is, so that the links work on the node too.
    """
    links = scratch / weights.destination.lstrip("/")
    places: dict[Path, str] = {}
    for path, real in files.items():
        source = _what_to_mount(Path(real), Path(weights.source))
        place = places.setdefault(source, f"{FILES_FOLDER}/weights{weights.destination}/{len(places)}")
        target = scratch / place.lstrip("/") / Path(real).relative_to(source)
        link = links / path
        _make_link(link, os.path.relpath(target, link.parent))
    mounts = [Mount(str(links), weights.destination, model=weights.model)]
    for source, place in places.items():
        _make_link(scratch / place.lstrip("/"), str(source))
        mounts.append(Mount(str(source), place, model=weights.model))
    return mounts


def _what_to_mount(file: Path, folder: Path) -> Path:
    """Return the folder to mount for a file, or the file itself where its neighbours may be anything."""
    if file.is_relative_to(folder):
        return folder
    # A hub cache has blobs/HASH for one model, and blobs/XX/HASH for what models share.
    for parent in file.parents[:2]:
        if parent.name == "blobs":
            return parent
    return file


def _make_link(link: Path, target: str) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(target)
