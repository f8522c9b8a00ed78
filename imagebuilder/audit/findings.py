"""What an audit finds, and where."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from imagebuilder.audit.rules import RULES
from imagebuilder.common.credentials import redact


class Place(NamedTuple):
    path: str
    line: int


@dataclass
class AuditFinding:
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
        return RULES[self.rule].severity


def finding(rule: str, place: Place, message: str, related: Iterable[Place] = (), **values: str) -> AuditFinding:
    message, values = redact(message), {key: redact(value) for key, value in values.items()}
    return AuditFinding(rule, place, message, values, tuple(each for each in dict.fromkeys(related) if each != place))


def listed(names: list[str], limit: int = 6) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
