"""One HTML page that needs nothing else: no script, no font and no network."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from imagebuilder.model.result import Host, ImageRecord
from imagebuilder.report import tables
from imagebuilder.report.charts import workload_section, workloads
from imagebuilder.report.differences import Comparison, components_of, describe
from imagebuilder.report.markup import Content, Markup, badges, tag
from imagebuilder.report.needle_grid import needle_sections
from imagebuilder.report.rows import Row, run_marks, troubles
from imagebuilder.report.runs import Run

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_MEANINGS = {
    "failed": "The benchmark or a service failed.",
    "tainted": "A verified file changed, or a package appeared, while it ran.",
    "unverified": "The image was not shown to match its lock.",
    "self-reported": "Only the image itself vouches for a part that was compiled.",
    "cancelled": "It was stopped.",
    "unfinished": "It is still running, or never ended.",
}
_PLOT_KEY = (
    "A point is a cell, and its number the concurrency. A hollow point is unverified, self-reported or tainted, and a "
    "cross failed. Point at a line or its name to pick it out."
)
_NEEDLE_KEY = "Passcodes found, of the requests answered. ✓ all found, ✗ a miss, ! a request failed, which is no miss."
_TABLE_KEY = "Latencies are medians unless marked p99. Rates per GPU are tokens/s over all of the cell's GPUs."


def report_page(runs: list[Run], rows: list[Row], comparison: Comparison) -> str:
    recipes = list(dict.fromkeys(run.result.recipe for run in runs))
    title = ", ".join(recipes) if len(recipes) <= 3 else f"{len(recipes)} recipes"
    plots = workloads(rows)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"Results: {title}"),
        tag("style", _style(max(map(len, plots.values()), default=0))),
    )
    newest_first = sorted(rows, key=lambda row: row.run.age)
    errors = [[run.name, cell, text] for run, cell, text in troubles(newest_first)]
    differences = tables.differences_table(comparison)
    details = [_run(run, unfolded=len(runs) <= 2) for run in sorted(runs, key=lambda run: run.age)]
    body = tag(
        "main",
        tag("h1", title),
        _overview(runs, rows),
        _part("Throughput against latency", _PLOT_KEY, [workload_section(*plot) for plot in plots.items()]),
        _part("What differed", comparison.summary, [_table(differences)]) if comparison.summary else None,
        _part("Needle in a haystack", _NEEDLE_KEY, needle_sections(rows)),
        _part("Cells", _TABLE_KEY if plots else "", [_table(tables.cells_table(newest_first))]),
        _part("Errors", "", [_table(tables.ReportTable(["run", "cell", "error"], errors))] if errors else []),
        _part("Runs", "", [tag("div", details, class_="card runs")]),
    )
    return "<!doctype html>\n" + tag("html", head, tag("body", body), lang="en") + "\n"


def _style(curves: int) -> Markup:
    """Picking out one curve in every plot takes a rule for each, as the page has no script."""
    picked = ",".join(f".workload:has(.s{index}:is(:hover,:focus)) .s{index}" for index in range(curves))
    rule = f"{picked}{{--shown:1;--label:visible;--grey:var(--text)}}" if picked else ""
    return Markup(Path(__file__).with_name("page.css").read_text(encoding="utf-8") + rule)


def _part(heading: str, key: str, content: Sequence[Content]) -> Markup | None:
    return (
        tag("section", tag("h2", heading), tag("p", key, class_="key") if key else None, content) if content else None
    )


def _overview(runs: list[Run], rows: list[Row]) -> Iterator[Markup]:
    cells = list({id(row.cell): row for row in rows}.values())
    days = sorted({run.result.started[:10] for run in runs if run.result.started})
    good = sum(not row.marks for row in cells)
    facts = [
        f"{len(runs)} run{'s' * (len(runs) > 1)}",
        " to ".join(dict.fromkeys(days[:1] + days[-1:])),
        f"{good} of {len(cells)} cells passed in verified, unchanged images",
    ]
    yield tag("p", " · ".join(filter(None, facts)), class_="key")
    if counts := Counter(mark for row in cells for mark in row.marks):
        items = (
            tag("li", tag("span", f"{counts[mark]} {mark}", class_=f"badge {mark}"), meaning)
            for mark, meaning in _MEANINGS.items()
            if counts[mark]
        )
        yield tag("ul", items, class_="card marks")


def _table(table: tables.ReportTable) -> Markup | None:
    if not table.rows:
        return None
    kinds = ["number" if name in table.numeric else name.replace(" ", "-") for name in table.header]
    header = tag("tr", (tag("th", name, class_=kind) for name, kind in zip(table.header, kinds, strict=True)))
    body = (
        tag(
            "tr",
            (
                tag("td", badges(text.split()) if kind == tables.STATUS else text, class_=kind)
                for text, kind in zip(row, kinds, strict=True)
            ),
            class_="continued" if not row[0] else None,
        )
        for row in table.rows
    )
    return tag("div", tag("table", tag("thead", header), tag("tbody", body)), class_="card scroll", tabindex=0)


def _run(run: Run, unfolded: bool) -> Markup:
    result = run.result
    facts: list[tuple[str, Content]] = [
        ("Time", " to ".join(filter(None, [result.started, result.finished]))),
        ("Executor", " ".join(filter(None, [result.executor, result.job_id and f"job {result.job_id}"]))),
        *(("Host", _host(host)) for host in result.hosts),
        *(("Host library", tag("code", f"{file.path} {file.sha256}")) for file in result.host_libraries),
        *(("Script", tag("code", f"{file.path} {file.sha256}")) for file in result.scripts),
        *((f"Image {target}", list(_image(image))) for target, image in result.images.items()),
    ]
    heading = [
        tag("b", f"{run.name} {result.recipe}"),
        tag("code", result.run_id),
        badges(run_marks(run) or ["passed"]),
    ]
    listed = tag("dl", ([tag("dt", name), tag("dd", value)] for name, value in facts if value))
    return tag("details", tag("summary", heading), listed, open="" if unfolded else None)


def _host(host: Host) -> str:
    gpus = [f"{count} × {name}" for name, count in Counter(host.gpus).items()]
    parts = [host.name, *gpus, host.driver and f"driver {host.driver}", host.cpu, host.runtime]
    return " · ".join(filter(None, parts))


def _image(image: ImageRecord) -> Iterator[Markup]:
    for name, value in (("ID", image.image_id), ("registry", image.registry_reference), ("lock", image.lock_digest)):
        if value:
            yield tag("div", f"{name} ", tag("code", value))
    for part in components_of(image):
        evidence = tag("span", f" evidence: {part.evidence}", class_="key")
        yield tag("div", tag("b", part.name), " ", tag("code", describe(part)), evidence)
    for waiver in image.waivers:
        yield tag("div", f"waived {waiver.check}: {waiver.reason}")
