"""Locks between a good one and a bad one. They are put together from the two, so no other pin can move."""

from __future__ import annotations

import copy
from collections.abc import Collection

import msgspec

from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image.base import LockedBase
from imagebuilder.lock.moves import BASE, SYSTEM, Moves
from imagebuilder.lock.source_pins import SourcePinner
from imagebuilder.model.lock import ComponentPin, Lock
from imagebuilder.model.manifest import DEPENDENCIES
from imagebuilder.model.project import Project
from imagebuilder.model.target import Target

SETTINGS = "the target's settings"
_SETTINGS_FIELDS = (
    "hardware",
    "prebuilt",
    "bytecode",
    "env",
    "env_order",
    "unset_env",
    "remove_paths",
    "unchecked_requirements",
)


def changes(good: Lock, bad: Lock) -> list[str]:
    """What can be switched on its own, each before whatever may depend on it."""
    new_base = good.base != bad.base
    differs = {
        SETTINGS: any(getattr(good, name) != getattr(bad, name) for name in _SETTINGS_FIELDS)
        or (not new_base and _removed_outright(good) != _removed_outright(bad)),
        BASE: new_base,
        SYSTEM: good.debs != bad.debs and not new_base,
        DEPENDENCIES: good.packages != bad.packages and not new_base,
    }
    for name in dict.fromkeys([*bad.build_order(), *good.components]):
        one, other = good.components.get(name), bad.components.get(name)
        differs[name] = _own_part(one) != _own_part(other) if new_base else one != other
    return [name for name, changed in differs.items() if changed]


def separable(good: Lock, bad: Lock) -> bool:
    """Wheels for one Python or platform say nothing on another."""

    def interpreter(lock: Lock) -> tuple[object, ...]:
        return lock.platform, lock.base.python and lock.base.python.version.split(".")[:2]

    return interpreter(good) == interpreter(bad)


def hybrid(good: Lock, bad: Lock, taken: Collection[str]) -> Lock:
    """`good`, with the changes in `taken` as `bad` has them."""
    every = changes(good, bad)
    if set(taken) in (set(), set(every)):
        return copy.deepcopy(bad if taken else good)

    def side(change: str) -> Lock:
        # What was resolved against a base goes with that base.
        return bad if (change if change in every else BASE) in taken else good

    lock = copy.deepcopy(side(BASE))
    for field in _SETTINGS_FIELDS:
        setattr(lock, field, getattr(side(SETTINGS), field))
    lock.apt, lock.debs = side(SYSTEM).apt, side(SYSTEM).debs
    lock.components = {}
    for name in sorted(good.components | bad.components):
        if pin := copy.deepcopy(side(name).components.get(name)):
            on_this_base = side(BASE).components.get(name)
            if BASE in every and pin.build and on_this_base and on_this_base.build:
                pin.build.packages, pin.build.debs = on_this_base.build.packages, on_this_base.build.debs
            lock.components[name] = pin
    for name in [need for pin in lock.components.values() if pin.build for need in pin.build.needs]:
        either = bad if name in bad.components else good
        lock.components = {n: either.components[n] for n in (*either.all_needs(name), name)} | lock.components
    # A component from the other side brings along the dependencies that only it has.
    other = good if side(DEPENDENCIES) is bad else bad
    mixed = BASE not in every and any(side(name) is other for name in every if name in lock.components)
    provided = {pin.distribution for pin in lock.installed().values() if pin.kind != "base"}
    packages = {pin.name: pin for pin in (*(other.packages if mixed else ()), *side(DEPENDENCIES).packages)}
    lock.packages = [packages[name] for name in sorted(packages.keys() - provided)]
    replaced = {*good.remove, *bad.remove} & {*provided, *packages}
    lock.remove = sorted(replaced | _removed_outright(side(BASE if BASE in every else SETTINGS)))
    return lock


def at_commit(upstream: Upstream, project: Project, target: Target, lock: Lock, name: str, commit: str) -> Lock:
    """With one component at another commit, and that commit's own submodules, version and crates."""
    pin = lock.components[name]
    pinner = SourcePinner(upstream, project, target, Moves(commits={name: commit}))
    draft = pinner.draft(name, pin)
    assert pin.git and pin.build and draft.git and draft.build
    draft.git.url, draft.patches, draft.build.inputs = pin.git.url, pin.patches, draft.build.inputs | pin.build.inputs
    pinner.look_up(name, draft, pin)
    pinner.look_up_rust(name, draft, pin, lock.platform, LockedBase(upstream.workspace, lock.base, lock.platform))
    build = msgspec.structs.replace(
        pin.build, crates=draft.build.crates, git_crates=draft.build.git_crates, rust=draft.build.rust
    )
    moved = msgspec.structs.replace(pin, git=draft.git, version=draft.version, build=build)
    return msgspec.structs.replace(lock, components=lock.components | {name: moved})


def _removed_outright(lock: Lock) -> set[str]:
    return (
        set(lock.remove) - {pin.name for pin in lock.packages} - {pin.distribution for pin in lock.installed().values()}
    )


def _own_part(pin: ComponentPin | None) -> ComponentPin | None:
    """Without what follows from the base."""
    if pin is None or pin.kind == "base":
        return None
    return msgspec.structs.replace(pin, build=pin.build and msgspec.structs.replace(pin.build, packages=[], debs=[]))
