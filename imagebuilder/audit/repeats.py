"""Saying a thing once, although a line is reached from every script that sources it."""

from __future__ import annotations

import dataclasses
from collections import defaultdict

from imagebuilder.audit.findings import AuditFinding, Place, listed
from imagebuilder.audit.neighbours import Neighbours


def without_settled_unknowns(findings: list[AuditFinding], neighbours: Neighbours) -> list[AuditFinding]:
    """Drop the unknowns of a sourced file that was read alone.

    Its variables are open then. What its callers make of the line counts instead.
    """

    def is_settled(found: AuditFinding) -> bool:
        read_alone = found.script == found.place.path and found.script not in neighbours.jobs
        if found.rule != "unknown" or not read_alone:
            return False
        return not neighbours.sourced.isdisjoint((found.place, *found.related))

    return [found for found in findings if not is_settled(found)]


def distinct(findings: list[AuditFinding]) -> list[AuditFinding]:
    """Keep the first of the findings that have the same place, rule and values."""
    first: dict[object, AuditFinding] = {}
    for found in findings:
        values = dict(found.values)
        if "repository" in values and values["ref"]:
            del values["repository"]  # One line that names a reference is one thing to mend.
        first.setdefault((found.place, found.rule, *values.values()), found)
    return list(first.values())


def folded(findings: list[AuditFinding]) -> list[AuditFinding]:
    """Keep one script's findings for each line and rule, and mention the other scripts' values.

    This comes after the baseline, so that a new value is still a new finding.
    """
    by_line: dict[tuple[Place, str], list[AuditFinding]] = defaultdict(list)
    for found in findings:
        by_line[found.place, found.rule].append(found)
    result = []
    for group in by_line.values():
        first, *same_script = (found for found in group if found.script == group[0].script)
        others = [found for found in group if found.script != first.script]
        if others:
            first = _mentioning(first, others)
        result += [first, *same_script]
    return result


def _mentioning(found: AuditFinding, others: list[AuditFinding]) -> AuditFinding:
    values = (value for other in others for value in other.values.values() if value not in found.values.values())
    message = f"{found.message}; from other scripts also {listed(list(dict.fromkeys(values)))}"
    related = dict.fromkeys(place for each in (found, *others) for place in each.related)
    return dataclasses.replace(found, message=message, related=tuple(related))
