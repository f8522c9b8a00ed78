"""A comparison in words, for the terminal and for Markdown alike."""

from __future__ import annotations

from statistics import geometric_mean

from imagebuilder.compare.outcome import ComparisonResult, MetricFinding

HEADER = ["cell", "metric", "old", "new", "change", "bounds", "margin", "runs", "noise", "verdict"]
NUMERIC = frozenset(HEADER[2:-1])
_WORST_FIRST = ("regressed", "undecided", "passed")
_HISTORY = {"none": "", "used": " with history", "distrusted": ", history distrusted"}


def headline(result: ComparisonResult) -> str:
    """Return the verdict in one sentence."""
    if result.verdict == "passed":
        return "passed: any slowdown is under the margin"
    if result.verdict == "unmeasured":
        return "unmeasured: an error kept the comparison from an answer"
    if result.verdict == "undecided":
        return f"undecided: at this noise it would take about {result.runs_needed} runs in all"
    regressed = [finding for finding in result.findings if finding.verdict == "regressed"]
    worst = max(regressed, key=lambda finding: (finding.slowdown or 0) / finding.margin)
    text = f"regressed: {worst.metric} in {worst.cell} is {worst.slowdown:.1%} worse"
    if len(regressed) > 1:
        text += f", and {len(regressed) - 1} more"
    return text


def rows(result: ComparisonResult) -> list[list[str]]:
    """Return a row under `HEADER` for each finding that has a sample, the worst first."""
    measured = [finding for finding in result.findings if finding.old or finding.new]
    return [_row(finding) for finding in sorted(measured, key=lambda each: _WORST_FIRST.index(each.verdict))]


def _row(finding: MetricFinding) -> list[str]:
    change = bounds = noise = ""
    if finding.slowdown is not None and finding.at_least is not None and finding.at_most is not None:
        change = _percent(_change(finding, finding.slowdown))
        ends = sorted(_change(finding, end) for end in (finding.at_least, finding.at_most))
        bounds = " to ".join(map(_percent, ends))
    if finding.noise is not None:
        noise = f"{finding.noise:.1%}{_HISTORY[finding.history]}"
    margin = f"{_change(finding, finding.margin) * 100:+g}%"
    runs = f"{len(finding.old)}+{len(finding.new)}"
    centres = [_centre(finding.old), _centre(finding.new)]
    return [finding.cell, finding.metric, *centres, change, bounds, margin, runs, noise, finding.verdict]


def _change(finding: MetricFinding, slowdown: float) -> float:
    """Turn a slowdown into the change of the metric itself, so that less throughput has a minus."""
    if finding.better == "higher":
        return -slowdown
    return slowdown


def _percent(share: float) -> str:
    return f"{round(share, 3) + 0.0:+.1%}"  # Adding zero turns -0.0 into 0.0.


def _centre(values: list[float]) -> str:
    if not values:
        return ""
    centre = geometric_mean(values)
    if centre >= 1000:
        return f"{centre:.0f}"
    return f"{centre:.4g}"
