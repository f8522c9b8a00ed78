"""Finishing a merge that git has left in a lock.

Any two edits of a target conflict on the lock's `target-checksum`. The two sides are joined here, pin by pin, into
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
from imagebuilder.model.lock import BasePin, BuildPin, ComponentPin, Lock, PackagePin
from imagebuilder.model.pending import PendingPart
from imagebuilder.model.target import Target

Pin = TypeVar("Pin", BasePin, ComponentPin)


def joined(target: Target, ours: Lock, theirs: Lock, moves: Moves) -> Lock:
    """Return a lock with the pins of both sides."""
    lock = copy.deepcopy(ours)
    lock.pending = sorted({*ours.pending, *theirs.pending})
    chooser = _Chooser(target, ours.target, moves)
    lock.base = chooser.base(ours.base, theirs.base)
    _join_packages(lock, theirs, PendingPart.SYSTEM_PACKAGES.entry(), lock.pending)
    lock.components = theirs.components | lock.components
    for name in sorted(ours.components.keys() & theirs.components.keys() & target.components.keys()):
        sides = [lock.components[name], theirs.components[name]]
        chosen = lock.components[name] = chooser.component(name, *sides)
        for other in sides:
            if chosen.build and other.build:
                _join_packages(chosen.build, other.build, PendingPart.BUILD_SYSTEM_PACKAGES.entry(name), lock.pending)
    return lock


class _Chooser:
    """Picks one side's pin, where the merged target says which."""

    def __init__(self, target: Target, name: str, moves: Moves) -> None:
        self._target = target
        self._name = name
        self._moves = moves

    def base(self, *sides: BasePin) -> BasePin:
        """Return the pin of the base."""
        fitting = [pin for pin in sides if pin.id and not any(in_base(self._target.base, pin))]
        return self._the_one(BASE, fitting, lambda pin: short(str(pin.id))) or sides[0]

    def component(self, name: str, *sides: ComponentPin) -> ComponentPin:
        """Return the pin of a component."""
        component = self._target.components[name]
        fitting = [pin for pin in sides if _identity(pin) and not any(in_source(name, component, pin))]
        return self._the_one(name, fitting, _identity) or sides[0]

    def _the_one(self, name: str, fitting: Sequence[Pin], identity: Callable[[Pin], str]) -> Pin | None:
        """Refuse two pins that the target both allows: to pick one would undo somebody's move without a word."""
        identities = list(dict.fromkeys(map(identity, fitting)))
        if len(identities) > 1 and not self._moves.includes(name, self._target):
            raise BadInput(
                f"the two sides of the merge pin {name} differently: {' and '.join(identities)}",
                hint=f"take today's with `imagebuilder lock {self._name} --update {name}`, or choose in the target",
            )
        return next(iter(fitting), None)


def _identity(pin: ComponentPin) -> str:
    """Return the commits and hashes of a component's source and inputs, shortened. A pending one has none."""
    sources = pin.stated_sources()
    ids = [source.git.commit for source in sources if source.git]
    ids += [file.sha256 for file in (pin.wheel, pin.sdist, *(source.file for source in sources)) if file]
    return " ".join(short(each) for each in ids if each)


def _join_packages(ours: Lock | BuildPin, theirs: Lock | BuildPin, debs_entry: str, pending: list[str]) -> None:
    """Give our side the other's packages too. They are only preferences to uv and apt, which decide."""
    oldest_first = sorted([*theirs.packages, *ours.packages], key=_version)
    ours.packages = list({pin.name: pin for pin in oldest_first}.values())
    if ours.debs != theirs.debs:
        ours.debs = list({deb.name: deb for deb in (*theirs.debs, *ours.debs)}.values())
        pending.append(debs_entry)  # So that apt is asked whether they fit together.


def _version(pin: PackagePin) -> Version:
    return Version(pin.version or "0")
