"""Which pins a run of `lock` may move."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from imagebuilder.common.errors import BadInput, suggest
from imagebuilder.common.text import canonical
from imagebuilder.model.lock import Lock, SourcePin
from imagebuilder.model.project import Project
from imagebuilder.model.target import Component, Source, Target

BASE = "base"
SYSTEM = "system"


@dataclass(frozen=True)
class Moves:
    names: frozenset[str] = frozenset()
    """Components, Python packages, `base` and `system`."""
    everything: bool = False
    """But for the components that the target holds."""
    commits: Mapping[str, str] = field(default_factory=dict)
    """Git components to put at these very commits, as bisect does."""
    followed_only: bool = False
    """Of the named components' sources and inputs, only those that are meant to move, as nightly does."""

    def __bool__(self) -> bool:
        return bool(self.names or self.everything or self.commits)

    def includes(self, name: str, target: Target) -> bool:
        held = name in target.components and target.components[name].hold
        return name in self.names or (self.everything and not held)


def is_followed(source: Source, pin: SourcePin | None) -> bool:
    """A branch, a tag pattern or a range of versions."""
    if source.commit or source.sha256:
        return False
    if isinstance(source, Component) and (requirement := source.wheel or source.sdist):
        return is_range(requirement)
    has_pattern = isinstance(source, Component) and source.follow is not None
    return bool(source.git) and (has_pattern or bool(pin and pin.git and pin.git.ref_kind == "branch"))


def is_range(requirement: str) -> bool:
    from packaging.requirements import Requirement

    return not any(s.operator in ("==", "===") and "*" not in s.version for s in Requirement(requirement).specifier)


def movable_names(target: Target, lock: Lock | None) -> set[str]:
    names = {BASE, SYSTEM, *target.components}
    if lock:
        names |= {package.name for package in lock.packages}
        names |= {package.name for pin in lock.components.values() if pin.build for package in pin.build.packages}
    return names


def asked_moves(
    project: Project, targets: Sequence[str], typed: Iterable[str], *, everything: bool = False
) -> dict[str, Moves]:
    """For each target. A name that none of them pins is refused, or a slip would pass for "up to date"."""
    names = frozenset(map(canonical, typed))
    movable = {n: movable_names(project.target(n), project.lock(n)) if names else set() for n in targets}
    known = set().union(*movable.values())
    for name in sorted(names - known):
        is_target = name in project.target_names()
        hint = f"targets go first: `imagebuilder lock {name} --update`" if is_target else suggest(name, known)[:400]
        raise BadInput(f"--update: nothing called {name!r} is pinned in {', '.join(targets)}", hint=hint)
    return {name: Moves(names & movable[name], everything=everything) for name in targets}
