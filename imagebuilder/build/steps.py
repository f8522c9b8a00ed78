"""The artefacts that a lock needs: which are in the store, and why the others are not."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from imagebuilder.build.options import BuildOptions
from imagebuilder.model.digests import digest_of_value
from imagebuilder.model.errors import BadInput, suggest
from imagebuilder.model.freshness import Freshness, freshness
from imagebuilder.model.keys import key_parts, system_key
from imagebuilder.model.lock import Lock, read_lock
from imagebuilder.model.manifest import SYSTEM
from imagebuilder.model.project import Project
from imagebuilder.store.artefacts import Artefact, stored_artefact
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


@dataclass
class Step:
    name: str
    key: str
    fingerprints: dict[str, str]
    """Of each thing that goes into the key."""
    artefact: Artefact | None = None
    reason: str = "in the store"


def plan_steps(store: Store, lock: Lock, options: BuildOptions) -> list[Step]:
    """In build order."""
    steps = [Step(SYSTEM, system_key(lock), {"debs": system_key(lock)})] if lock.debs else []
    for name, parts in key_parts(lock, _working_trees(lock, options)).items():
        if lock.components[name].build:
            steps.append(Step(name, digest_of_value(parts), {part: digest_of_value(v) for part, v in parts.items()}))
    for step in steps:
        step.artefact = reusable_artefact(store, step.key, options)
        if step.artefact is None:
            step.reason = "--no-cache" if options.no_cache else _why(store, lock, step)
    return steps


def take_shared(workspace: Workspace, steps: list[Step], options: BuildOptions) -> None:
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
    store: Store, project: Project, name: str, lock_file: Path | None, options: BuildOptions
) -> tuple[Freshness, list[Intent]]:
    """What a build would do with each part. Looks nothing up, so a lock that is not fresh leaves questions open."""
    target = project.target(name)
    lock = read_lock(lock_file) if lock_file else project.lock(name)
    state = Freshness([], lock.pending) if lock and lock_file else freshness(project, name, target, lock)
    steps = {step.name: step for step in plan_steps(store, lock, options)} if lock and state.state == "fresh" else None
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
    if options.no_cache and key not in options.rebuilt:
        return None
    artefact = stored_artefact(store, key)
    return artefact if artefact and options.vouchers.accept(store, artefact) else None


def remember_step(store: Store, lock: Lock, step: Step) -> None:
    store.remember("last-built", f"{lock.target} {step.name}", step.fingerprints)


def _why(store: Store, lock: Lock, step: Step) -> str:
    if stored_artefact(store, step.key):
        return f"the store's copy is someone else's build, which {lock.target}.built does not list"
    last = store.recall("last-built", f"{lock.target} {step.name}", dict[str, str])
    if last is None:
        return "not built before"
    changed = [
        _WORDS.get(part, part) for part in step.fingerprints | last if last.get(part) != step.fingerprints.get(part)
    ]
    return f"changed: {', '.join(changed)}" if changed else "no longer in the store"


def _working_trees(lock: Lock, options: BuildOptions) -> dict[str, str]:
    if not options.sources:
        return {}
    from imagebuilder.build.working_tree import WorkingTree

    buildable = [name for name, pin in lock.components.items() if pin.build]
    for name in options.sources.keys() - set(buildable):
        raise BadInput(f"--source: {lock.target} builds no component {name!r}", hint=suggest(name, buildable))
    return {name: WorkingTree(folder).digest() for name, folder in options.sources.items()}
