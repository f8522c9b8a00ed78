"""What an audit finds, and where."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from imagebuilder.audit.rules import RULES
from imagebuilder.common.credentials import redact

redacted = lru_cache(maxsize=8192)(redact)
"""Findings repeat their texts. Each audit clears this, since what is secret depends on the environment."""


class Place(NamedTuple):
    """A line of a file, counted from 1."""

    path: str
    line: int


@dataclass
class AuditFinding:
    """One thing that a rule found."""

    rule: str
    place: Place
    """The line to edit: for a value that comes from a variable, where the variable gets it."""
    message: str
    values: dict[str, str]
    """With the file and the rule, a finding's identity in a baseline. So it holds no line number."""
    related: tuple[Place, ...]
    unless_built: str | None = None
    """An image that is only run: if another script builds it, it has no digest to name."""
    script: str | None = None
    """The script whose walk led here. Its place may be in a file that this one sources."""

    @property
    def severity(self) -> str:
        """The severity of its rule."""
        return RULES[self.rule].severity


def finding(rule: str, place: Place, message: str, related: Iterable[Place] = (), **values: str) -> AuditFinding:
    """Make a finding, with credentials taken out of its message and values."""
    values = {key: redacted(value) for key, value in values.items()}
    others = tuple(each for each in dict.fromkeys(related) if each != place)
    return AuditFinding(rule, place, redacted(message), values, others)


def listed(names: list[str], limit: int = 6) -> str:
    """Join the first few names, and say how many more there are."""
    text = ", ".join(names[:limit])
    if len(names) > limit:
        text += f" and {len(names) - limit} more"
    return text
