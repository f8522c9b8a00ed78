"""Whether a lock still belongs to its target. Works offline."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import BadInput, Refused
from imagebuilder.model.contradictions import contradictions
from imagebuilder.model.lock import ComponentPin, Lock
from imagebuilder.model.lock_file import read_lock, was_edited
from imagebuilder.model.project import Project
from imagebuilder.model.target import Component, Target, source_checksum, target_checksum


class Freshness(NamedTuple):
    """Why a lock is stale, and which of its parts are pending. A fresh lock has neither."""

    stale: list[str]
    pending: list[str]

    @property
    def state(self) -> Literal["stale", "pending", "fresh"]:
        """The one word for it."""
        if self.stale:
            return "stale"
        if self.pending:
            return "pending"
        return "fresh"


def freshness(project: Project, name: str, target: Target, lock: Lock | None) -> Freshness:
    """Compare a lock with its target, and with the Dockerfiles and patches that it pins."""
    if lock is None:
        return Freshness([f"there is no locks/{name}.lock"], [])
    stale = []
    if lock.target != name:
        stale.append(f"the lock is of the target {lock.target}")
    if lock.target_checksum != target_checksum(target):
        stale.append(f"locks/{name}.toml has changed since it was locked{_what_changed(target, lock)}")
    else:
        stale += contradictions(target, lock)
    if not stale and was_edited(project.lock_path(name), lock):
        stale.append(f"locks/{name}.lock was merged or edited by hand, so its pins may not fit together")
    for component_name, pin in lock.components.items():
        component = target.components.get(component_name)
        if component is None:
            continue
        try:
            for reason in _changed_files(project, component_name, component, pin):
                stale.append(reason)
        except BadInput as error:
            stale.append(f"{component_name}: {error.message}")
    return Freshness(stale, lock.pending)


def _changed_files(project: Project, name: str, component: Component, pin: ComponentPin) -> Iterator[str]:
    if pin.build:
        path = project.dockerfile_of(name, component)
        locked = pin.build.dockerfile.sha256
        if digest_of(project.read_dockerfile(path, locked)) != locked:
            yield f"{path}, which builds {name}, has changed since it was locked"
    for patch in pin.patches:
        if patch.path in component.patches and digest_of(project.read_patch(patch.path)) != patch.sha256:
            yield f"{patch.path}, a patch of {name}, has changed since it was locked"


def _what_changed(target: Target, lock: Lock) -> str:
    """Name in brackets those of the edited parts that the lock can tell."""
    asked = {name: source_checksum(component) for name, component in target.components.items()}
    pinned = {name: pin.source_checksum for name, pin in lock.components.items()}
    changed = [name for name in sorted(asked | pinned) if asked.get(name) != pinned.get(name)]
    if target.base != lock.base.reference:
        changed.append("base")
    if target.env != lock.env:
        changed.append("env")
    if not changed:
        return ""
    return f" ({', '.join(changed)})"


def usable_lock(project: Project, name: str, target: Target, lock_file: Path | None = None) -> Lock:
    """Return the target's lock. Refuse one that is stale or pending.

    A `lock_file` that is named outright is meant as it is, and so is never stale.
    """
    lock: Lock | None
    if lock_file:
        lock = read_lock(lock_file)
        if lock.target != name:
            raise BadInput(f"{lock_file} is a lock of {lock.target}, not of {name}")
    else:
        lock = project.lock(name)
        stale = freshness(project, name, target, lock).stale
        if stale or lock is None:
            raise stale_lock(name, stale)
    require_complete(lock)
    return lock


def stale_lock(name: str, reasons: list[str]) -> Refused:
    """Return the error for a stale lock."""
    return Refused(f"the lock of {name} is stale: {'; '.join(reasons)}", hint=f"run `imagebuilder lock {name}`")


def require_complete(lock: Lock) -> None:
    """Refuse a lock that has pending parts."""
    if lock.pending:
        raise Refused(
            f"the lock of {lock.target} has pending parts: {'; '.join(lock.pending)}",
            hint=f"run `imagebuilder lock {lock.target}` with a network, and commit the lock",
        )
