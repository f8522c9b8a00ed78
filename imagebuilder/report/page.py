"""One HTML page that needs nothing else: no script, no font and no network."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from imagebuilder.model.experiment import components_of
from imagebuilder.model.result import Host, ImageRecord, Result
from imagebuilder.report import tables
from imagebuilder.report.charts import workload_section, workloads
from imagebuilder.report.conditions import conditions_of
from imagebuilder.report.contents import ReportContents
from imagebuilder.report.differences import Comparison, describe
from imagebuilder.report.markup import Content, Markup, badges, flag, tag
from imagebuilder.report.needle_grid import needle_sections
from imagebuilder.report.night_charts import night_charts, steps_table
from imagebuilder.report.nights import timelines
from imagebuilder.report.outside_code import outside_code
from imagebuilder.report.rows import Row, one_for_each_cell, run_marks, troubles
from imagebuilder.report.runs import Run
from imagebuilder.report.unplanned import added_by_nodes

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_MEANINGS = {
    "failed": "The benchmark or a service failed.",
    "tainted": "A verified file or an input changed, a package appeared, or other code ran in place of the image's.",
    "unverified": "The image was not shown to match its lock.",
    "self-reported": "Only the image itself vouches for a part that was compiled.",
    "compiling": "A JIT cache gained a file during the measurement, so the numbers may include a compile.",
    "cancelled": "It was stopped.",
    "unfinished": "It is still running, or never ended.",
}
_PLOT_KEY = (
    "A point is a cell, and its number the concurrency. Its whiskers are the 95% intervals over repeats. A hollow "
    "point has a mark, such as tainted, and a cross failed. Point at a line or its name to pick it out."
)
_NIGHTS_KEY = (
    "A step is one day's unmarked runs of one set-up. At a hollow point nothing moved, so its change is noise. "
    "The axes do not start at zero. The table has each change from the step before, with its 95% interval."
)
_NEEDLE_KEY = "Passcodes found, of the requests answered. ✓ all found, ✗ a miss, ! a request failed, which is no miss."
_TABLE_KEY = "Latencies are medians unless marked p99. Rates per GPU are tokens/s over all of the cell's GPUs."


def report_page(report: ReportContents) -> str:
    """Return the whole page as HTML."""
    runs, rows, comparison = report.runs, report.rows, report.comparison
    title = _title(runs)
    plots = workloads(report.points, comparison)
    most_curves = max(map(len, plots.values()), default=0)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"Results: {title}"),
        tag("style", _style(most_curves)),
    )
    newest_first = sorted(rows, key=lambda row: row.run.age)
    charts = [workload_section(name, lines) for name, lines in plots.items()]
    cells = _table(tables.cells_table(sorted(report.points, key=lambda point: point.run.age)))
    doubts = [tag("p", doubt, class_="doubt") for doubt in report.doubts]
    body = tag(
        "main",
        tag("h1", title),
        _overview(runs, rows),
        _section("Throughput against latency", _PLOT_KEY, charts),
        _changes(report),
        _section("Over the nights", _NIGHTS_KEY, list(_nights(report))),
        _differences(comparison),
        _section("Needle in a haystack", _NEEDLE_KEY, needle_sections(rows)),
        _section("Cells", _TABLE_KEY if plots else "", [cells, *doubts]),
        _errors(newest_first),
        _runs(runs),
    )
    return "<!doctype html>\n" + tag("html", head, tag("body", body), lang="en") + "\n"


def _title(runs: list[Run]) -> str:
    recipes = list(dict.fromkeys(run.result.recipe for run in runs))
    if len(recipes) > 3:
        return f"{len(recipes)} recipes"
    return ", ".join(recipes)


def _style(curves: int) -> Markup:
    """Return the style sheet. Picking out a curve takes a selector for each, as the page has no script."""
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    if curves:
        picked = ",".join(f".workload:has(.s{index}:is(:hover,:focus)) .s{index}" for index in range(curves))
        style += picked + "{--shown:1;--label:visible;--grey:var(--text)}"
    return Markup(style)


def _section(heading: str, key: str, content: Sequence[Content]) -> Markup | None:
    """Return a section with a line on how to read it, or None if it has no content."""
    if not content:
        return None
    top = [tag("h2", heading)]
    if key:
        top.append(tag("p", key, class_="key"))
    return tag("section", top, content)


def _changes(report: ReportContents) -> Markup | None:
    if report.baseline is None:
        return None
    return _section("Against the baseline", report.about_changes, [_table(tables.changes_table(report.changes))])


def _nights(report: ReportContents) -> Iterator[Markup]:
    for timeline in timelines(report.points):
        if charts := night_charts(timeline):
            plots = tag("div", charts, class_="charts")
            yield tag("section", tag("h3", timeline.recipe), plots, _table(steps_table(timeline)), class_="card nights")


def _differences(comparison: Comparison) -> Markup | None:
    if not comparison.summary:
        return None
    table = tables.differences_table(comparison)
    notes = [tag("p", note, class_="key") for note in comparison.notes]
    return _section("What differed", comparison.summary, [_table(table), *notes])


def _errors(rows: list[Row]) -> Markup | None:
    errors = [[run.name, cell, text] for run, cell, text in troubles(rows)]
    if not errors:
        return None
    table = tables.ReportTable(["run", "cell", "error"], errors)
    return _section("Errors", "", [_table(table)])


def _runs(runs: list[Run]) -> Markup | None:
    newest_first = sorted(runs, key=lambda run: run.age)
    details = [_run(run, unfolded=len(runs) <= 2) for run in newest_first]
    return _section("Runs", "", [tag("div", details, class_="card runs")])


def _overview(runs: list[Run], rows: list[Row]) -> Iterator[Markup]:
    """Yield the line of totals, and a key to the marks that occur."""
    cells = one_for_each_cell(rows)
    days = sorted({run.result.started[:10] for run in runs if run.result.started})
    good = [row for row in cells if row.marks in ([], ["compiling"])]
    facts = [
        "1 run" if len(runs) == 1 else f"{len(runs)} runs",
        " to ".join(dict.fromkeys(days[:1] + days[-1:])),
        f"{len(good)} of {len(cells)} cells passed in verified, unchanged images",
    ]
    yield tag("p", " · ".join(filter(None, facts)), class_="key")

    counts = Counter(mark for row in cells for mark in row.marks)
    if not counts:
        return
    items = []
    for mark, meaning in _MEANINGS.items():
        if counts[mark]:
            badge = tag("span", f"{counts[mark]} {mark}", class_=f"badge {mark}")
            items.append(tag("li", badge, meaning))
    yield tag("ul", items, class_="card marks")


def _table(table: tables.ReportTable) -> Markup | None:
    if not table.rows:
        return None
    classes = [_column_class(table, name) for name in table.header]
    headings = [tag("th", name, class_=kind) for name, kind in zip(table.header, classes, strict=True)]
    head = tag("thead", tag("tr", headings))
    body = tag("tbody", (_table_row(row, classes) for row in table.rows))
    return tag("div", tag("table", head, body), class_="card scroll", tabindex=0)


def _column_class(table: tables.ReportTable, name: str) -> str:
    if name in table.numeric:
        return "number"
    return name.replace(" ", "-")


def _table_row(row: list[str], classes: list[str]) -> Markup:
    cells = []
    for text, kind in zip(row, classes, strict=True):
        content: Content = text
        if kind == tables.STATUS:
            content = badges(text.split())
        cells.append(tag("td", content, class_=kind))
    if not row[0]:
        return tag("tr", cells, class_="continued")
    return tag("tr", cells)


def _run(run: Run, unfolded: bool) -> Markup:
    heading = [
        tag("b", f"{run.name} {run.result.recipe}"),
        tag("code", run.result.run_id),
        badges(run_marks(run) or ["passed"]),
    ]
    facts = [[tag("dt", name), tag("dd", value)] for name, value in _facts(run.result) if value]
    return tag("details", tag("summary", heading), tag("dl", facts), open=flag(unfolded))


def _facts(result: Result) -> Iterator[tuple[str, Content]]:
    yield "Time", " to ".join(filter(None, [result.started, result.finished]))
    executor = [result.executor]
    if result.job_id:
        executor.append(f"job {result.job_id}")
    yield "Executor", " ".join(filter(None, executor))
    for host in result.hosts:
        yield "Host", _host(host)
    yield "Worst load", str(conditions_of(result.cells))
    for kind, files in (("Host library", result.host_libraries), ("Script", result.scripts)):
        for file in files:
            yield kind, tag("code", f"{file.path} {file.sha256}")
    for record in result.inputs.values():
        if record.kind != "script":
            yield record.kind.capitalize(), tag("code", f"{record.hub or record.source} {record.digest}")
    yield "Outside code", outside_code(result)
    yield "Added by the nodes", added_by_nodes(result)
    for target, image in result.images.items():
        yield f"Image {target}", list(_image(image))


def _host(host: Host) -> str:
    gpus = [f"{count} × {name}" for name, count in Counter(host.gpus).items()]
    if host.driver:
        gpus.append(f"driver {host.driver}")
    parts = [host.name, *gpus, host.cpu, host.runtime]
    return " · ".join(filter(None, parts))


def _image(image: ImageRecord) -> Iterator[Markup]:
    for name, value in (("ID", image.image_id), ("registry", image.registry_reference), ("lock", image.lock_digest)):
        if value:
            yield tag("div", f"{name} ", tag("code", value))
    for part in components_of(image):
        evidence = tag("span", f" evidence: {part.evidence}", class_="key")
        yield tag("div", tag("b", part.name), " ", tag("code", describe(part)), evidence)
        for patch in part.patches or ():
            yield tag("div", "patch ", tag("code", f"{patch.path} {patch.sha256}"), class_="key")
    for waiver in image.waivers:
        yield tag("div", f"waived {waiver.check}: {waiver.reason}")
