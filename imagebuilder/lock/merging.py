"""Finishing a merge that git has left in a lock.

Any two changes of a lock conflict on the line with its digest. The two sides are joined here, pin by pin, into
the earlier lock that resolving starts from. Resolving then checks that the pins fit the target and each other.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import TypeVar

from packaging.version import Version

from imagebuilder.common.digests import short
from imagebuilder.common.errors import BadInput
from imagebuilder.lock.moves import BASE, Moves
from imagebuilder.model.contradictions import in_base, in_source
from imagebuilder.model.lock import BasePin, BuildPin, ComponentPin, DebPin, Lock, PackagePin, SourcePin
from imagebuilder.model.pending import PendingPart
from imagebuilder.model.target import Source, Target

Pin = TypeVar("Pin", bound=BasePin | SourcePin)
Fetched = TypeVar("Fetched", bound=SourcePin)
Package = TypeVar("Package", PackagePin, DebPin)


def joined(target: Target, ours: Lock, theirs: Lock, ancestor: Lock | None, moves: Moves) -> Lock:
    """Return a lock with the pins of both sides. `ancestor` is the lock that both began with, if there was one."""
    if ours.platform != target.built_for.platform:
        ours, theirs = theirs, ours
    lock = copy.deepcopy(ours)
    chooser = _Chooser(target, ours.target, moves)
    lock.base = copy.copy(chooser.base([ours.base, theirs.base], ancestor.base if ancestor else None))
    _join_packages(lock, theirs, ancestor)
    lock.components = copy.deepcopy(theirs.components) | lock.components
    pending = {*ours.pending, *theirs.pending}
    if ours.debs != theirs.debs:
        pending.add(PendingPart.SYSTEM_PACKAGES.entry())  # So that apt is asked whether they fit together.
    earlier = ancestor.components if ancestor else {}
    for name in sorted(ours.components.keys() & theirs.components.keys() & target.components.keys()):
        sides = [ours.components[name], theirs.components[name]]
        lock.components[name] = chooser.component(name, sides, earlier.get(name))
        if sides[0].build and sides[1].build and sides[0].build.debs != sides[1].build.debs:
            pending.add(PendingPart.BUILD_SYSTEM_PACKAGES.entry(name))
    lock.pending = sorted(pending)
    if ours.base.id != theirs.base.id:
        return with_packages_in_doubt(lock)
    return lock


def with_packages_in_doubt(mixed: Lock) -> Lock:
    """Return a copy of a lock whose packages were perhaps not chosen for its base, nor together."""
    lock = copy.deepcopy(mixed)
    lock.base.python = None  # So that a wheel is kept by its version, and not by its file.
    of_builds = map(PendingPart.BUILD_SYSTEM_PACKAGES.entry, lock.components)
    lock.pending = sorted({*lock.pending, PendingPart.SYSTEM_PACKAGES.entry(), *of_builds})
    return lock


class _Chooser:
    """Picks one side's pin: the one that the merged target allows, or else the one that moved."""

    def __init__(self, target: Target, name: str, moves: Moves) -> None:
        self._target = target
        self._name = name
        self._moves = moves

    def base(self, sides: Sequence[BasePin], earlier: BasePin | None) -> BasePin:
        """Return the pin of the base."""
        fitting = [pin for pin in sides if pin.id and not any(in_base(self._target.base, pin))]
        return self._the_one(BASE, fitting, earlier, lambda pin: short(str(pin.id))) or sides[0]

    def component(self, name: str, sides: Sequence[ComponentPin], earlier: ComponentPin | None) -> ComponentPin:
        """Return a new pin of a component, with the inputs and the build's packages of both sides."""
        component = self._target.components[name]
        chosen = self._source(name, component, sides, earlier)
        pin = copy.deepcopy(chosen)
        if pin.build is None:
            return pin
        builds = [side.build for side in sides if side.build]
        earlier_build = earlier.build if earlier else None
        earlier_inputs = earlier_build.inputs if earlier_build else {}
        for key, source in component.inputs.items():
            if inputs := [build.inputs[key] for build in builds if key in build.inputs]:
                pin.build.inputs[key] = self._source(name, source, inputs, earlier_inputs.get(key))
        for build in builds:
            _join_packages(pin.build, build, earlier_build)
        return pin

    def _source(self, name: str, source: Source, sides: Sequence[Fetched], earlier: Fetched | None) -> Fetched:
        fitting = [pin for pin in sides if _identity(pin) and not any(in_source(name, source, pin))]
        return self._the_one(name, fitting, earlier, _identity) or sides[0]

    def _the_one(
        self, name: str, fitting: Sequence[Pin], earlier: Pin | None, identity: Callable[[Pin], str]
    ) -> Pin | None:
        """Refuse two pins that both moved: to pick one would undo somebody's move without a word."""
        moved = [pin for pin in fitting if earlier is None or identity(pin) != identity(earlier)]
        identities = list(dict.fromkeys(map(identity, moved)))
        if len(identities) > 1 and not self._moves.includes(name, self._target):
            raise BadInput(
                f"the two sides of the merge pin {name} differently: {' and '.join(identities)}",
                hint=f"take today's with `imagebuilder lock {self._name} --update {name}`, or choose in the target",
            )
        # The source may have stayed while the rest moved, as the Dockerfile does on an update.
        changed = [pin for pin in fitting if pin != earlier]
        return next(iter(moved or changed or fitting), None)


def _identity(pin: SourcePin) -> str:
    """Return the commit or the hash of a source, shortened. A pending one has none."""
    if pin.git:
        return short(pin.git.commit or "")
    download = pin.download if isinstance(pin, ComponentPin) else pin.file
    if download:
        return short(download.sha256 or "")
    return ""


def _join_packages(ours: Lock | BuildPin, theirs: Lock | BuildPin, earlier: Lock | BuildPin | None) -> None:
    """Give our side the other's packages too. They are only preferences to uv and apt, which decide."""
    oldest_first = sorted([*theirs.packages, *ours.packages], key=_version)
    ours.packages = _one_of_each(oldest_first, earlier.packages if earlier else [])
    ours.debs = _one_of_each([*theirs.debs, *ours.debs], earlier.debs if earlier else [])


def _one_of_each(pins: list[Package], earlier: list[Package]) -> list[Package]:
    """Return for each name the pin that moved, or of two that did the later in the list."""
    before = {pin.name: pin for pin in earlier}
    unmoved_first = sorted(pins, key=lambda pin: pin != before.get(pin.name))
    by_name = {pin.name: pin for pin in unmoved_first}
    return [by_name[name] for name in sorted(by_name)]


def _version(pin: PackagePin) -> Version:
    return Version(pin.version or "0")
