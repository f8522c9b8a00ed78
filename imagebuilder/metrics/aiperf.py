"""AIPerf's summary, and its records of single requests."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from imagebuilder.metrics.reader import ClientOutput, RequestLimits
from imagebuilder.metrics.serving import SHORTEST_SHARE, Summary, Unfinished
from imagebuilder.metrics.values import abridged, count, listed, member, number, text
from imagebuilder.model.result import Measurement, Metrics

# AIPerf's inter-token latency is a request's average, which vLLM calls TPOT.
# vLLM's ITL is the gap between chunks.
_LATENCIES = {
    "ttft": "time_to_first_token",
    "tpot": "inter_token_latency",
    "itl": "inter_chunk_latency",
    "e2el": "request_latency",
}
_STATISTICS = {"mean": "avg", "median": "p50", "std": "std", "p75": "p75", "p90": "p90", "p95": "p95", "p99": "p99"}
_MILLISECONDS_PER_UNIT = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3, "sec": 1e3}

_SUCCESSES = "request_count"
_ERRORS = "error_request_count"
# Its scenarios leave a request that was refused for its length out of both successes and errors.
_SKIPPED = "skipped_context_overflow_count"

# By how many percent an answer's length may differ from the asked one. It is negative.
_SHORTEST_PERCENT = (SHORTEST_SHARE - 1) * 100
_LONGEST_RECORD = 2**26


def read(metrics: Metrics, output: ClientOutput, limits: RequestLimits) -> bool:
    """Add the measurement of an AIPerf summary, and each reason why it is no success."""
    data = output.data
    if not _is_summary(data):
        return False
    summary = Summary(_measurement(output.source, data))
    if objection := _own_objection(data):
        summary.problems.append(objection)
    _count_requests(summary, data)
    _take_out_short_answers(summary, output)
    metrics.measurements.append(summary.measurement)
    metrics.problems += summary.all_problems(limits)
    metrics.raw[output.source] = abridged(data)
    return True


def _is_summary(data: Any) -> bool:
    return any(isinstance(member(data, key), dict) for key in (_SUCCESSES, _ERRORS, _SKIPPED))


def _measurement(source: str, data: dict[str, Any]) -> Measurement:
    config = data.get("input_config")
    model = member(config, "models", "items", 0, "name") or member(config, "endpoint", "model_names", 0)
    duration_ms = _milliseconds(data, "benchmark_duration", "avg")
    measurement = Measurement(
        source=source,
        model=text(model),
        concurrency=_concurrency(config),
        input_tokens=_average(data, "total_isl"),
        output_tokens=_average(data, "total_osl"),
        requests_per_s=_average(data, "request_throughput"),
        output_tokens_per_s=_average(data, "output_token_throughput"),
        total_tokens_per_s=_average(data, "total_token_throughput"),
        latency_ms=_latencies(data),
    )
    if duration_ms is not None:
        measurement.duration_s = duration_ms / 1000
    if duration_ms and measurement.total_tokens_per_s is None:
        measurement.total_tokens_per_s = _total_token_rate(measurement, duration_ms)
    return measurement


def _total_token_rate(measurement: Measurement, duration_ms: float) -> float | None:
    if measurement.input_tokens is None or measurement.output_tokens is None:
        return None
    return number((measurement.input_tokens + measurement.output_tokens) * 1000 / duration_ms)


def _average(data: dict[str, Any], metric: str) -> float | None:
    """Return a metric's `avg`, where AIPerf also puts a metric that has only one value."""
    return number(member(data, metric, "avg"))


def _milliseconds(data: dict[str, Any], metric: str, statistic: str) -> float | None:
    value = number(member(data, metric, statistic))
    scale = _MILLISECONDS_PER_UNIT.get(str(member(data, metric, "unit")))
    if value is None or scale is None:
        return None
    return number(value * scale)


def _latencies(data: dict[str, Any]) -> dict[str, dict[str, float]]:
    latency: dict[str, dict[str, float]] = {}
    for name, their_name in _LATENCIES.items():
        for statistic, their_statistic in _STATISTICS.items():
            value = _milliseconds(data, their_name, their_statistic)
            if value is not None:
                latency.setdefault(name, {})[statistic] = value
    return latency


def _concurrency(config: Any) -> int | None:
    """Return the concurrency of the last phase that is measured."""
    for phase in reversed(listed(member(config, "phases"))):
        if not member(phase, "exclude_from_results"):
            return count(member(phase, "concurrency"))
    return None


