"""A verdict, for people."""

from __future__ import annotations

import collections

import click

from imagebuilder.cli.output import paint, print_table, printable
from imagebuilder.common.digests import short
from imagebuilder.model.manifest import DEPENDENCIES, SYSTEM
from imagebuilder.model.verdict import ComponentVerdict, Finding, Verdict
from imagebuilder.verify.repeats import without_repeats

_SHOWN_OF_A_KIND = 8
_COLOURS = {"error": "red", "warning": "yellow", "waived": "cyan", "note": "blue"}


def print_verdict(verdict: Verdict, err: bool = False) -> None:
    print_findings(verdict, err)
    failures = sum(finding.fails for finding in verdict.findings)
    outcome = (
        paint("verified", "green")
        if verdict.ok
        else paint(f"REFUSED, {failures} mismatch{'es' * (failures != 1)}", "red")
    )
    image = verdict.image_id if verdict.ok else short(verdict.image_id)
    click.echo(f"{verdict.target}: {outcome}: image {image}, lock {short(verdict.lock_digest)}", err=err)


def print_findings(verdict: Verdict, err: bool = False) -> None:
    """All of a verdict but its last line."""

    def echo(text: str) -> None:
        click.echo(text, err=err)

    if verdict.components:
        header = ("COMPONENT", "LOCK", "VERSIONS.TXT", "FILES", "SOURCE", "EVIDENCE", "")
        print_table(header, map(_row, verdict.components), err=err)
    counts: collections.Counter[tuple[str, str, str | None]] = collections.Counter()
    hints = set()
    distinct = without_repeats(verdict.findings)
    for finding in sorted(distinct, key=lambda finding: list(_COLOURS).index(_label(finding))):
        label = _label(finding)
        counts[label, finding.check, finding.component] += 1
        if counts[label, finding.check, finding.component] <= _SHOWN_OF_A_KIND:
            echo(f"{paint(f'{label}:', _COLOURS[label])} {printable(str(finding))}")
            remark = f"reason: {finding.waived}" if finding.waived else finding.hint and f"help: {finding.hint}"
            if remark and remark not in hints:
                hints.add(remark)
                echo(f"  {printable(remark)}")
    for (label, check, component), count in counts.items():
        if count > _SHOWN_OF_A_KIND:
            where = f" in {component}" if component else ""
            echo(printable(f"{label}: [{check}] {count - _SHOWN_OF_A_KIND} more{where}; --json lists them"))
    if repeats := len(verdict.findings) - len(distinct):
        echo(f"and {repeats} more of the same cause; --json lists them")
    for component_verdict in (c for c in verdict.components if c.network):
        echo(printable(f"network: {component_verdict.name} was built with one: {component_verdict.network}"))
    for reason in dict.fromkeys(item.reason for item in verdict.deferred):
        modules = ", ".join(item.module for item in verdict.deferred if item.reason == reason)
        echo(printable(f"deferred: import {modules} ({reason})"))


def _label(finding: Finding) -> str:
    return "waived" if finding.waived else finding.severity


def _row(component: ComponentVerdict) -> list[str]:
    kind = "files" if component.kind in (DEPENDENCIES, SYSTEM) else component.kind
    source = f"{kind} {short(component.commit or component.sha256 or '')}".strip()
    if component.commit_evidence in ("declared", "prefix seen"):
        source += f" ({component.commit_evidence})"
    versions = (component.locked_version, component.manifest_version, component.version)
    return [
        component.name,
        *(v or "-" for v in versions),
        source,
        component.evidence,
        "ok" if component.ok else "FAILED",
    ]
