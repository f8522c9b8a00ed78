"""Bringing a target's lock file up to date."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, NamedTuple

from imagebuilder.common.errors import Unavailable
from imagebuilder.lock.moves import Moves
from imagebuilder.lock.sides import ancestor_of_lock, sides_of_lock
from imagebuilder.model.env_values import names_in
from imagebuilder.model.freshness import Freshness, freshness, stale_lock, usable_lock
from imagebuilder.model.lock import Lock
from imagebuilder.model.lock_changes import PinChange, pin_changes
from imagebuilder.model.lock_file import was_edited, write_lock
from imagebuilder.model.project import Project
from imagebuilder.model.target import Target
from imagebuilder.store.roots import register_root
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import each

if TYPE_CHECKING:
    from imagebuilder.fetch.upstream import Upstream


class Locked(NamedTuple):
    """The outcome of `lock_target`: the lock, whether it differs from what its file held, and that earlier lock."""

    lock: Lock
    changed: bool
    earlier: Lock | None
    """In a merge, our side."""

    @property
    def changes(self) -> list[PinChange]:
        """The pins that moved."""
        return pin_changes(self.earlier, self.lock)


def lock_target(
    workspace: Workspace,
    project: Project,
    name: str,
    moves: Moves | None = None,
    *,
    allow_pending: bool = False,
    dry_run: bool = False,
) -> Locked:
    """Bring a target's lock file up to date. A fresh lock with no `moves` is left as it is."""
    target = project.target(name)
    moves = moves or Moves()
    sides = sides_of_lock(project, name)
    if len(sides) == 1 and not moves and _needs_nothing(workspace, project, name, target, sides[0]):
        lock = sides[0]
        changed = False
    else:
        # Late imports, here and below: a fresh lock needs none of the resolvers.
        from imagebuilder.lock.resolve import resolve

        edited = len(sides) == 1 and was_edited(project.lock_path(name), sides[0])
        start = _starting_point(project, name, target, sides, moves, edited=edited)
        lock = resolve(workspace, project, name, target, start, moves, allow_pending=allow_pending)
        changed = edited or sides != [lock]
    locked = Locked(lock, changed, earlier=next(iter(sides), None))
    if dry_run:
        return locked
    if locked.changed:
        write_lock(project.lock_path(name), lock)
    register_root(workspace.store, lock, project.lock_path(name))
    return locked


def _needs_nothing(workspace: Workspace, project: Project, name: str, target: Target, lock: Lock) -> bool:
    is_fresh = _freshness(workspace, project, name, target, lock).state == "fresh"
    if not is_fresh or _has_lost_entries(workspace, target, lock):
        return False
    # Only if the store has the base, or `lock` would need to fetch it with nothing to do.
    if workspace.store.has(str(lock.base.id)):
        _refuse_unknown_names(workspace, project, target, lock)
    return True


def _starting_point(
    project: Project, name: str, target: Target, sides: list[Lock], moves: Moves, *, edited: bool
) -> Lock | None:
    """Return the pins that are to stay where they can."""
    from imagebuilder.lock.merging import joined, with_packages_in_doubt
    from imagebuilder.lock.related_targets import with_pins_of_relatives

    if not sides:
        return None
    if len(sides) == 2:
        return joined(target, sides[0], sides[1], ancestor_of_lock(project, name), moves)
    if edited:
        return with_packages_in_doubt(sides[0])
    if sides[0].pending:
        return with_pins_of_relatives(project, name, target.base, sides[0])
    return sides[0]


def _freshness(
    workspace: Workspace,
    project: Project,
    name: str,
    target: Target,
    lock: Lock | None,
) -> Freshness:
    """Return the lock's freshness, with what only a look-up of the base can tell."""
    state = freshness(project, name, target, lock)
    if lock is None or state.stale or lock.base.checksum or "@" not in lock.base.reference:
        return state
    from imagebuilder.lock.base_pin import swapped_base

    swapped = swapped_base(workspace, lock)
    if swapped:
        return state._replace(stale=[swapped])
    return state


def _refuse_unknown_names(
    workspace: Workspace,
    project: Project,
    target: Target,
    lock: Lock,
) -> None:
    """Refuse a fresh lock whose `[env]` uses a variable that nothing sets."""
    if lock.env_order:
        return  # A lock that holds an order had its names checked when it was made.
    uses_variables = any(names_in(text) - {"GPU_ARCH"} for text in lock.env.values())
    if not uses_variables:
        return
    from imagebuilder.image.base import LockedBase
    from imagebuilder.lock.unused_settings import refuse_unknown_names

    # A build names its missing base among all else that it lacks.
    with contextlib.suppress(Unavailable):
        refuse_unknown_names(project, target, lock, LockedBase(workspace, lock.base, lock.platform))


def _has_lost_entries(workspace: Workspace, target: Target, lock: Lock) -> bool:
    """Return whether the lock lacks a package or a removal that the target asks for.

    That depends on what the base has, so this is only as far as the store can tell. The store knows
    the base once a build has been refused for such a gap.
    """
    if not (target.packages or target.remove):
        return False
    if not lock.base.id or not workspace.store.has(lock.base.id):
        return False
    from imagebuilder.image.config import parse_config
    from imagebuilder.image.contents.python import find_python
    from imagebuilder.image.image import indexed_view
    from imagebuilder.model.contradictions import lost_entries

    config = parse_config(workspace.store.read(lock.base.id, "the base's config"))
    view = indexed_view(workspace, config.diff_ids)
    if view is None:
        return False
    python = find_python(view, config.env)
    if python is None:
        return False
    base_versions = {name: found.version for name, found in python.distributions.items()}
    return any(lost_entries(target, lock, base_versions))


def lock_for_building(
    workspace: Workspace,
    project: Project,
    name: str,
    target: Target,
    *,
    locked: bool,
) -> Lock:
    """Return a fresh lock.

    One that is missing, stale or pending is completed, or with `locked` refused.
    """
    lock = project.lock(name)
    state = _freshness(workspace, project, name, target, lock)
    if lock and state.state == "fresh":
        _refuse_unknown_names(workspace, project, target, lock)
        return lock
    if locked and state.stale:
        raise stale_lock(name, state.stale)
    if locked:
        return usable_lock(project, name, target)
    completed = lock_target(workspace, project, name)
    for change in completed.changes:
        if change.group in ("base", "component"):
            workspace.progress.say(f"locked {change}")
    workspace.progress.say(f"wrote locks/{name}.lock; commit this lock")
    return completed.lock


def moved_tags(upstream: Upstream, lock: Lock) -> list[str]:
    """Return a report for each pinned tag that no longer names its pinned commit."""
    from imagebuilder.lock.git.pins import moved_tag

    git_pins = []
    for name, pin in lock.components.items():
        git_pins += [(name, source.git) for source in pin.stated_sources() if source.git]
    reports = each(lambda item: moved_tag(upstream, *item), git_pins)
    return [report for report in reports if report]
