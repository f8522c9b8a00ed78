"""Saying a thing once, although a line is reached from every script that sources it."""

from __future__ import annotations

import dataclasses
from collections import defaultdict

from imagebuilder.audit.findings import AuditFinding, Place, listed
from imagebuilder.audit.neighbours import Neighbours


def without_settled_unknowns(findings: list[AuditFinding], neighbours: Neighbours) -> list[AuditFinding]:
    """A sourced file's variables are open when it is read alone. What its callers make of the line counts instead."""

    def is_settled(found: AuditFinding) -> bool:
        read_alone = found.script == found.place.path and found.script not in neighbours.jobs
        return (
            found.rule == "unknown" and read_alone and not neighbours.sourced.isdisjoint((found.place, *found.related))
        )

    return [found for found in findings if not is_settled(found)]


def distinct(findings: list[AuditFinding]) -> list[AuditFinding]:
    """One of each that has the same place, rule and values."""
    first: dict[object, AuditFinding] = {}
    for found in findings:
        values = {key: value for key, value in found.values.items() if key != "repository" or not found.values["ref"]}
        first.setdefault((found.place, found.rule, *values.values()), found)
    return list(first.values())


def folded(findings: list[AuditFinding]) -> list[AuditFinding]:
    """One script's findings for each line and rule. They mention the other values with which other scripts get there.

    This comes after the baseline, so that a new value is still a new finding.
    """
    by_line: dict[tuple[Place, str], list[AuditFinding]] = defaultdict(list)
    for found in findings:
        by_line[found.place, found.rule].append(found)
    result = []
    for group in by_line.values():
        first, *same_script = (found for found in group if found.script == group[0].script)
        others = [found for found in group if found.script != first.script]
        result += [_mentioning(first, others) if others else first, *same_script]
    return result


def _mentioning(found: AuditFinding, others: list[AuditFinding]) -> AuditFinding:
    values = (value for other in others for value in other.values.values() if value not in found.values.values())
    message = f"{found.message}; from other scripts also {listed(list(dict.fromkeys(values)))}"
    related = dict.fromkeys(place for each in (found, *others) for place in each.related)
    return dataclasses.replace(found, message=message, related=tuple(related))
