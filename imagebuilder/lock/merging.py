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
from imagebuilder.model.lock import BasePin, BuildPin, ComponentPin, DebPin, Lock, PackagePin
from imagebuilder.model.pending import PendingPart
from imagebuilder.model.target import Target

Pin = TypeVar("Pin", BasePin, ComponentPin)


def joined(target: Target, ours: Lock, theirs: Lock, ancestor: Lock | None, moves: Moves) -> Lock:
    """Return a lock with the pins of both sides. `ancestor` is the lock that both began with, if that is known."""
    lock = copy.deepcopy(ours)
    pending = {*ours.pending, *theirs.pending}
    chooser = _Chooser(target, ours.target, ancestor, moves)
    lock.base = chooser.base(ours.base, theirs.base)
    # Git has already joined the lines that only one side changed, so apt is asked whether those fit together.
    if not (ancestor and ancestor.debs == ours.debs == theirs.debs):
        pending.add(PendingPart.SYSTEM_PACKAGES.entry())
    _join_packages(lock, theirs)
    lock.components = theirs.components | lock.components
    for name in sorted(ours.components.keys() & theirs.components.keys() & target.components.keys()):
        sides = [lock.components[name], theirs.components[name]]
        if not (ancestor and _build_debs(ancestor, name) == _build_debs(ours, name) == _build_debs(theirs, name)):
            pending.add(PendingPart.BUILD_SYSTEM_PACKAGES.entry(name))
        chosen = lock.components[name] = chooser.component(name, *sides)
        for other in sides:
            if chosen.build and other.build:
                _join_packages(chosen.build, other.build)
    lock.pending = sorted(pending)
    return lock


class _Chooser:
    """Picks one side's pin: the one that the merged target allows, or else the one that moved."""

    def __init__(self, target: Target, name: str, ancestor: Lock | None, moves: Moves) -> None:
        self._target = target
        self._name = name
        self._moves = moves
        self._unmoved: dict[str, str] = {}
        if ancestor:
            self._unmoved = {part: _identity(pin) for part, pin in ancestor.components.items()}
            self._unmoved[BASE] = _base_identity(ancestor.base)

    def base(self, *sides: BasePin) -> BasePin:
        """Return the pin of the base."""
        fitting = [pin for pin in sides if pin.id and not any(in_base(self._target.base, pin))]
        return self._the_one(BASE, fitting, _base_identity) or sides[0]

    def component(self, name: str, *sides: ComponentPin) -> ComponentPin:
        """Return the pin of a component."""
        component = self._target.components[name]
        fitting = [pin for pin in sides if _identity(pin) and not any(in_source(name, component, pin))]
        return self._the_one(name, fitting, _identity) or sides[0]

    def _the_one(self, name: str, fitting: Sequence[Pin], identity: Callable[[Pin], str]) -> Pin | None:
        """Refuse two pins that both moved: to pick one would undo somebody's move without a word."""
        moved = [pin for pin in fitting if identity(pin) != self._unmoved.get(name)]
        identities = list(dict.fromkeys(map(identity, moved)))
        if len(identities) > 1 and not self._moves.includes(name, self._target):
            raise BadInput(
                f"the two sides of the merge pin {name} differently: {' and '.join(identities)}",
                hint=f"take today's with `imagebuilder lock {self._name} --update {name}`, or choose in the target",
            )
        return next(iter(moved or fitting), None)


def _base_identity(pin: BasePin) -> str:
    return short(str(pin.id))


def _identity(pin: ComponentPin) -> str:
    """Return the commits and hashes of a component's source and inputs, shortened. A pending one has none."""
    sources = pin.stated_sources()
    ids = [source.git.commit for source in sources if source.git]
    ids += [file.sha256 for file in (pin.wheel, pin.sdist, *(source.file for source in sources)) if file]
    return " ".join(short(each) for each in ids if each)


def _build_debs(lock: Lock, name: str) -> list[DebPin]:
    pin = lock.components.get(name)
    if pin and pin.build:
        return pin.build.debs
    return []


def _join_packages(ours: Lock | BuildPin, theirs: Lock | BuildPin) -> None:
    """Give our side the other's packages too. They are only preferences to uv and apt, which decide."""
    oldest_first = sorted([*theirs.packages, *ours.packages], key=_version)
    ours.packages = list({pin.name: pin for pin in oldest_first}.values())
    ours.debs = list({deb.name: deb for deb in (*theirs.debs, *ours.debs)}.values())


def _version(pin: PackagePin) -> Version:
    return Version(pin.version or "0")
