"""Accepting findings that the target waives."""

from __future__ import annotations

import fnmatch

from imagebuilder.common.text import canonical
from imagebuilder.model.target import Waiver
from imagebuilder.model.verdict import Finding


def apply_waivers(
    findings: list[Finding], waivers: list[Waiver], waivable: list[str], not_run: list[str]
) -> list[Finding]:
    """Marks the findings in place, and returns one more for each waiver that accepts nothing.

    Only checks of whether the image will work can be waived, never those of whether it is the locked one.
    """
    unused = []
    for waiver in waivers:
        check = waiver.check.lower()
        accepted = [
            f for f in findings if f.check == check and check in waivable and f.severity != "note" and _fits(waiver, f)
        ]
        for finding in accepted:
            finding.waived = waiver.reason
        if not accepted and check not in not_run:
            hint = "delete it from the target" if check in waivable else f"these can be waived: {', '.join(waivable)}"
            message = f"the waiver for {check} matches no finding ({waiver.reason})"
            unused.append(
                Finding(
                    check="waivers",
                    severity="warning",
                    component=waiver.component,
                    path=waiver.path,
                    message=message,
                    hint=hint,
                )
            )
    return unused


def _fits(waiver: Waiver, finding: Finding) -> bool:
    return (
        (waiver.component is None or canonical(waiver.component) == finding.component)
        and (waiver.path is None or fnmatch.fnmatchcase(finding.path or "", waiver.path))
        and (waiver.match is None or waiver.match in finding.message)
    )
