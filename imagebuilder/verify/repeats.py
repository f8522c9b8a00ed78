"""One cause often fails several checks. People are told it once; the verdict keeps every finding."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from imagebuilder.model.verdict import Finding

# The checks that a moved pin fails, the most telling first.
_OF_A_PIN = ("lock", "version", "commit", "wheel", "artefact", "manifest")


def without_repeats(findings: Sequence[Finding]) -> list[Finding]:
    """An image of another lock gets one line for each part that differs. What is wrong with its files all stays."""
    if not any(finding.check == "lock" for finding in findings):
        return list(findings)
    of_pins = sorted((f for f in findings if f.check in _OF_A_PIN and f.fails), key=_rank)
    first = {finding.component: finding for finding in reversed(of_pins)}
    repeats = {id(finding) for finding in of_pins if finding is not first[finding.component]}
    return [finding for finding in findings if id(finding) not in repeats]


def few_of_each_kind(findings: Iterable[Finding], most: int) -> Iterator[Finding]:
    """So that one component's many files do not crowd out what else is wrong."""
    counts: Counter[tuple[str, str | None]] = Counter()
    for finding in findings:
        counts[finding.check, finding.component] += 1
        if counts[finding.check, finding.component] <= most:
            yield finding


def _rank(finding: Finding) -> tuple[int, bool]:
    """What the build observed comes before the line in versions.txt that repeats it."""
    return _OF_A_PIN.index(finding.check), finding.path is not None
