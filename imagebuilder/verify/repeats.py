"""Shortens a list of findings for people, as one cause often fails several checks.

The verdict keeps every finding.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from imagebuilder.model.verdict import Finding

# The checks that a moved pin fails, the most telling first.
_OF_A_PIN = ("lock", "version", "commit", "wheel", "artefact", "manifest")


def without_repeats(findings: Sequence[Finding]) -> list[Finding]:
    """For an image of another lock, keep one finding for each part that differs.

    What is wrong with its files all stays.
    """
    if not any(finding.check == "lock" for finding in findings):
        return list(findings)
    of_pins = [finding for finding in findings if finding.check in _OF_A_PIN and finding.fails]
    most_telling: dict[str | None, Finding] = {}
    for finding in sorted(of_pins, key=_rank):
        most_telling.setdefault(finding.component, finding)
    repeats = {id(finding) for finding in of_pins if finding is not most_telling[finding.component]}
    return [finding for finding in findings if id(finding) not in repeats]


def few_of_each_kind(findings: Iterable[Finding], most: int) -> Iterator[Finding]:
    """Yield at most `most` for each check and component, so that many files do not crowd out the rest."""
    counts: Counter[tuple[str, str | None]] = Counter()
    for finding in findings:
        counts[finding.check, finding.component] += 1
        if counts[finding.check, finding.component] <= most:
            yield finding


def _rank(finding: Finding) -> tuple[int, bool]:
    """What the build observed comes before the line in versions.txt that repeats it."""
    return _OF_A_PIN.index(finding.check), finding.path is not None
