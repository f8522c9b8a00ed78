"""AIPerf's summary, in common terms."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from imagebuilder.metrics.files import count, member, number, text
from imagebuilder.metrics.serving import SHORTEST_SHARE, Summary, Unfinished
from imagebuilder.model.result import Measurement

# AIPerf's inter-token latency is a request's average, which vLLM calls TPOT; vLLM's ITL is the gap between chunks.
_LATENCY = {
    "ttft": "time_to_first_token",
    "tpot": "inter_token_latency",
    "itl": "inter_chunk_latency",
    "e2el": "request_latency",
}
_STATISTIC = {"avg": "mean", "p50": "median", **{name: name for name in ("std", "p75", "p90", "p95", "p99")}}
_MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3, "sec": 1e3}
# Its scenarios leave a request that was refused for its length out of both successes and errors.
_SKIPPED = "skipped_context_overflow_count"
_COUNTS = ("request_count", "error_request_count", _SKIPPED)
_SHORTEST_PERCENT = (SHORTEST_SHARE - 1) * 100
_LONGEST_RECORD = 2**26


def is_aiperf_summary(data: Any) -> bool:
    return isinstance(data, dict) and any(isinstance(data.get(key), dict) for key in _COUNTS)


def from_aiperf(source: str, data: dict[str, Any], folder: Path) -> Summary:
    """`source` is the summary's path in the folder. Single requests are read if it shows that some fell short."""
    # AIPerf leaves out a count that is zero.
    completed, errors, skipped = (count(member(data, key, "avg")) if key in data else 0 for key in _COUNTS)
    summary = Summary(_measurement(source, data), problems=list(_objections(data)))
    summary.measurement.completed = completed
    if errors is not None and skipped is not None:
        summary.measurement.failed = errors + skipped
    if skipped:
        summary.causes.append(f"the server refused {skipped} for their length")
    if error := text(member(data, "error_summary", 0, "error_details", "message")):
        summary.causes.append(error)
    must_run_on = _ignores_eos(member(data, "input_config", "endpoint"))
    if completed and _some_fell_short(data, completed, must_run_on):
        records = folder / re.sub(r"(_aiperf)?\.json$", ".jsonl", source)
        if unfinished := _unfinished(records, must_run_on):
            summary.take_out(unfinished)
        else:
            summary.measurement.failed = None
            summary.advice = f"some answers are empty or cut short, and {records.name} does not say how many"
    return summary


def _measurement(source: str, data: dict[str, Any]) -> Measurement:
    def average(name: str) -> float | None:
        return number(member(data, name, "avg"))

    def milliseconds(name: str, statistic: str) -> float | None:
        value, scale = number(member(data, name, statistic)), _MILLISECONDS.get(str(member(data, name, "unit")))
        return None if value is None or scale is None else number(value * scale)

    latency = {
        ours: {
            statistic: value
            for key, statistic in _STATISTIC.items()
            if (value := milliseconds(theirs, key)) is not None
        }
        for ours, theirs in _LATENCY.items()
    }
    duration = milliseconds("benchmark_duration", "avg")
    tokens_in, tokens_out = average("total_isl"), average("total_osl")
    total = average("total_token_throughput")
    if total is None and duration and tokens_in is not None and tokens_out is not None:
        total = number((tokens_in + tokens_out) * 1000 / duration)
    config = data.get("input_config")
    return Measurement(
        source=source,
        model=text(member(config, "models", "items", 0, "name") or member(config, "endpoint", "model_names", 0)),
        concurrency=_concurrency(config),
        duration_s=duration and duration / 1000,
        input_tokens=tokens_in,
        output_tokens=tokens_out,
        requests_per_s=average("request_throughput"),
        output_tokens_per_s=average("output_token_throughput"),
        total_tokens_per_s=total,
        latency_ms={name: statistics for name, statistics in latency.items() if statistics},
    )


def _concurrency(config: Any) -> int | None:
    """Return the concurrency of the last phase that is measured."""
    phases = member(config, "phases")
    for phase in reversed(phases) if isinstance(phases, list) else ():
        if not member(phase, "exclude_from_results"):
            return count(member(phase, "concurrency"))
    return None


def _objections(data: dict[str, Any]) -> Iterator[str]:
    """What AIPerf itself holds against the run."""
    if data.get("was_cancelled"):
        yield "AIPerf was cancelled before it finished"
    elif data.get("is_complete") is False:
        yield f"AIPerf did not finish: {text(data.get('incomplete_reason')) or 'it gives no reason'}"
    elif member(data, "metadata", "submission_valid") is False:
        reasons = member(data, "metadata", "submission_invalid_reasons")
        # With --unsafe-override the recipe has asked for a run outside the scenario's rules, such as a short one.
        if reasons != ["unsafe_override"]:
            named = ", ".join(filter(None, map(text, reasons))) if isinstance(reasons, list) else ""
            yield f"AIPerf marks the run as invalid: {named or 'it gives no reason'}"


def _ignores_eos(endpoint: Any) -> bool:
    """Whether the server was told not to stop before the asked length. Older releases list pairs."""
    extra = member(endpoint, "extra")
    pairs = extra.items() if isinstance(extra, dict) else extra if isinstance(extra, list) else ()
    return any(member(pair, 0) == "ignore_eos" and str(member(pair, 1)).lower() == "true" for pair in pairs)


def _some_fell_short(data: dict[str, Any], completed: int, must_run_on: bool) -> bool:
    lengths = data.get("output_sequence_length")
    # Under --use-server-token-count, a stream that ends before its usage is a success of no length.
    measured = count(member(lengths, "count"))
    if (measured is not None and measured < completed) or number(member(lengths, "min")) == 0:
        return True
    return must_run_on and _is_short(member(data, "osl_mismatch_diff_pct", "min"))


def _is_short(percent_off: object) -> bool:
    found = number(percent_off)
    return found is not None and found < _SHORTEST_PERCENT


def _unfinished(records: Path, must_run_on: bool) -> list[Unfinished]:
    """The measured requests that count as successes and fell short. Nothing, if the records cannot be read."""
    if records.is_symlink() or not records.is_file():
        return []
    found = []
    try:
        with records.open("rb") as file:
            while line := file.readline(_LONGEST_RECORD):
                record = json.loads(line)
                tokens = number(member(record, "metrics", "output_sequence_length", "value"))
                is_short = must_run_on and _is_short(member(record, "metrics", "osl_mismatch_diff_pct", "value"))
                if _is_a_success(record) and (is_short or not tokens):
                    prompt = number(member(record, "metrics", "input_sequence_length", "value"))
                    # What has no length was never added to a total.
                    found.append(Unfinished(prompt or 0, tokens or 0))
    except (OSError, ValueError, RecursionError):
        return []
    return found


def _is_a_success(record: Any) -> bool:
    about = member(record, "metadata")
    is_measured = member(about, "benchmark_phase") in (None, "profiling")
    return is_measured and not (member(record, "error") or member(about, "context_overflow_skip"))
