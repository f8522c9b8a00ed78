"""A model's lock: the hub commit that a recipe's `revision` stood for, and the hash of each file.

It lies in locks/models/, apart from the targets' locks, and is no part of their digests.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Literal, NamedTuple
from urllib.parse import quote

import msgspec

from imagebuilder.common.digests import Digest
from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import read_text, write_atomically
from imagebuilder.common.toml import Table, TomlFile, convert
from imagebuilder.model.project import Project

HUB_NAME = re.compile(r"(?!.*(--|\.\.))\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
REVISION = re.compile(r"(?!.*\.\.)\w[\w./+-]{0,99}", re.ASCII)
_MAX_BYTES = 64 * 2**20
_HEADER = "# Written by `imagebuilder lock`. Commit it, and do not edit it.\n"
_RESTORE = "restore the lock from version control, or delete it and lock again"


class ModelRef(NamedTuple):
    """A model of the hub, at a branch, a tag or a commit."""

    name: str
    revision: str

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}"

    @property
    def lock_file(self) -> str:
        """The path of its lock, from the project's root."""
        return f"locks/models/{self.name.replace('/', '--')}@{quote(self.revision, safe='')}.lock"


class ModelFile(Table):
    """One file of a commit."""

    size: int
    sha256: Digest


class ModelLock(Table, kw_only=True):
    """The contents of a model's lock."""

    format: Literal[1]
    name: str
    revision: str
    commit: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{40}\Z")]
    files: dict[str, ModelFile]
    """By their paths in the model's folder."""

    @property
    def ref(self) -> ModelRef:
        """What the recipe asks for."""
        return ModelRef(self.name, self.revision)

    @property
    def hub(self) -> str:
        """`ORG/NAME@COMMIT`, as plans and results name it."""
        return f"{self.name}@{self.commit}"


def stays_inside(path: str) -> bool:
    """Return whether a file's path, as the hub or a lock gives it, lies within the model's folder."""
    return "\0" not in path and not {"", ".", ".."}.intersection(path.split("/"))


def read_model_lock(project: Project, ref: ModelRef) -> ModelLock | None:
    """Return a model's lock, if it has one. Refuse one that is damaged, or that of another model."""
    path = project.root / ref.lock_file
    if not path.exists():
        return None
    file = TomlFile(path, read_text(path, _MAX_BYTES))
    lock = convert(file.data, ModelLock, file.locate)
    _check(lock, ref, path)
    return lock


def _check(lock: ModelLock, ref: ModelRef, path: Path) -> None:
    if lock.ref != ref:
        raise BadInput(f"{path} is the lock of {lock.ref}, and not of {ref}", hint=_RESTORE)
    if re.fullmatch("[0-9a-f]{40}", ref.revision) and lock.commit != ref.revision:
        raise BadInput(f"{path} holds another commit, {lock.commit}", hint=_RESTORE)
    for name in lock.files:
        if not stays_inside(name):
            raise BadInput(f"{path}: {name!r} is not a path within the model's folder", hint=_RESTORE)


def write_model_lock(project: Project, lock: ModelLock) -> None:
    """Write a model's lock into the project."""
    import tomli_w

    text = _HEADER + tomli_w.dumps(msgspec.to_builtins(lock, order="deterministic"))
    write_atomically(project.root / lock.ref.lock_file, text)
