"""Waivers in comments.

`# audit: allow RULE -- reason` stands on a line or above a statement. `allow-file` covers a whole file.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from imagebuilder.audit.findings import AuditFinding, Place, finding
from imagebuilder.audit.rules import RULES
from imagebuilder.common.errors import suggest

_FARTHEST = 300
_WAIVER = re.compile(r"(?i)(?:^|\s)#\s*audit:\s*allow(-file)?\b(.*?)(?:\s--(.*))?$")


class InlineWaiver(NamedTuple):
    """The rules that a comment waives, and on which lines."""

    rules: frozenset[str]
    lines: range
    reason: str


def read_waivers(path: str, text: str) -> tuple[list[InlineWaiver], list[AuditFinding]]:
    """Return a file's waivers, and a finding for each faulty one."""
    waivers: list[InlineWaiver] = []
    problems: list[AuditFinding] = []
    if "audit:" not in text.lower():
        return waivers, problems
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if not (match := _WAIVER.search(line)):
            continue
        whole_file, named, reason = match.groups("")
        rules = named.lower().replace(",", " ").split()
        reason = reason.strip()
        if problem := _problem(rules, reason):
            problems.append(finding("bad-waiver", Place(path, number), problem, waiver=match[0].strip()))
        elif whole_file:
            waivers.append(InlineWaiver(frozenset(rules), range(len(lines) + 1), reason))
        else:
            waivers.append(InlineWaiver(frozenset(rules), _statement(lines, number), reason))
    return waivers, problems


def _problem(rules: list[str], reason: str) -> str | None:
    if not reason:
        return "the waiver gives no reason after ` -- `"
    if not rules:
        return "the waiver names no rule"
    for rule in rules:
        if rule not in RULES:
            return f"there is no rule {rule}; {suggest(rule, RULES)}"
    return None


def _statement(lines: list[str], number: int) -> range:
    """Return the lines that a comment covers: its own statement or else the next, with continuations."""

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
