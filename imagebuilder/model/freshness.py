"""Whether a lock still belongs to its target. Works offline."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, NamedTuple

from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import BadInput, Refused
from imagebuilder.model.contradictions import contradictions
from imagebuilder.model.lock import Lock, read_lock
from imagebuilder.model.project import Project
from imagebuilder.model.target import Target, source_checksum, target_checksum


class Freshness(NamedTuple):
    stale: list[str]
    pending: list[str]

    @property
    def state(self) -> Literal["stale", "pending", "fresh"]:
        return "stale" if self.stale else "pending" if self.pending else "fresh"


def freshness(project: Project, name: str, target: Target, lock: Lock | None) -> Freshness:
    if lock is None:
        return Freshness([f"there is no locks/{name}.lock"], [])
    stale = []
    if lock.target != name:
        stale.append(f"the lock is of the target {lock.target}")
    if lock.target_checksum != target_checksum(target):
        stale.append(f"locks/{name}.toml has changed since it was locked{_what_changed(target, lock)}")
    else:
        stale += contradictions(target, lock)
    for component_name, pin in lock.components.items():
        component = target.components.get(component_name)
        if component is None:
            continue
        try:
            if pin.build:
                path = project.dockerfile_of(component_name, component)
                locked = pin.build.dockerfile.sha256
                if digest_of(project.read_dockerfile(path, locked)) != locked:
                    stale.append(f"{path}, which builds {component_name}, has changed since it was locked")
            for patch in pin.patches:
                if patch.path in component.patches and digest_of(project.read_patch(patch.path)) != patch.sha256:
                    stale.append(f"{patch.path}, a patch of {component_name}, has changed since it was locked")
        except BadInput as error:
            stale.append(f"{component_name}: {error.message}")
    return Freshness(stale, lock.pending)


def _what_changed(target: Target, lock: Lock) -> str:
    changed = sorted(
        name
        for name in target.components.keys() | lock.components.keys()
        if name not in target.components
        or name not in lock.components
        or lock.components[name].source_checksum != source_checksum(target.components[name])
    )
    changed += ["base"] if target.base != lock.base.reference else []
    changed += ["env"] if target.env != lock.env else []
    return f" ({', '.join(changed)})" if changed else ""


def usable_lock(project: Project, name: str, target: Target, lock_file: Path | None = None) -> Lock:
    """The target's lock, refused if stale or pending. A file named outright is meant as it is, old or not."""
    lock = read_lock(lock_file) if lock_file else project.lock(name)
    if lock_file and lock and lock.target != name:
        raise BadInput(f"{lock_file} is a lock of {lock.target}, not of {name}")
    stale = [] if lock_file else freshness(project, name, target, lock).stale
    if stale or lock is None:
        raise stale_lock(name, stale)
    require_complete(lock)
    return lock


def stale_lock(name: str, reasons: list[str]) -> Refused:
    return Refused(f"the lock of {name} is stale: {'; '.join(reasons)}", hint=f"run `imagebuilder lock {name}`")


def require_complete(lock: Lock) -> None:
    if lock.pending:
        raise Refused(
            f"the lock of {lock.target} has pending parts: {'; '.join(lock.pending)}",
            hint=f"run `imagebuilder lock {lock.target}` with a network, and commit the lock",
        )
