"""Which pins a run of `lock` may move."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from imagebuilder.common.errors import BadInput, suggest
from imagebuilder.common.text import canonical
from imagebuilder.lock.sides import sides_of_lock
from imagebuilder.model.lock import SourcePin
from imagebuilder.model.project import Project
from imagebuilder.model.target import Component, Source, Target

BASE = "base"
SYSTEM = "system"


@dataclass(frozen=True)
class Moves:
    """The pins that are to be looked up afresh. With none, this is false."""

    names: frozenset[str] = frozenset()
    """Components, Python packages, `base` and `system`."""
    everything: bool = False
    """Every pin, except the components that the target marks with `hold`."""
    commits: Mapping[str, str] = field(default_factory=dict)
    """Git components to put at these very commits, as bisect does."""
    followed_only: bool = False
    """Of the named components' sources and inputs, only those that are meant to move, as nightly does."""

    def __bool__(self) -> bool:
        return bool(self.names or self.everything or self.commits)

    def includes(self, name: str, target: Target) -> bool:
        """Return whether the pin of this name may move."""
        held = name in target.components and target.components[name].hold
        return name in self.names or (self.everything and not held)


def is_followed(source: Source, pin: SourcePin | None) -> bool:
    """Return whether a source is meant to move: a branch, a tag pattern or a range of versions."""
    if source.commit or source.sha256:
        return False
    if isinstance(source, Component):
        requirement = source.wheel or source.sdist
        if requirement:
            return is_range(requirement)
    if not source.git:
        return False
    has_tag_pattern = isinstance(source, Component) and source.follow is not None
    is_branch = pin is not None and pin.git is not None and pin.git.ref_kind == "branch"
    return has_tag_pattern or is_branch


def is_range(requirement: str) -> bool:
    """Return whether a requirement allows more than one version."""
    return exact_version(requirement) is None


def exact_version(requirement: str) -> str | None:
    """Return the one version that a requirement allows, if it names one."""
    from packaging.requirements import Requirement

    for specifier in Requirement(requirement).specifier:
        if specifier.operator in ("==", "===") and "*" not in specifier.version:
            return specifier.version
    return None


def movable_names(project: Project, name: str) -> set[str]:
    """Return the names that `lock --update` takes for this target."""
    names = {BASE, SYSTEM, *project.target(name).components}
    for lock in sides_of_lock(project, name):
        names.update(package.name for package in lock.packages)
        for pin in lock.components.values():
            if pin.build:
                names.update(package.name for package in pin.build.packages)
    return names


def asked_moves(
    project: Project, targets: Sequence[str], typed: Iterable[str], *, everything: bool = False
) -> dict[str, Moves]:
    """Return each target's moves for the names given to --update.

    A name that none of the targets pins is refused, or a typo would pass for "up to date".
    """
    names = frozenset(map(canonical, typed))
    if not names:
        return {target: Moves(everything=everything) for target in targets}
    movable = {target: movable_names(project, target) for target in targets}
    known = set().union(*movable.values())
    unknown = names - known
    if unknown:
        name = min(unknown)
        if name in project.target_names():
            hint = f"targets go first: `imagebuilder lock {name} --update`"
        else:
            hint = suggest(name, known)[:400]
        raise BadInput(
            f"--update: nothing called {name!r} is pinned in {', '.join(targets)}",
            hint=hint,
        )
    return {target: Moves(names & movable[target], everything=everything) for target in targets}
