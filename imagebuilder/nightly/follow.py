"""Which pins a night may move."""

from __future__ import annotations

from collections.abc import Collection

from packaging.requirements import Requirement

from imagebuilder.lock.moves import BASE, Moves, is_followed, is_range
from imagebuilder.model.lock import ComponentPin, Lock
from imagebuilder.model.target import Component, Target


def followed(target: Target, lock: Lock | None, held: Collection[str]) -> Moves:
    """Return the pins that follow upstream, without those that are held."""
    ranges = {Requirement(text).name for text in target.packages if is_range(text)}
    names = ranges - target.components.keys()
    if target.nightly.follow_base:
        names.add(BASE)
    for name, component in target.components.items():
        if not component.hold and _follows_upstream(component, _pin_of(lock, name)):
            names.add(name)
    return Moves(frozenset(names - set(held)), followed_only=True)


def _pin_of(lock: Lock | None, name: str) -> ComponentPin | None:
    if lock is None:
        return None
    return lock.components.get(name)


def _follows_upstream(component: Component, pin: ComponentPin | None) -> bool:
    """Return whether the component's own source does, or that of one of its inputs."""
    if is_followed(component, pin):
        return True
    input_pins = {}
    if pin and pin.build:
        input_pins = pin.build.inputs
    return any(is_followed(source, input_pins.get(name)) for name, source in component.inputs.items())
