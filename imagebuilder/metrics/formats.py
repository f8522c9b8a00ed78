"""From a benchmark's output folder to its metrics.

The clients can exit 0 when their requests fail, so a benchmark is judged here: `Metrics.problems` fails the cell.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from imagebuilder.common.declared_secrets import hide
from imagebuilder.common.errors import BadInput, suggest
from imagebuilder.metrics.aiperf import from_aiperf, is_aiperf_summary
from imagebuilder.metrics.files import abridged, count, documents, member, number, text
from imagebuilder.metrics.vllm import PER_REQUEST, from_vllm, is_vllm_summary, tells_only_of_successes
from imagebuilder.model.result import Metrics, NeedleProbe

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
    "sglang-bench": _Format("the file of SGLang's --output-file", ("*.json", "*.jsonl")),
    # phases/ repeats the summary once a phase, warm-up included. The others are large, and no summaries.
    "aiperf": _Format(
        "an AIPerf summary (is --output-artifact-dir given?)",
        skip=r"(^|/)(phases/|(in|out)puts\.json$)|(_timeslices|server_metrics(_export)?)\.json$",
    ),
    "needle": _Format("the needle test's JSON (is --output given?)"),
    "json": _Format("a .json file", skip=r"(^|/)phases/[^/]+/profile_export_aiperf\.json$"),
}


def read_metrics(format: str, folder: Path, *, max_failed: float = 0.0, least_tokens: int | None = None) -> Metrics:
    """Bad output becomes a problem, never an exception.

    `max_failed` is the share of requests that may fail, and `least_tokens` the least that any answer had to hold.
    """
    if format not in FORMATS:
        raise BadInput(f"unknown metrics format {format!r}", hint=suggest(format, FORMATS))
    metrics, layout = Metrics(format=format), FORMATS[format]
    for source, data in documents(folder, layout.include, layout.skip, metrics.problems):
        if format in ("needle", "json") and member(data, "needle_format") == 1:
            _add_needles(metrics, source, data)
            metrics.raw[source] = abridged({key: value for key, value in data.items() if key != "probes"})
        elif format in ("aiperf", "json") and is_aiperf_summary(data):
            summary = from_aiperf(source, data, folder)
            metrics.measurements.append(summary.measurement)
            metrics.problems += summary.judged(max_failed, least_tokens)
            metrics.raw[source] = abridged(data)
        elif format in ("vllm-bench", "sa-bench", "sglang-bench", "json") and is_vllm_summary(data):
            summary = from_vllm(source, data, max_failed=max_failed, least_tokens=least_tokens)
            metrics.measurements.append(summary.measurement)
            # A script of the user's that counts only its successes answers for the rest with its exit status,
            # unless the recipe expects failures.
            is_own = format == "json" and not max_failed and tells_only_of_successes(data)
            if not (is_own and summary.measurement.completed and summary.measurement.requests_per_s):
                metrics.problems += summary.judged(max_failed, least_tokens)
            metrics.raw[source] = abridged({key: value for key, value in data.items() if key not in PER_REQUEST})
        elif format == "json" and data not in (None, {}, [], ""):
            metrics.raw[source] = abridged(data)
    if format == "json":
        _add_values(metrics)
    if not metrics.raw and not metrics.problems:
        metrics.problems.append(f"the benchmark left no results: expected {layout.wanted} in {folder}")
    return _without_secrets(metrics)


def _without_secrets(metrics: Metrics) -> Metrics:
    """A client may also name a file after one."""
    metrics.problems = list(map(hide, metrics.problems))
    metrics.raw = {hide(source): data for source, data in metrics.raw.items()}
    metrics.values = {hide(path): value for path, value in metrics.values.items()}
    for measurement in metrics.measurements:
        measurement.source = hide(measurement.source)
    for probe in metrics.needles:
        probe.detail = text(probe.detail)
    return metrics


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
