"""The rows for programs and spreadsheets, at full precision."""

from __future__ import annotations

import csv
import io
import re
from typing import Any

import msgspec

from imagebuilder.common.text import escape_controls
from imagebuilder.model.experiment import components_of
from imagebuilder.model.result import ImageRecord
from imagebuilder.noise.intervals import Estimate
from imagebuilder.report.conditions import conditions_of
from imagebuilder.report.contents import ReportContents
from imagebuilder.report.differences import describe
from imagebuilder.report.points import Point
from imagebuilder.report.rows import Row, run_marks
from imagebuilder.report.runs import Run
from imagebuilder.report.tables import MEASURED

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")


def record(row: Row) -> dict[str, Any]:
    """Return a row as plain data. The order of the keys is that of the CSV's columns."""
    measured = msgspec.to_builtins(row.measurement)
    latency = measured.pop("latency_ms")
    conditions = conditions_of([row.cell])
    needles = {}
    if row.needles:
        needles = {outcome: row.needles[outcome] for outcome in ("found", "missed", "error")}
    return {
        "run": row.run.number,
        "recipe": row.run.result.recipe,
        "run_id": row.run.result.run_id,
        "started": row.cell.started or row.run.result.started,
        "cell": row.cell.name,
        "status": row.status,
        "verified": row.verified,
        "tainted": row.tainted,
        "error": row.error,
        "hardware": row.hardware,
        "gpus": row.cell.gpus,
        "client": row.metrics.format or None,
        **measured,
        "model": row.model,
        "concurrency": row.concurrency,
        "output_tokens_per_s_per_gpu": row.per_gpu(row.measurement.output_tokens_per_s),
        "total_tokens_per_s_per_gpu": row.per_gpu(row.measurement.total_tokens_per_s),
        "labels": row.cell.labels,
        "latency_ms": latency,
        "needles": needles,
        "values": row.metrics.values,
        "images": {target: image.image_id for target, image in row.images.items()},
        "self_reported": row.self_reported,
        "compiling": row.compiling,
        "observed": row.cell.outside_code is not None,
        "components": {target: _components(image) for target, image in row.images.items()},
        "inputs": _inputs(row),
        "repeat": row.cell.repeat,
        "load": conditions._asdict() | {"disturbances": "; ".join(conditions.disturbances) or None},
    }


def _inputs(row: Row) -> dict[str, str] | str:
    """Return the digest of each input, by its path in the container."""
    if row.cell.inputs is None:
        return "unknown"
    return row.cell.inputs


def _components(image: ImageRecord) -> dict[str, str]:
    return {component.name: describe(component) for component in components_of(image)}


def report_json(report: ReportContents) -> dict[str, Any]:
    """Return what `--json` prints."""
    changes = {change.point: change.figures for change in report.changes}
    return {
        "runs": [_run_record(run) for run in report.runs],
        "rows": [record(row) for row in report.rows],
        "comparison": report.comparison,
        "points": [_point_record(point, changes.get(point, {})) for point in report.points],
        "baseline": report.baseline and report.baseline.number,
        "doubts": report.doubts,
    }


def _point_record(point: Point, changes: dict[str, Estimate]) -> dict[str, Any]:
    means = {quantity.title: point.estimate(quantity) for quantity in (*MEASURED, *point.own_values)}
    return {
        "run": point.run.number,
        "cell": point.first.point_name,
        "repeats": [row.cell.repeat for row in point.rows],
        "marks": point.first.marks,
        "means": {title: mean for title, mean in means.items() if mean},
        "changes": changes,
    }


def _run_record(run: Run) -> dict[str, Any]:
    return {
        "run": run.number,
        "recipe": run.result.recipe,
        "run_id": run.result.run_id,
        "path": str(run.path),
        "marks": run_marks(run),
        "error": run.result.error,
        "images": run.result.images,
    }


def report_csv(rows: list[Row]) -> str:
    """Return the rows as CSV. A nested value gets a column with a dotted name."""
    records = [record(row) for row in rows]
    flat = [_flattened(each) for each in records]
    order = list(records[0])
    names = dict.fromkeys(name for each in flat for name in each)
    columns = sorted(names, key=lambda name: order.index(name.partition(".")[0]))
    output = io.StringIO()
    # All text is quoted, or a spreadsheet that splits at semicolons would start a cell in the middle of it.
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(each.get(name)) for name in columns] for each in flat)
    return output.getvalue()


def _flattened(value: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, item in value.items():
        if isinstance(item, dict):
            flat.update(_flattened(item, f"{prefix}{key}."))
        else:
            flat[prefix + key] = item
    return flat


def _inert(value: Any) -> Any:
    """Return a value that is safe to open in a spreadsheet.

    A spreadsheet runs text that starts like a formula, quoted or not, unless an apostrophe leads it.
    """
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or isinstance(value, int | float):
        return value
    text = escape_controls(str(value)).replace("\n", "\\n")
    if _FORMULA.match(text):
        return f"'{text}"
    return text
