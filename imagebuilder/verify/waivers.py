"""Accepts the findings that a target waives."""

from __future__ import annotations

import fnmatch

from imagebuilder.common.text import canonical
from imagebuilder.model.target import Waiver
from imagebuilder.model.verdict import Finding


def apply_waivers(
    findings: list[Finding], waivers: list[Waiver], waivable: list[str], not_run: list[str]
) -> list[Finding]:
    """Mark the waived findings in place, and return a warning for each waiver that accepts nothing.

    `waivable` has only checks of whether the image will work, never of whether it is the locked one.
    A waiver for a check in `not_run` gets no warning.
    """
    unused = []
    for waiver in waivers:
        check = waiver.check.lower()
        accepted = []
        if check in waivable:
            accepted = [finding for finding in findings if _accepts(waiver, finding)]
        for finding in accepted:
            finding.waived = waiver.reason
        if not accepted and check not in not_run:
            unused.append(_unused(waiver, waivable))
    return unused


def _accepts(waiver: Waiver, finding: Finding) -> bool:
    if finding.check != waiver.check.lower() or finding.severity == "note":
        return False
    if waiver.component is not None and canonical(waiver.component) != finding.component:
        return False
    if waiver.path is not None and not fnmatch.fnmatchcase(finding.path or "", waiver.path):
        return False
    # Users' targets quote messages here, so rewording a finding can undo their waivers.
    return waiver.match is None or waiver.match in finding.message


def _unused(waiver: Waiver, waivable: list[str]) -> Finding:
    check = waiver.check.lower()
    hint = "delete it from the target"
    if check not in waivable:
        hint = f"these can be waived: {', '.join(waivable)}"
    return Finding(
        check="waivers",
        severity="warning",
        component=waiver.component,
        path=waiver.path,
        message=f"the waiver for {check} matches no finding ({waiver.reason})",
        hint=hint,
    )
