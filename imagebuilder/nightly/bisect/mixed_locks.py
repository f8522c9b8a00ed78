"""Makes locks between a good one and a bad one. They are put together from the two, so no other pin can move.

A change is a component, the base, the system packages, the Python packages, or the target's settings.
"""

from __future__ import annotations

import copy
from collections.abc import Collection

import msgspec

from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image.base import LockedBase
from imagebuilder.lock.moves import BASE, SYSTEM, Moves
from imagebuilder.lock.source_pins import SourcePinner
from imagebuilder.model.lock import ComponentPin, Lock, PackagePin
from imagebuilder.model.manifest import DEPENDENCIES
from imagebuilder.model.project import Project
from imagebuilder.model.target import Target

SETTINGS = "the target's settings"
_SETTINGS_FIELDS = (
    "hardware",
    "described_arch",
    "prebuilt",
    "bytecode",
    "env",
    "env_order",
    "unset_env",
    "remove_paths",
    "unchecked_requirements",
)


def changes(good: Lock, bad: Lock) -> list[str]:
    """Return the changes that can be tried one by one, each before whatever may depend on it."""
    # What was resolved against a base goes with that base, and is no change of its own.
    new_base = good.base != bad.base
    settings_differ = any(getattr(good, field) != getattr(bad, field) for field in _SETTINGS_FIELDS)
    removals_differ = not new_base and _removed_outright(good) != _removed_outright(bad)
    differs = {
        SETTINGS: settings_differ or removals_differ,
        BASE: new_base,
        SYSTEM: good.debs != bad.debs and not new_base,
        DEPENDENCIES: good.packages != bad.packages and not new_base,
    }
    for name in dict.fromkeys([*bad.build_order(), *good.components]):
        old = good.components.get(name)
        new = bad.components.get(name)
        if new_base:
            differs[name] = _apart_from_base(old) != _apart_from_base(new)
        else:
            differs[name] = old != new
    return [name for name, changed in differs.items() if changed]


def separable(good: Lock, bad: Lock) -> bool:
    """Return whether the locks can be mixed. Wheels for one Python or platform say nothing on another."""
    return good.platform == bad.platform and _python_series(good) == _python_series(bad)


def mix(good: Lock, bad: Lock, taken: Collection[str]) -> Lock:
    """Return `good`, with the changes in `taken` as `bad` has them."""
    every = changes(good, bad)
    if not taken:
        return copy.deepcopy(good)
    if set(taken) == set(every):
        return copy.deepcopy(bad)
    return _Mixer(good, bad, every, taken).lock()


def at_commit(upstream: Upstream, project: Project, target: Target, lock: Lock, name: str, commit: str) -> Lock:
    """Return the lock with one component at another commit, with that commit's submodules, version and crates."""
    pin = lock.components[name]
    pinner = SourcePinner(upstream, project, target, Moves(commits={name: commit}))
    new = pinner.initial_pin(name, pin)
    assert pin.git and pin.build and new.git and new.build
    # The new pin starts from today's target, and the lock may be older than that.
    new.git.url = pin.git.url
    new.patches = pin.patches
    new.build.inputs = new.build.inputs | pin.build.inputs
    new.build.compile_paths = pin.build.compile_paths
    pinner.look_up(name, new, pin)
    base = LockedBase(upstream.workspace, lock.base, lock.platform)
    pinner.look_up_rust(name, new, pin, lock.platform, base)

    build = msgspec.structs.replace(
        pin.build,
        crates=new.build.crates,
        git_crates=new.build.git_crates,
        rust=new.build.rust,
        compile_digest=new.build.compile_digest,
    )
    moved = msgspec.structs.replace(pin, git=new.git, version=new.version, build=build)
    return msgspec.structs.replace(lock, components=lock.components | {name: moved})


class _Mixer:
    """Takes each part of a lock from the good side or the bad one."""

    def __init__(self, good: Lock, bad: Lock, every: list[str], taken: Collection[str]) -> None:
        self._good = good
        self._bad = bad
        self._every = every
        self._taken = taken
        self._new_base = BASE in every

    def lock(self) -> Lock:
        lock = copy.deepcopy(self._side(BASE))
        for field in _SETTINGS_FIELDS:
            setattr(lock, field, getattr(self._side(SETTINGS), field))
        lock.apt = self._side(SYSTEM).apt
        lock.debs = self._side(SYSTEM).debs
        lock.components = self._with_needs(self._components())

        provided = {pin.distribution for pin in lock.installed().values() if pin.kind != "base"}
        packages = self._packages(lock.components)
        lock.packages = [packages[name] for name in sorted(packages.keys() - provided)]
        replaced = {*self._good.remove, *self._bad.remove} & {*provided, *packages}
        removing_side = self._side(BASE if self._new_base else SETTINGS)
        lock.remove = sorted(replaced | _removed_outright(removing_side))
        return lock

    def _side(self, change: str) -> Lock:
        """Return the lock that this part comes from."""
        if change not in self._every:
            change = BASE  # What was resolved against a base goes with that base.
        if change in self._taken:
            return self._bad
        return self._good

    def _components(self) -> dict[str, ComponentPin]:
        components = {}
        for name in sorted(self._good.components | self._bad.components):
            pin = copy.deepcopy(self._side(name).components.get(name))
            if pin is None:
                continue
            on_this_base = self._side(BASE).components.get(name)
            if self._new_base and pin.build and on_this_base and on_this_base.build:
                pin.build.packages = on_this_base.build.packages
                pin.build.debs = on_this_base.build.debs
            components[name] = pin
        return components

    def _with_needs(self, components: dict[str, ComponentPin]) -> dict[str, ComponentPin]:
        """Add the components that these need, and that only the other side has."""
        needs = []
        for pin in components.values():
            if pin.build:
                needs += pin.build.needs
        for need in needs:
            side = self._bad if need in self._bad.components else self._good
            needed = {name: side.components[name] for name in (*side.all_needs(need), need)}
            components = needed | components
        return components

    def _packages(self, components: Collection[str]) -> dict[str, PackagePin]:
        """Return the Python packages. A component from the other side brings those that only that side has."""
        side = self._side(DEPENDENCIES)
        other = self._good if side is self._bad else self._bad
        changed = [name for name in self._every if name in components]
        pins = side.packages
        if not self._new_base and any(self._side(name) is other for name in changed):
            pins = other.packages + side.packages
        return {pin.name: pin for pin in pins}


def _python_series(lock: Lock) -> list[str] | None:
    if lock.base.python is None:
        return None
    return lock.base.python.version.split(".")[:2]


def _removed_outright(lock: Lock) -> set[str]:
    """Return the base's distributions that the lock removes without putting another version in their place."""
    packages = {pin.name for pin in lock.packages}
    components = {pin.distribution for pin in lock.installed().values()}
    return set(lock.remove) - packages - components


def _apart_from_base(pin: ComponentPin | None) -> ComponentPin | None:
    """Return the pin without what follows from the base."""
    if pin is None or pin.kind == "base":
        return None
    if pin.build is None:
        return pin
    build = msgspec.structs.replace(pin.build, packages=[], debs=[])
    return msgspec.structs.replace(pin, build=build)
