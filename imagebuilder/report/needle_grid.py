"""The needle test as grids of depth by length, one for each concurrency."""

from __future__ import annotations

from collections import Counter

from imagebuilder.model.result import NeedleProbe
from imagebuilder.report.markup import Markup, badges, flag, tag
from imagebuilder.report.rows import Row, newest_curves
from imagebuilder.report.tables import needle_text

_FEW = 3
# A square shows the first of these outcomes that it has.
_SIGNS = {"missed": "✗", "error": "!", "found": "✓"}


def needle_sections(rows: list[Row]) -> list[Markup]:
    """Return a card for each needle test, newest first. Of many, only each recipe's newest is unfolded."""
    tests = newest_curves([row for row in rows if row.needles])
    sections = []
    for run, labels, members in tests:
        name = f"{run.name} {run.result.recipe} {labels}".strip()
        unfolded = len(tests) <= _FEW or run.age == 0
        sections.append(_card(name, members, unfolded))
    return sections


def _card(name: str, rows: list[Row], unfolded: bool) -> Markup:
    probes = [probe for row in rows for probe in row.metrics.needles]
    heading = tag(
        "summary",
        tag("b", name),
        tag("span", needle_text(Counter(probe.outcome for probe in probes)), class_="score"),
        badges(dict.fromkeys(mark for row in rows for mark in row.marks)),
    )
    unit = _unit(rows)
    grids = []
    for concurrency in sorted({probe.concurrency for probe in probes}):
        matching = [probe for probe in probes if probe.concurrency == concurrency]
        grids.append(_grid(concurrency, unit, matching))
    body = tag("div", grids, class_="grids")
    return tag("details", heading, body, class_="card", open=flag(unfolded))


def _unit(rows: list[Row]) -> str:
    """Return what the lengths are counted in."""
    outputs = [raw for row in rows for raw in row.metrics.raw.values()]
    units = {str(raw.get("unit")) for raw in outputs if isinstance(raw, dict)}
    if units == {"words"}:
        return "words"
    return "tokens"


def _grid(concurrency: int, unit: str, probes: list[NeedleProbe]) -> Markup:
    squares: dict[tuple[float, int], list[NeedleProbe]] = {}
    for probe in probes:
        squares.setdefault((probe.depth, probe.length), []).append(probe)
    lengths = sorted({probe.length for probe in probes})
    header = tag("tr", tag("th", f"depth \\ {unit}"), (tag("th", _size(length), scope="col") for length in lengths))
    body = []
    for depth in sorted({probe.depth for probe in probes}):
        cells = [_square(squares.get((depth, length), [])) for length in lengths]
        body.append(tag("tr", tag("th", f"{depth * 100:g}%", scope="row"), cells))
    return tag("table", tag("caption", f"Concurrency {concurrency}"), header, body, class_="needles")


def _size(length: int) -> str:
    if length and length % 1000 == 0:
        return f"{length // 1000}K"
    return f"{length:,}"


def _square(probes: list[NeedleProbe]) -> Markup:
    if not probes:
        return tag("td", "–", title="not tested")
    outcomes: Counter[str] = Counter(probe.outcome for probe in probes)
    worst = next(outcome for outcome in _SIGNS if outcomes[outcome])
    details = list(dict.fromkeys(probe.detail for probe in probes if probe.detail))
    return tag("td", f"{_SIGNS[worst]} {needle_text(outcomes)}", class_=worst, title="\n".join(details[:5]) or None)
