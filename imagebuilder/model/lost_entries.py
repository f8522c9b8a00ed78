"""Entries that a lock lacks, as after a merge. It lists only changes to the base, so it takes the base to tell."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from imagebuilder.model.interpreter import Interpreter, requirements, satisfies
from imagebuilder.model.lock import Lock
from imagebuilder.model.target import Target, target_checksum


def lost_entries(target: Target, lock: Lock, held: Mapping[str, str]) -> Iterator[str]:
    """`held` has the version of each distribution of the base, or of an image that was built from the lock."""
    if lock.base.python is None or lock.target_checksum != target_checksum(target):
        return
    interpreter = Interpreter(lock.base.python, lock.platform)
    pinned = {pin.name for pin in lock.packages} | {pin.distribution for pin in lock.installed().values()}
    for requirement in filter(interpreter.applies, requirements(target.packages)):
        found = held.get(requirement.name)
        if requirement.name not in pinned and not satisfies(found, requirement):
            yield f"the target asks for {requirement}, the lock pins none, and the base has {found or 'none'}"
    for name in target.remove:
        if name in held and name not in lock.remove:
            yield f"the target removes {name}, and the lock keeps it"
