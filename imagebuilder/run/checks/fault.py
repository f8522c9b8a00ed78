"""Something about a node that would spoil a run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from imagebuilder.run.job import WrongNode


class Fault(NamedTuple):
    """What is wrong, and how to mend it."""

    message: str
    hint: str


def refuse_faults(heading: str, faults: Iterable[Fault]) -> None:
    """Raise one error for all the faults, if there are any."""
    if found := list(faults):
        lines = [heading, *(fault.message for fault in found)]
        raise WrongNode("\n  ".join(lines), hint="; ".join(dict.fromkeys(fault.hint for fault in found)))
