"""From a benchmark's output folder to its metrics.

The clients can exit 0 when their requests fail, so a benchmark is judged here: `Metrics.problems` fails the cell.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from imagebuilder.model.errors import BadInput, suggest
from imagebuilder.model.result import Measurement, Metrics, NeedleProbe
from imagebuilder.run import metrics_serving as serving
from imagebuilder.run.metrics_files import abridged, count, documents, member, number

MAX_VALUES = 10_000


class _Format(NamedTuple):
    wanted: str
    include: tuple[str, ...] = ("*.json",)
    skip: str = ""


_VLLM = _Format(
    "a result file (is --save-result given, with --result-dir?)", ("*.json", "*.jsonl"), r"\.pytorch\.json$"
)
FORMATS = {
    "vllm-bench": _VLLM,
    "sa-bench": _VLLM,
    # phases/ repeats the summary once a phase, warm-up included. The others are large, and no summaries.
    "aiperf": _Format(
        "an AIPerf summary (is --output-artifact-dir given?)",
        skip=r"(^|/)(phases/|(in|out)puts\.json$)|(_timeslices|server_metrics(_export)?)\.json$",
    ),
    "needle": _Format("the needle test's JSON (is --output given?)"),
    "json": _Format("a .json file"),
}


def read_metrics(format: str, folder: Path, *, max_failed: float = 0.0) -> Metrics:
    """Bad output becomes a problem, never an exception. `max_failed` is the share of requests that may fail."""
    if format not in FORMATS:
        raise BadInput(f"unknown metrics format {format!r}", hint=suggest(format, FORMATS))
    metrics, layout = Metrics(format=format), FORMATS[format]
    for source, data in documents(folder, layout.include, layout.skip, metrics.problems):
        if format == "needle" and member(data, "needle_format") == 1:
            _add_needles(metrics, source, data)
            metrics.raw[source] = abridged({key: value for key, value in data.items() if key != "probes"})
        elif format == "aiperf" and serving.is_aiperf_summary(data):
            _add_measurement(metrics, *serving.from_aiperf(source, data), max_failed)
            metrics.problems += filter(None, [serving.aiperf_cut_short(data)])
            metrics.raw[source] = abridged(data)
        elif format in ("vllm-bench", "sa-bench", "json") and serving.is_vllm_summary(data):
            _add_measurement(metrics, *serving.from_vllm(source, data), max_failed)
            metrics.raw[source] = abridged({k: v for k, v in data.items() if k not in serving.VLLM_PER_REQUEST})
        elif format == "json" and data not in (None, {}, [], ""):
            metrics.raw[source] = abridged(data)
    if format == "json":
        _add_values(metrics)
    if not metrics.raw and not metrics.problems:
        metrics.problems.append(f"the benchmark left no results: expected {layout.wanted} in {folder}")
    return metrics


def _add_measurement(metrics: Metrics, measurement: Measurement, error: str | None, max_failed: float) -> None:
    metrics.measurements.append(measurement)
    completed, failed = measurement.completed or 0, measurement.failed or 0
    # A client's error is often a whole traceback, whose last line says what happened.
    cause = f": {error.strip().splitlines()[-1][:300]}" if error and error.strip() else ""
    problem = None
    if not completed:
        problem = f"no request succeeded{cause}"
    elif failed / (completed + failed) > max_failed:
        allowed = f" (at most {max_failed * 100:g}% may)" if max_failed else ""
        problem = f"{failed} of {completed + failed} requests failed{allowed}{cause}"
    elif measurement.output_tokens == 0:
        problem = "the server answered, and generated no tokens"
    elif not measurement.requests_per_s:
        problem = "it holds no request throughput"
    if problem:
        metrics.problems.append(f"{measurement.source}: {problem}")


def _add_needles(metrics: Metrics, source: str, data: dict[str, Any]) -> None:
    try:
        probes = msgspec.convert(data.get("probes"), list[NeedleProbe])
    except (msgspec.ValidationError, UnicodeError) as error:
        metrics.problems.append(f"{source}: {error}")
        return
    metrics.needles += probes
    if not probes or len(probes) != count(data.get("planned")):
        cause = f": {data['error']}" if data.get("error") else ""
        metrics.problems.append(f"the needle test ended after {len(probes)} of {data.get('planned')} requests{cause}")
    for outcome, words in (("missed", "missed the passcode"), ("error", "failed")):
        if bad := [probe for probe in probes if probe.outcome == outcome]:
            where = f"length {bad[0].length}, depth {bad[0].depth:g}, concurrency {bad[0].concurrency}"
            metrics.problems.append(f"{len(bad)} of {len(probes)} requests {words}, first at {where}: {bad[0].detail}")


def _add_values(metrics: Metrics) -> None:
    measured = {measurement.source for measurement in metrics.measurements}
    own = {source: data for source, data in metrics.raw.items() if source not in measured}
    for source, data in own.items():
        stem = source.replace(".json", "") if len(own) > 1 or not isinstance(data, dict) else ""
        for path, value in _numbers(data, stem):
            if len(metrics.values) < MAX_VALUES:
                metrics.values[path] = value


def _numbers(data: Any, path: str) -> Iterator[tuple[str, float]]:
    if isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _numbers(item, f"{path}.{key}" if path else str(key))
    elif (value := number(data)) is not None:
        yield path, value
