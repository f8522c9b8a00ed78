"""What a file's place says about it: Python's bytecode, and the parts of a hub cache."""

from __future__ import annotations

import os
import re

NO_PART_OF_WEIGHTS = (".git", ".cache", "__pycache__")
"""Folders in which tools keep their notes on the files beside them."""

_REPOSITORY = r"/(models|datasets|spaces)--[^/]+/"
_HUB_REPOSITORY = re.compile(rf".*?{_REPOSITORY}")
_HUB_BRANCH = re.compile(rf"{_REPOSITORY}refs/")
_HUB_BOOKKEEPING = re.compile(rf"/\.locks{_REPOSITORY}|{_REPOSITORY}\.no_exist/")
_HUB_DOWNLOAD = re.compile(rf"{_REPOSITORY}blobs/.*\.incomplete\Z")
_BESIDE_HUB_CACHE = re.compile(r"(.*)/(token|stored_tokens|xet/.*)")
_BYTECODE = re.compile(r"(.*)/__pycache__/([^/.]+)\.[^/]+\.pyc")


def hub_repository(path: str) -> str | None:
    """Return the folder of the model or data set, for a path in a hub cache."""
    found = _HUB_REPOSITORY.match(path)
    if found is None:
        return None
    return found[0]


def is_hub_branch(path: str) -> bool:
    """Return whether a file names the commit of a branch. Anybody's download may move that."""
    return _HUB_BRANCH.search(path) is not None


def is_partial_download(path: str) -> bool:
    """Return whether a file is one into which a blob is downloaded, before it gets its name."""
    return _HUB_DOWNLOAD.search(path) is not None


def is_hub_clients_own(path: str) -> bool:
    """Return whether a file is the login or the transfer cache in an HF_HOME. Each user has other ones."""
    found = _BESIDE_HUB_CACHE.fullmatch(path)
    return found is not None and os.path.isdir(f"{found[1]}/hub")


def is_bookkeeping(path: str) -> bool:
    """Return whether a file is one that a tool keeps for itself, and renews as it goes."""
    return "/__pycache__/" in path or _HUB_BOOKKEEPING.search(path) is not None


def source_of_bytecode(path: str) -> str | None:
    """Return the module that a cached .pyc file stands for. Python does not open both."""
    found = _BYTECODE.fullmatch(path)
    if found is None:
        return None
    return f"{found[1]}/{found[2]}.py"
