"""The artefacts that a lock needs: which are in the store, and why the others are not."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from imagebuilder.build.options import BuildOptions
from imagebuilder.common.digests import digest_of_value
from imagebuilder.common.errors import BadInput, Unavailable, suggest
from imagebuilder.model.artefact_keys import compile_keys, key_parts, system_key
from imagebuilder.model.compile_stage import stage_name
from imagebuilder.model.freshness import Freshness, freshness
from imagebuilder.model.lock import Lock
from imagebuilder.model.lock_file import read_lock
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.manifest import SYSTEM
from imagebuilder.model.project import Project
from imagebuilder.store.artefacts import Artefact, stored_artefact, variant_key
from imagebuilder.store.records import Record
from imagebuilder.store.store import Store
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import each

# How to call the parts of a key whose own names would not do in a message.
_WORDS = {
    "gpu": "GPU architecture",
    "dockerfile": "Dockerfile",
    "args": "build arguments",
    "needs": "needed components",
    "packages": "build packages",
    "debs": "system packages",
}
# The action and the reason that a preview gives, for each kind of component that has no step.
_NOT_COMPILED = {
    "base": ("keep", "the base has it"),
    "wheel": ("install", "a published wheel"),
}
_BASE_CHANGED = "changed: what the image puts in place of the base's files"
# The fingerprints of each step's last build for a target, to say what has changed since.
_LAST_BUILT = Record("last-built", dict[str, str])


@dataclass
class BuildStep:
    """One artefact that the image needs: a source component's, or that of the system packages."""

    name: str
    key: str
    key_parts: dict[str, object]
    """Each thing that goes into the key."""
    compile_key: str | None = None
    """The key of its stage `compile`, as the lock has it. A working tree's is known only once it is laid out."""
    artefact: Artefact | None = None
    """None while it has still to be built."""
    reason: str = "in the store"

    @property
    def fingerprints(self) -> dict[str, str]:
        """The digest of each part of the key."""
        return {part: digest_of_value(value) for part, value in self.key_parts.items()}


class Intent(NamedTuple):
    """One line of `build --dry-run`."""

    name: str
    action: str
    reason: str


def plan_steps(store: Store, lock: Lock, options: BuildOptions) -> list[BuildStep]:
    """Return the lock's steps in build order, with the artefacts that the store has for them."""
    steps = []
    if lock.debs:
        key = system_key(lock)
        steps.append(BuildStep(SYSTEM, key, {"debs": key}))
    stage_keys = {}
    if not options.sources:
        stage_keys = compile_keys(lock)
    for name, parts in key_parts(lock, _working_tree_digests(lock, options)).items():
        if lock.components[name].build:
            steps.append(BuildStep(name, digest_of_value(parts), parts, stage_keys.get(name)))
    for step in steps:
        artefact = stored_artefact(store, step.key)
        if artefact and _may_reuse(store, artefact, options):
            step.artefact = artefact
        else:
            step.reason = _why_missing(store, lock, step, options)
    return steps


def take_shared(workspace: Workspace, steps: list[BuildStep], options: BuildOptions) -> None:
    """Fill in the missing artefacts that the shared store has."""
    shared = workspace.shared
    if not shared or options.no_cache:
        return
    missing = [step for step in steps if step.artefact is None]
    taken = each(lambda step: shared.take_artefact(step.name, step.key, options.vouchers), missing)
    for step, artefact in zip(missing, taken, strict=True):
        step.artefact = artefact


def drop_outdated(workspace: Workspace, locked: LockedTarget, steps: list[BuildStep], options: BuildOptions) -> None:
    """Take out each artefact that was compiled against other files of the base than this image will hold."""
    # Late, as a build with nothing to do does not get here.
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
            step.artefact = reusable_artefact(workspace.store, step.key, changes, options)
        if step.artefact is None or not dropped.isdisjoint(needed):
            step.artefact = None
            step.reason = _BASE_CHANGED
            dropped.add(step.name)


def needed_artefacts(lock: Lock, steps: list[BuildStep], name: str) -> dict[str, Artefact | None]:
    """Return the artefact of each component that this one needs, directly or not.

    A published wheel, a package of the base and a build that is still missing have None.
    """
    artefacts = {step.name: step.artefact for step in steps}
    return {other: artefacts.get(other) for other in lock.all_needs(name)}


