"""The files of a project that rebuild a lock's image. A pushed image and a run's folder both keep them."""

from __future__ import annotations

import re

import msgspec

from imagebuilder.common.credentials import without_credentials
from imagebuilder.common.files import read_text
from imagebuilder.fetch.inputs import OwnFile, fetch_missing, lock_inputs
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.lock import Lock
from imagebuilder.model.lock_file import lock_text
from imagebuilder.model.project import Project
from imagebuilder.model.target_file import target_files

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://[^\s\"']+")


def own_files(upstream: Upstream, lock: Lock) -> list[OwnFile]:
    """Return the Dockerfiles and patches that a lock pins."""
    return [item for item in lock_inputs(upstream, lock) if isinstance(item, OwnFile)]


def pinned_files(upstream: Upstream, items: list[OwnFile], *, share: bool) -> dict[str, bytes]:
    """Return Dockerfiles and patches as they were locked, whatever the project holds now, by their paths."""
    fetch_missing(upstream, items, share=share)
    return {item.file.path: upstream.store.read(item.file.sha256, item.what) for item in items}


def lock_file(lock: Lock) -> dict[str, bytes]:
    """Return a lock's text, by its path."""
    return {f"locks/{lock.target}.lock": lock_text(lock).encode()}


def target_texts(project: Project, name: str) -> dict[str, bytes]:
    """Return a target and what it extends, by their paths. The addresses in them have no logins."""
    files = {}
    for path, text in _as_written(project, name).items():
        files[path] = _URL.sub(lambda url: without_credentials(url[0]), text).encode()
    return files


def _as_written(project: Project, name: str) -> dict[str, str]:
    """Return the target's file and those that it extends, as written, by their paths.

    If one of them is a link or lies outside the project, they are merged into one file.
    """
    root = project.root.resolve()
    paths = target_files(project.target_path(name))
    if all(path.resolve().is_relative_to(root) and not path.is_symlink() for path in paths):
        return {path.resolve().relative_to(root).as_posix(): read_text(path) for path in paths}

    import tomli_w

    merged = msgspec.structs.replace(project.target(name), extends=[])
    return {f"locks/{name}.toml": tomli_w.dumps(msgspec.to_builtins(merged))}
