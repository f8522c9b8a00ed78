"""Which pins a night may move, and which commits a move brought."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator

from packaging.requirements import Requirement

from imagebuilder.common.errors import Unavailable
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.lock.moves import BASE, Moves, is_followed, is_range
from imagebuilder.model.lock import ComponentPin, Lock
from imagebuilder.model.target import Component, Target
from imagebuilder.nightly.outcome import CommitRange, CommitSummary

_COMMITS_LISTED = 20


def followed(target: Target, lock: Lock | None, held: Collection[str]) -> Moves:
    """Return the pins that follow upstream, without those that are held."""
    ranges = {Requirement(text).name for text in target.packages if is_range(text)}
    names = ranges - target.components.keys()
    if target.nightly.follow_base:
        names.add(BASE)
    for name, component in target.components.items():
        if not component.hold and _follows_upstream(component, _pin_of(lock, name)):
            names.add(name)
    return Moves(frozenset(names - set(held)), followed_only=True)


def commit_ranges(upstream: Upstream, before: Lock, after: Lock) -> Iterator[CommitRange]:
    """Yield the commits between the two locks, for each component whose commit moved."""
    for name in after.components:
        moved = moved_commits(before, after, name)
        if moved is None:
            continue
        # If the history is out of reach, the two ends are still worth reporting.
        with contextlib.suppress(Unavailable):
            _add_history(upstream, moved)
        yield moved


def moved_commits(before: Lock, after: Lock, name: str) -> CommitRange | None:
    """Return the component's two commits, if both locks take it from git and they differ."""
    if name not in before.components or name not in after.components:
        return None
    old = before.components[name].git
    new = after.components[name].git
    if not (old and old.commit and new and new.commit) or old.commit == new.commit:
        return None
    return CommitRange(component=name, url=new.url, before=old.commit, after=new.commit)


def _pin_of(lock: Lock | None, name: str) -> ComponentPin | None:
    if lock is None:
        return None
    return lock.components.get(name)


def _follows_upstream(component: Component, pin: ComponentPin | None) -> bool:
    """Return whether the component's own source does, or that of one of its inputs."""
    if is_followed(component, pin):
        return True
    input_pins = {}
    if pin and pin.build:
        input_pins = pin.build.inputs
    return any(is_followed(source, input_pins.get(name)) for name, source in component.inputs.items())


def _add_history(upstream: Upstream, moved: CommitRange) -> None:
    with upstream.history(moved.component, moved.url, [moved.before, moved.after]) as history:
        moved.rewritten = history.merge_base(moved.before, moved.after) != moved.before
        commits = history.commits(moved.before, moved.after)
    moved.count = len(commits)
    moved.newest = [CommitSummary(*commit) for commit in reversed(commits[-_COMMITS_LISTED:])]