def _own_objection(data: dict[str, Any]) -> str | None:
    """Return what AIPerf itself holds against the run, if anything."""
    if data.get("was_cancelled"):
        return "AIPerf was cancelled before it finished"
    if data.get("is_complete") is False:
        return f"AIPerf did not finish: {text(data.get('incomplete_reason')) or 'it gives no reason'}"
    if member(data, "metadata", "submission_valid") is not False:
        return None
    reasons = listed(member(data, "metadata", "submission_invalid_reasons"))
    # With --unsafe-override the recipe has asked for a run outside the scenario's rules, such as a
    # short one.
    if reasons == ["unsafe_override"]:
        return None
    named = ", ".join(filter(None, map(text, reasons)))
    return f"AIPerf marks the run as invalid: {named or 'it gives no reason'}"


def _count_requests(summary: Summary, data: dict[str, Any]) -> None:
    """Fill in how many requests succeeded and failed, and why they failed."""
    errors = _request_count(data, _ERRORS)
    skipped = _request_count(data, _SKIPPED)
    summary.measurement.completed = _request_count(data, _SUCCESSES)
    if errors is not None and skipped is not None:
        summary.measurement.failed = errors + skipped
    if skipped:
        summary.causes.append(f"the server refused {skipped} for their length")
    if error := text(member(data, "error_summary", 0, "error_details", "message")):
        summary.causes.append(error)


def _request_count(data: dict[str, Any], metric: str) -> int | None:
    if metric not in data:
        return 0  # AIPerf leaves out a count that is zero.
    return count(member(data, metric, "avg"))


def _take_out_short_answers(summary: Summary, output: ClientOutput) -> None:
    """Count as failed the answers that are empty or cut short.

    The records of single requests are large, and are read only if the summary shows such answers.
    """
    completed = summary.measurement.completed
    ignores_eos = _ignores_eos(member(output.data, "input_config", "endpoint"))
    if not completed or not _some_fell_short(output.data, completed, ignores_eos):
        return
    records = output.folder / re.sub(r"(_aiperf)?\.json$", ".jsonl", output.source)
    if unfinished := _unfinished(records, ignores_eos):
        summary.take_out(unfinished)
    else:
        summary.measurement.failed = None
        summary.advice = f"some answers are empty or cut short, and {records.name} does not say how many"


def _ignores_eos(endpoint: Any) -> bool:
    """Return whether the server was told not to stop before the asked length."""
    extra = member(endpoint, "extra")
    # It is a table, or in older releases a list of pairs.
    pairs = listed(extra)
    if isinstance(extra, dict):
        pairs = list(extra.items())
    return any(member(pair, 0) == "ignore_eos" and str(member(pair, 1)).lower() == "true" for pair in pairs)


def _some_fell_short(data: dict[str, Any], completed: int, ignores_eos: bool) -> bool:
    lengths = data.get("output_sequence_length")
    # Under --use-server-token-count, a stream that ends before its usage is a success of no length.
    with_length = count(member(lengths, "count"))
    if with_length is not None and with_length < completed:
        return True
    if number(member(lengths, "min")) == 0:
        return True
    # An answer that may stop by itself can be as short as the model likes.
    return ignores_eos and _is_short(member(data, "osl_mismatch_diff_pct", "min"))


def _is_short(percent_off: object) -> bool:
    found = number(percent_off)
    return found is not None and found < _SHORTEST_PERCENT


def _unfinished(records: Path, ignores_eos: bool) -> list[Unfinished]:
    """Return the successes that fell short, or none if the records cannot be read."""
    if records.is_symlink() or not records.is_file():
        return []
    found = []
    try:
        with records.open("rb") as file:
            while line := file.readline(_LONGEST_RECORD):
                record = json.loads(line)
                if _is_measured_success(record) and _fell_short(record, ignores_eos):
                    prompt_tokens = _tokens(record, "input_sequence_length")
                    found.append(Unfinished(prompt_tokens, _tokens(record, "output_sequence_length")))
    except (OSError, ValueError, RecursionError):
        return []
    return found


def _is_measured_success(record: Any) -> bool:
    about = member(record, "metadata")
    is_measured = member(about, "benchmark_phase") in (None, "profiling")
    has_failed = member(record, "error") or member(about, "context_overflow_skip")
    return is_measured and not has_failed


def _fell_short(record: Any, ignores_eos: bool) -> bool:
    if not _tokens(record, "output_sequence_length"):
        return True
    return ignores_eos and _is_short(member(record, "metrics", "osl_mismatch_diff_pct", "value"))


def _tokens(record: Any, metric: str) -> float:
    """Return one of a request's lengths. One that is missing was never added to a total."""
    return number(member(record, "metrics", metric, "value")) or 0
