"""The needle test as grids of depth by length, one for each concurrency."""

from __future__ import annotations

from collections import Counter

from imagebuilder.model.result import NeedleProbe
from imagebuilder.report.markup import Markup, badges, tag
from imagebuilder.report.rows import Row, curves
from imagebuilder.report.tables import needle_text

_FEW = 3


def needle_sections(rows: list[Row]) -> list[Markup]:
    """The newest first. With many, only each recipe's newest starts unfolded."""
    tests = sorted(curves([row for row in rows if row.needles]).items(), key=lambda item: item[0][0].age)
    sections = []
    for (run, name), members in tests:
        probes = [probe for row in members for probe in row.metrics.needles]
        heading = tag(
            "summary",
            tag("b", f"{run.name} {run.result.recipe} {name}".strip()),
            tag("span", needle_text(Counter(probe.outcome for probe in probes)), class_="score"),
            badges(dict.fromkeys(mark for row in members for mark in row.marks)),
        )
        units = {str(raw.get("unit")) for row in members for raw in row.metrics.raw.values() if isinstance(raw, dict)}
        unit = "words" if units == {"words"} else "tokens"
        grids = [
            _grid(load, unit, [probe for probe in probes if probe.concurrency == load])
            for load in sorted({probe.concurrency for probe in probes})
        ]
        body = tag("div", grids, class_="grids")
        sections.append(
            tag("details", heading, body, class_="card", open="" if len(tests) <= _FEW or not run.age else None)
        )
    return sections


def _grid(concurrency: int, unit: str, probes: list[NeedleProbe]) -> Markup:
    squares: dict[tuple[float, int], list[NeedleProbe]] = {}
    for probe in probes:
        squares.setdefault((probe.depth, probe.length), []).append(probe)
    lengths = sorted({probe.length for probe in probes})
    header = tag("tr", tag("th", f"depth \\ {unit}"), (tag("th", _size(length), scope="col") for length in lengths))
    body = (
        tag("tr", tag("th", f"{depth * 100:g}%", scope="row"), (_square(squares.get((depth, n), [])) for n in lengths))
        for depth in sorted({probe.depth for probe in probes})
    )
    return tag("table", tag("caption", f"Concurrency {concurrency}"), header, body, class_="needles")


def _size(length: int) -> str:
    return f"{length // 1000}K" if length and length % 1000 == 0 else f"{length:,}"


def _square(probes: list[NeedleProbe]) -> Markup:
    if not probes:
        return tag("td", "–", title="not tested")
    outcomes: Counter[str] = Counter(probe.outcome for probe in probes)
    worst, sign = next(pair for pair in (("missed", "✗"), ("error", "!"), ("found", "✓")) if outcomes[pair[0]])
    details = list(dict.fromkeys(probe.detail for probe in probes if probe.detail))
    return tag("td", f"{sign} {needle_text(outcomes)}", class_=worst, title="\n".join(details[:5]) or None)