def reusable_artefact(store: Store, key: str, base_changes: str | None, options: BuildOptions) -> Artefact | None:
    """Return the store's build of the key that saw these changes to the base, if it may be used."""
    for place in (key, variant_key(key, base_changes)):
        artefact = stored_artefact(store, place)
        if artefact and artefact.base_changes == base_changes and _may_reuse(store, artefact, options):
            return artefact
    return None


def remember_step(store: Store, lock: Lock, step: BuildStep) -> None:
    """Keep what went into the step's key, so that a later preview can say what has changed."""
    _LAST_BUILT.remember(store, f"{lock.target} {step.name}", step.fingerprints)


def require_buildable(lock: Lock, name: str, option: str) -> None:
    """Refuse an option that names anything but a source component."""
    buildable = [other for other, pin in lock.components.items() if pin.build]
    if name not in buildable:
        raise BadInput(f"{option}: {lock.target} builds no component {name!r}", hint=suggest(name, buildable))


def preview(
    workspace: Workspace, project: Project, name: str, lock_file: Path | None, options: BuildOptions
) -> tuple[Freshness, list[Intent]]:
    """Return what a build would do with each part.

    Nothing is looked up, so a lock that is not fresh leaves open what would be compiled.
    """
    target = project.target(name)
    lock: Lock | None
    if lock_file:
        lock = read_lock(lock_file)
        state = Freshness([], lock.pending)
    else:
        lock = project.lock(name)
        state = freshness(project, name, target, lock)
    if lock and state.state == "fresh":
        return state, _locked_intents(workspace, LockedTarget(lock, target), options)

    reason = f"its key follows from the lock, which is {state.state}"
    intents = []
    for part, component in target.components.items():
        if component.kind in _NOT_COMPILED:
            intents.append(Intent(part, *_NOT_COMPILED[component.kind]))
        else:
            intents.append(Intent(part, "lock, then build", reason))
    return state, intents


def _locked_intents(workspace: Workspace, locked: LockedTarget, options: BuildOptions) -> list[Intent]:
    steps = plan_steps(workspace.store, locked.lock, options)
    with contextlib.suppress(Unavailable):  # The base is not at hand, and is not fetched for a preview.
        drop_outdated(replace(workspace, offline=True), locked, steps, options)
    intents = []
    for step in steps:
        if step.compile_key and not step.artefact:
            intents.append(_compile_intent(workspace.store, step, step.compile_key, options))
        action = "cached" if step.artefact else "build"
        intents.append(Intent(step.name, action, step.reason))
    for name, pin in locked.lock.components.items():
        if pin.kind in _NOT_COMPILED:
            intents.append(Intent(name, *_NOT_COMPILED[pin.kind]))
    return intents


def _compile_intent(store: Store, step: BuildStep, key: str, options: BuildOptions) -> Intent:
    name = stage_name(step.name)
    stored = stored_artefact(store, key)
    if stored and _may_reuse(store, stored, options) and step.reason != _BASE_CHANGED:
        return Intent(name, "cached", "nothing that it reads has changed")
    return Intent(name, "build", step.reason)


def _may_reuse(store: Store, artefact: Artefact, options: BuildOptions) -> bool:
    if options.no_cache and artefact.key not in options.rebuilt:
        return False
    # It may have come from a shared store, and then something must vouch for it.
    return options.vouchers.accept(store, artefact)


def _why_missing(store: Store, lock: Lock, step: BuildStep, options: BuildOptions) -> str:
    if options.no_cache:
        return "--no-cache"
    if stored_artefact(store, step.key):
        return f"the store's copy is someone else's build, which {lock.target}.built does not list"
    last = _LAST_BUILT.recall(store, f"{lock.target} {step.name}")
    if last is None:
        return "not built before"
    now = step.fingerprints
    changed = [_WORDS.get(part, part) for part in now | last if last.get(part) != now.get(part)]
    if changed:
        return f"changed: {', '.join(changed)}"
    return "no longer in the store"


def _working_tree_digests(lock: Lock, options: BuildOptions) -> dict[str, str]:
    if not options.sources:
        return {}
    from imagebuilder.build.compile.working_tree import WorkingTree

    for name in options.sources:
        require_buildable(lock, name, "--source")
    return {name: WorkingTree(folder).digest() for name, folder in options.sources.items()}
