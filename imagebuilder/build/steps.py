"""The artefacts that a lock needs: which are in the store, and why the others are not."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from imagebuilder.build.options import BuildOptions
from imagebuilder.common.digests import digest_of_value
from imagebuilder.common.errors import BadInput, Unavailable, suggest
from imagebuilder.model.artefact_keys import key_parts, system_key
from imagebuilder.model.freshness import Freshness, freshness
from imagebuilder.model.lock import Lock, read_lock
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.manifest import SYSTEM
from imagebuilder.model.project import Project
from imagebuilder.store.artefacts import Artefact, stored_artefact, variant_key
from imagebuilder.store.records import Record
from imagebuilder.store.store import Store
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import each

_WORDS = {
    "gpu": "GPU architecture",
    "dockerfile": "Dockerfile",
    "args": "build arguments",
    "needs": "needed components",
    "packages": "build packages",
    "debs": "system packages",
}

_LAST_BUILT = Record("last-built", dict[str, str])


@dataclass
class BuildStep:
    name: str
    key: str
    fingerprints: dict[str, str]
    """Of each thing that goes into the key."""
    artefact: Artefact | None = None
    reason: str = "in the store"


def plan_steps(store: Store, lock: Lock, options: BuildOptions) -> list[BuildStep]:
    """In build order."""
    steps = [BuildStep(SYSTEM, system_key(lock), {"debs": system_key(lock)})] if lock.debs else []
    for name, parts in key_parts(lock, _working_trees(lock, options)).items():
        if lock.components[name].build:
            steps.append(
                BuildStep(name, digest_of_value(parts), {part: digest_of_value(v) for part, v in parts.items()})
            )
    for step in steps:
        step.artefact = reusable_artefact(store, step.key, options)
        if step.artefact is None:
            step.reason = "--no-cache" if options.no_cache else _why(store, lock, step)
    return steps


def take_shared(workspace: Workspace, steps: list[BuildStep], options: BuildOptions) -> None:
    """Fills in the artefacts that someone else has built."""
    shared = workspace.shared
    if shared and not options.no_cache:
        missing = [step for step in steps if step.artefact is None]
        taken = each(lambda step: shared.take_artefact(step.name, step.key, options.vouchers), missing)
        for step, artefact in zip(missing, taken, strict=True):
            step.artefact = artefact


class Intent(NamedTuple):
    name: str
    action: str
    reason: str


def preview(
    workspace: Workspace, project: Project, name: str, lock_file: Path | None, options: BuildOptions
) -> tuple[Freshness, list[Intent]]:
    """What a build would do with each part. Looks nothing up, so a lock that is not fresh leaves questions open."""
    target = project.target(name)
    lock = read_lock(lock_file) if lock_file else project.lock(name)
    state = Freshness([], lock.pending) if lock and lock_file else freshness(project, name, target, lock)
    steps = None
    if lock and state.state == "fresh":
        planned = plan_steps(workspace.store, lock, options)
        with contextlib.suppress(Unavailable):  # The base is not at hand, and is not fetched for a preview.
            drop_outdated(replace(workspace, offline=True), LockedTarget(lock, target), planned, options)
        steps = {step.name: step for step in planned}
    kinds = {n: c.kind for n, c in (lock.components if lock and steps is not None else target.components).items()}
    intents = []
    for part in dict.fromkeys([*(steps or ()), *kinds]):
        if kinds.get(part) == "base":
            intents.append(Intent(part, "keep", "the base has it"))
        elif kinds.get(part) == "wheel":
            intents.append(Intent(part, "install", "a published wheel"))
        elif steps is None:
            intents.append(Intent(part, "lock, then build", f"its key follows from the lock, which is {state.state}"))
        else:
            intents.append(Intent(part, "cached" if steps[part].artefact else "build", steps[part].reason))
    return state, intents


def reusable_artefact(store: Store, key: str, options: BuildOptions) -> Artefact | None:
    """The store's build of the key, if something vouches for it. It may have come from a shared store."""
    artefact = stored_artefact(store, key)
    return artefact if artefact and _may_reuse(store, artefact, options) else None


def reusable_for(store: Store, key: str, base_changes: str | None, options: BuildOptions) -> Artefact | None:
    """As `reusable_artefact`, among the builds of the key that saw these changes to the base."""
    for place in (key, variant_key(key, base_changes)):
        artefact = stored_artefact(store, place)
        if artefact and artefact.base_changes == base_changes and _may_reuse(store, artefact, options):
            return artefact
    return None


def _may_reuse(store: Store, artefact: Artefact, options: BuildOptions) -> bool:
    return (not options.no_cache or artefact.key in options.rebuilt) and options.vouchers.accept(store, artefact)


def needed_artefacts(lock: Lock, steps: list[BuildStep], name: str) -> dict[str, Artefact | None]:
    """For all that a component needs, directly or not. A wheel, a package of the base or a missing build has None."""
    artefacts = {step.name: step.artefact for step in steps}
    return {other: artefacts.get(other) for other in lock.all_needs(name)}


def drop_outdated(workspace: Workspace, locked: LockedTarget, steps: list[BuildStep], options: BuildOptions) -> None:
    """Takes out each artefact that was compiled against other files of the base than this image will hold."""
    from imagebuilder.build.compile.base_changes import ChangeFinder
    from imagebuilder.image.base import LockedBase

    lock = locked.lock
    finder = ChangeFinder(workspace.store, LockedBase(workspace, lock.base, lock.platform), locked)
    dropped: set[str] = set()
    for step in steps:
        if step.artefact is None or step.name == SYSTEM:
            continue
        needed = needed_artefacts(lock, steps, step.name)
        changes = finder.changes(step.name, needed).digest
        if step.artefact.base_changes != changes:
            step.artefact = reusable_for(workspace.store, step.key, changes, options)
        if step.artefact is None or not dropped.isdisjoint(needed):
            step.artefact, step.reason = None, "changed: what the image puts in place of the base's files"
            dropped.add(step.name)


def remember_step(store: Store, lock: Lock, step: BuildStep) -> None:
    _LAST_BUILT.remember(store, f"{lock.target} {step.name}", step.fingerprints)


def _why(store: Store, lock: Lock, step: BuildStep) -> str:
    if stored_artefact(store, step.key):
        return f"the store's copy is someone else's build, which {lock.target}.built does not list"
    last = _LAST_BUILT.recall(store, f"{lock.target} {step.name}")
    if last is None:
        return "not built before"
    changed = [
        _WORDS.get(part, part) for part in step.fingerprints | last if last.get(part) != step.fingerprints.get(part)
    ]
    return f"changed: {', '.join(changed)}" if changed else "no longer in the store"


def _working_trees(lock: Lock, options: BuildOptions) -> dict[str, str]:
    if not options.sources:
        return {}
    from imagebuilder.build.compile.working_tree import WorkingTree

    buildable = [name for name, pin in lock.components.items() if pin.build]
    for name in options.sources.keys() - set(buildable):
        raise BadInput(f"--source: {lock.target} builds no component {name!r}", hint=suggest(name, buildable))
    return {name: WorkingTree(folder).digest() for name, folder in options.sources.items()}
