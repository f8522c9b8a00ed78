"""Printing a verdict for people."""

from __future__ import annotations

import collections
from collections.abc import Iterator

import click

from imagebuilder.cli.output import counted, paint, print_table, printable
from imagebuilder.common.digests import short
from imagebuilder.model.manifest import DEPENDENCIES, SYSTEM
from imagebuilder.model.verdict import ComponentVerdict, Finding, Verdict
from imagebuilder.verify.repeats import without_repeats

_SHOWN_OF_A_KIND = 8
# Findings are printed in this order too.
_COLOURS = {"error": "red", "warning": "yellow", "waived": "cyan", "note": "blue"}


def print_verdict(verdict: Verdict, err: bool = False) -> None:
    """Print the components, the findings, and a last line with the outcome."""
    print_findings(verdict, err)
    if verdict.ok:
        outcome = paint("verified", "green")
        image = verdict.image_id
    else:
        failures = [finding for finding in verdict.findings if finding.fails]
        mismatches = counted(len(failures), "mismatch", "mismatches")
        outcome = paint(f"REFUSED, {mismatches}", "red")
        image = short(verdict.image_id)
    click.echo(f"{verdict.target}: {outcome}: image {image}, lock {short(verdict.lock_digest)}", err=err)


def print_findings(verdict: Verdict, err: bool = False) -> None:
    """Print all of a verdict but its last line."""
    if verdict.components:
        header = ("COMPONENT", "LOCK", "VERSIONS.TXT", "FILES", "SOURCE", "EVIDENCE", "")
        print_table(header, map(_row, verdict.components), err=err)
    for line in (*_finding_lines(verdict), *_caveat_lines(verdict)):
        click.echo(line, err=err)


def _finding_lines(verdict: Verdict) -> Iterator[str]:
    """Yield the first few findings of each kind, and then how many are left out."""
    counts: collections.Counter[tuple[str, str, str | None]] = collections.Counter()
    remarks = set()
    distinct = without_repeats(verdict.findings)
    for finding in sorted(distinct, key=lambda finding: list(_COLOURS).index(_label(finding))):
        label = _label(finding)
        kind = (label, finding.check, finding.component)
        counts[kind] += 1
        if counts[kind] > _SHOWN_OF_A_KIND:
            continue
        yield f"{paint(f'{label}:', _COLOURS[label])} {printable(str(finding))}"
        remark = _remark(finding)
        if remark and remark not in remarks:
            remarks.add(remark)
            yield f"  {printable(remark)}"
    for (label, check, component), count in counts.items():
        if count > _SHOWN_OF_A_KIND:
            where = f" in {component}" if component else ""
            yield printable(f"{label}: [{check}] {count - _SHOWN_OF_A_KIND} more{where}; --json lists them")
    if repeats := len(verdict.findings) - len(distinct):
        yield f"and {repeats} more of the same cause; --json lists them"


def _caveat_lines(verdict: Verdict) -> Iterator[str]:
    """Yield which components were built with a network, and which imports were put off."""
    for component in verdict.components:
        if component.network:
            yield printable(f"network: {component.name} was built with one: {component.network}")
    for reason in dict.fromkeys(item.reason for item in verdict.deferred):
        modules = ", ".join(item.module for item in verdict.deferred if item.reason == reason)
        yield printable(f"deferred: import {modules} ({reason})")


def _remark(finding: Finding) -> str | None:
    if finding.waived:
        return f"reason: {finding.waived}"
    if finding.hint:
        return f"help: {finding.hint}"
    return None


def _label(finding: Finding) -> str:
    if finding.waived:
        return "waived"
    return finding.severity


def _row(component: ComponentVerdict) -> list[str]:
    kind = component.kind
    if kind in (DEPENDENCIES, SYSTEM):
        kind = "files"
    source = f"{kind} {short(component.commit or component.sha256 or '')}".strip()
    if component.commit_evidence in ("declared", "prefix seen"):
        source += f" ({component.commit_evidence})"
    if component.patch_summary:
        source += f" {component.patch_summary}"
    versions = (component.locked_version, component.manifest_version, component.version)
    return [
        component.name,
        *(version or "-" for version in versions),
        source,
        component.evidence,
        "ok" if component.ok else "FAILED",
    ]
