"""Bringing a target's lock file up to date."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from imagebuilder.common.errors import Unavailable
from imagebuilder.lock.moves import Moves
from imagebuilder.model.env_values import names_in
from imagebuilder.model.freshness import Freshness, freshness, stale_lock, usable_lock
from imagebuilder.model.lock import Lock, write_lock
from imagebuilder.model.lock_changes import PinChange, pin_changes
from imagebuilder.model.project import Project
from imagebuilder.model.target import Target
from imagebuilder.store.roots import register_root
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import each


class Locked(NamedTuple):
    lock: Lock
    written: bool
    changes: list[PinChange]


def lock_target(
    workspace: Workspace, project: Project, name: str, moves: Moves | None = None, *, allow_pending: bool = False
) -> Locked:
    """A fresh lock with no `moves` is left as it is."""
    target, earlier = project.target(name), project.lock(name)
    is_fresh = not moves and _freshness(workspace, project, name, target, earlier).state == "fresh"
    if earlier and is_fresh and not _has_lost_entries(workspace, target, earlier):
        if workspace.store.has(str(earlier.base.id)):  # Or else `lock` would need the base, with nothing to do.
            _refuse_unknown_names(workspace, project, target, earlier)
        locked = Locked(earlier, False, [])
    else:
        from imagebuilder.lock.related_targets import with_pins_of_relatives
        from imagebuilder.lock.resolve import resolve

        known = with_pins_of_relatives(project, name, target.base, earlier) if earlier and earlier.pending else earlier
        lock = resolve(workspace, project, name, target, known, moves, allow_pending=allow_pending)
        locked = Locked(lock, write_lock(project.lock_path(name), lock), pin_changes(earlier, lock))
    register_root(workspace.store, locked.lock, project.lock_path(name))
    return locked


def _freshness(workspace: Workspace, project: Project, name: str, target: Target, lock: Lock | None) -> Freshness:
    """With what only a look-up of the base can tell."""
    state = freshness(project, name, target, lock)
    if lock is None or state.stale or lock.base.checksum or "@" not in lock.base.reference:
        return state
    from imagebuilder.lock.base_pin import swapped_base

    swapped = swapped_base(workspace, lock)
    return state._replace(stale=[swapped]) if swapped else state


def _refuse_unknown_names(workspace: Workspace, project: Project, target: Target, lock: Lock) -> None:
    """A lock that holds an order had its names checked when it was made."""
    if lock.env_order or not any(names_in(text) - {"GPU_ARCH"} for text in lock.env.values()):
        return
    from imagebuilder.image.base import LockedBase
    from imagebuilder.lock.unused_settings import refuse_unknown_names

    with contextlib.suppress(Unavailable):  # A build names its missing base among all else that it lacks.
        refuse_unknown_names(project, target, lock, LockedBase(workspace, lock.base, lock.platform))


def _has_lost_entries(workspace: Workspace, target: Target, lock: Lock) -> bool:
    """As far as the store can tell. It knows the base once a build has been refused for them."""
    if not (target.packages or target.remove) or not lock.base.id or not workspace.store.has(lock.base.id):
        return False
    from imagebuilder.image.config import parse_config
    from imagebuilder.image.contents.python import find_python
    from imagebuilder.image.image import indexed_view
    from imagebuilder.model.contradictions import lost_entries

    config = parse_config(workspace.store.read(lock.base.id, "the base's config"))
    view = indexed_view(workspace, config.diff_ids)
    python = view and find_python(view, config.env)
    if not python:
        return False
    return any(lost_entries(target, lock, {name: held.version for name, held in python.distributions.items()}))


def lock_for_building(workspace: Workspace, project: Project, name: str, target: Target, *, locked: bool) -> Lock:
    """Completes a lock that is missing, stale or pending, unless it must stay as it is."""
    lock = project.lock(name)
    state = _freshness(workspace, project, name, target, lock)
    if lock and state.state == "fresh":
        _refuse_unknown_names(workspace, project, target, lock)
        return lock
    if locked and state.stale:
        raise stale_lock(name, state.stale)
    if locked:
        return usable_lock(project, name, target)
    lock, _, changes = lock_target(workspace, project, name)
    for change in (change for change in changes if change.group in ("base", "component")):
        workspace.progress.say(f"locked {change}")
    workspace.progress.say(f"wrote locks/{name}.lock; commit this lock")
    return lock


def moved_tags(workspace: Workspace, project: Project, target: Target, lock: Lock) -> list[str]:
    from imagebuilder.fetch.upstream import Upstream
    from imagebuilder.lock.git.pins import moved_tag

    upstream = Upstream(workspace, project.root, target)
    pins = [
        (name, source.git)
        for name, pin in lock.components.items()
        for source in (pin, *(pin.build.inputs.values() if pin.build else ()))
        if source.git
    ]
    return list(filter(None, each(lambda item: moved_tag(upstream, *item), pins)))
