"""An audit as text, as JSON data, and as GitHub workflow commands."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from imagebuilder.audit.auditor import Audit
from imagebuilder.audit.findings import AuditFinding, Place
from imagebuilder.audit.rules import RULES, SEVERITIES

_LONG_REPORT = 60
_SHOWN_OF_EACH_RULE = 5
_GITHUB_LEVELS = {"error": "error", "warning": "warning", "note": "notice", "unknown": "notice"}


@lru_cache(maxsize=4096)
def _name(path: str, directory: str) -> str:
    """Return the path from the directory, unless that climbs two folders or more."""
    relative = os.path.relpath(path, directory)
    if relative.startswith("../../"):
        return path
    return relative


def _file(path: str) -> str:
    return _name(path, os.getcwd())


def _where(place: Place) -> str:
    return f"{_file(place.path)}:{place.line}"


def _counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}s"


def _message(found: AuditFinding) -> str:
    """Return the message on one line, with the first few related places."""
    others = []
    for place in found.related[:3]:
        if place.path == found.place.path:
            others.append(f"line {place.line}")
        else:
            others.append(_where(place))
    message = " ".join(found.message.split())
    if others:
        message += f" (see {', '.join(others)})"
    return message


def summary(audit: Audit) -> str:
    """Return the last line of a report, which counts everything."""
    counts = Counter(found.severity for found in audit.findings)
    graded = ", ".join(_counted(counts[severity], severity) for severity in SEVERITIES[:-1] if counts[severity])
    nothing = "no new findings" if audit.in_baseline else "no findings"
    parts = [f"{graded or nothing} in {_counted(len(audit.files), 'file')}"]
    for count, what in (
        (counts["unknown"], "unknown"),
        (len(audit.waived), "waived"),
        (audit.in_baseline, "in the baseline"),
        (audit.fixed_since_baseline, "in the baseline but fixed (--update-baseline drops them)"),
        (len(audit.skipped), "skipped, being of no kind that audit reads"),
    ):
        if count:
            parts.append(f"{count} {what}")
    return "; ".join(parts)


def as_text(audit: Audit, *, everything: bool = False) -> Iterator[str]:
    """Yield the lines of a report, by rule, so that the why and the fix are said once.

    A long report shows all errors and a sample of the rest, unless `everything` is set.
    """
    shortened = not everything and len(audit.findings) > _LONG_REPORT
    for name, group in itertools.groupby(audit.findings, key=lambda found: found.rule):
        rule = RULES[name]
        shown = findings = list(group)
        if shortened and rule.severity != "error":
            shown = findings[:_SHOWN_OF_EACH_RULE]
        label = name if name == rule.severity else f"{rule.severity}[{name}]"
        yield from (f"{_where(found.place)}: {label}: {_message(found)}" for found in shown)
        if hidden := findings[len(shown) :]:
            files = _counted(len({found.place.path for found in hidden}), "file")
            yield f"  … and {len(hidden)} more in {files}; --all lists them"
        yield from (f"  why: {rule.why}", f"  fix: {rule.fix}", "")
    yield summary(audit)


def _escaped(text: str, specials: str = "%\r\n") -> str:
    return text.translate({ord(special): f"%{ord(special):02X}" for special in specials})


def as_github(audit: Audit) -> Iterator[str]:
    """Yield a workflow command for each finding, which GitHub shows beside its line."""
    for found in audit.findings:
        rule = RULES[found.rule]
        file = _escaped(_file(found.place.path), "%\r\n:,")
        body = _escaped(f"{_message(found)}\nWhy: {rule.why}\nFix: {rule.fix}")
        yield f"::{_GITHUB_LEVELS[rule.severity]} file={file},line={found.place.line},title={found.rule}::{body}"
    yield summary(audit)


def as_data(audit: Audit) -> dict[str, object]:
    """Return what `--json` prints."""
    return {
        "files": len(audit.files),
        "findings": [_record(found) for found in audit.findings if found.rule != "unknown"],
        "unknown": [_record(found) for found in audit.findings if found.rule == "unknown"],
        "waived": [{**_record(found), "reason": reason} for found, reason in audit.waived],
        "in_baseline": audit.in_baseline,
        "fixed_since_baseline": audit.fixed_since_baseline,
        "skipped": [_file(path) for path in audit.skipped],
    }


def _record(found: AuditFinding) -> dict[str, object]:
    return {
        "file": _file(found.place.path),
        "line": found.place.line,
        "rule": found.rule,
        "severity": found.severity,
        "message": found.message,
        "values": found.values,
        "related": [{"file": _file(place.path), "line": place.line} for place in found.related],
        "why": RULES[found.rule].why,
        "fix": RULES[found.rule].fix,
    }
