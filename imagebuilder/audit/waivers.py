"""`# audit: allow RULE -- reason`, on a line or above a statement, and `allow-file` for a whole file."""

from __future__ import annotations

import re
from typing import NamedTuple

from imagebuilder.audit.findings import AuditFinding, Place, finding
from imagebuilder.audit.rules import RULES
from imagebuilder.common.errors import suggest

_FARTHEST = 300
_WAIVER = re.compile(r"(?i)(?:^|\s)#\s*audit:\s*allow(-file)?\b(.*?)(?:\s--(.*))?$")


class InlineWaiver(NamedTuple):
    rules: frozenset[str]
    lines: range
    reason: str


def read_waivers(path: str, text: str) -> tuple[list[InlineWaiver], list[AuditFinding]]:
    waivers: list[InlineWaiver] = []
    problems: list[AuditFinding] = []
    if "audit:" not in text.lower():
        return waivers, problems
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if not (match := _WAIVER.search(line)):
            continue
        rules, reason = match[2].lower().replace(",", " ").split(), (match[3] or "").strip()
        if problem := _problem(rules, reason):
            problems.append(finding("bad-waiver", Place(path, number), problem, waiver=match[0].strip()))
        else:
            waivers.append(
                InlineWaiver(frozenset(rules), range(len(lines) + 1) if match[1] else _statement(lines, number), reason)
            )
    return waivers, problems


def _problem(rules: list[str], reason: str) -> str | None:
    if not reason:
        return "the waiver gives no reason after ` -- `"
    if not rules:
        return "the waiver names no rule"
    return next((f"there is no rule {rule}; {suggest(rule, RULES)}" for rule in rules if rule not in RULES), None)


def _statement(lines: list[str], number: int) -> range:
    """The lines that the comment on this one speaks of: its own statement, or else the next, with continuations."""

    def is_code(line: int) -> bool:
        return lines[line - 1].lstrip()[:1] not in ("", "#")

    def continues(line: int) -> bool:
        return lines[line - 1].rstrip().endswith("\\")

    if is_code(number):
        first = number
        while first > max(1, number - _FARTHEST) and continues(first - 1):
            first -= 1
        return range(first, number + 1)
    end = min(len(lines), number + _FARTHEST)
    following = (line for line in range(number + 1, end + 1) if is_code(line))
    last = next((line for line in following if not continues(line)), end)
    return range(number, last + 1)
