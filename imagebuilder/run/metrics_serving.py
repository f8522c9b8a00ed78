"""The summaries of `vllm bench serve` (and of sa-bench, its fork) and of AIPerf, in common terms."""

from __future__ import annotations

import re
from typing import Any

from imagebuilder.model.result import Measurement
from imagebuilder.run.metrics_files import count, member, number

_VLLM_LATENCY = re.compile(r"(mean|median|std|p[\d.]+)_(ttft|tpot|itl|e2el)_ms")
VLLM_PER_REQUEST = (
    "input_lens",
    "output_lens",
    "start_times",
    "ttfts",
    "itls",
    "latencies",
    "queue_times",
    "server_queue_times",
    "server_ttfts",
    "generated_texts",
    "errors",
)

# AIPerf's inter-token latency is a request's average, which vLLM calls TPOT; vLLM's ITL is the gap between chunks.
_AIPERF_LATENCY = {
    "ttft": "time_to_first_token",
    "tpot": "inter_token_latency",
    "itl": "inter_chunk_latency",
    "e2el": "request_latency",
}
_AIPERF_STATISTIC = {"avg": "mean", "p50": "median", **{name: name for name in ("std", "p75", "p90", "p95", "p99")}}
_MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3, "sec": 1e3}


def is_vllm_summary(data: Any) -> bool:
    return isinstance(data, dict) and data.keys() >= {"completed", "request_throughput"}


def from_vllm(source: str, data: dict[str, Any]) -> tuple[Measurement, str | None]:
    """The measurement, and the first request's error if the file has one."""
    latency: dict[str, dict[str, float]] = {}
    for key, value in data.items():
        if (match := _VLLM_LATENCY.fullmatch(key)) and (milliseconds := number(value)) is not None:
            latency.setdefault(match[2], {})["median" if match[1] == "p50" else match[1]] = milliseconds
    completed, failed, asked = (count(data.get(key)) for key in ("completed", "failed", "num_prompts"))
    if failed is None and completed is not None and asked is not None:
        failed = max(asked - completed, 0)
    errors = data.get("errors")
    measurement = Measurement(
        source=source,
        model=_text(data.get("model_id")),
        concurrency=count(data.get("max_concurrency")),
        completed=completed,
        failed=failed,
        duration_s=number(data.get("duration")),
        input_tokens=number(data.get("total_input_tokens")),
        output_tokens=number(data.get("total_output_tokens")),
        requests_per_s=number(data.get("request_throughput")),
        output_tokens_per_s=number(data.get("output_throughput")),
        total_tokens_per_s=number(data.get("total_token_throughput")),
        # With no samples vLLM writes zeros, which would read as the best latency ever.
        latency_ms={name: statistics for name, statistics in latency.items() if any(statistics.values())},
    )
    return measurement, next(filter(None, map(_text, errors)), None) if isinstance(errors, list) else None


def is_aiperf_summary(data: Any) -> bool:
    return isinstance(data, dict) and any(
        isinstance(data.get(key), dict) for key in ("request_count", "error_request_count")
    )


def from_aiperf(source: str, data: dict[str, Any]) -> tuple[Measurement, str | None]:
    def average(name: str) -> float | None:
        return number(member(data, name, "avg"))

    def milliseconds(name: str, statistic: str) -> float | None:
        value, scale = number(member(data, name, statistic)), _MILLISECONDS.get(str(member(data, name, "unit")))
        return None if value is None or scale is None else number(value * scale)

    latency = {
        ours: {
            statistic: value
            for key, statistic in _AIPERF_STATISTIC.items()
            if (value := milliseconds(theirs, key)) is not None
        }
        for ours, theirs in _AIPERF_LATENCY.items()
    }
    duration = milliseconds("benchmark_duration", "avg")
    tokens_in, tokens_out = average("total_isl"), average("total_osl")
    total = average("total_token_throughput")
    if total is None and duration and tokens_in is not None and tokens_out is not None:
        total = number((tokens_in + tokens_out) * 1000 / duration)
    config = data.get("input_config")
    measurement = Measurement(
        source=source,
        model=_text(member(config, "models", "items", 0, "name") or member(config, "endpoint", "model_names", 0)),
        concurrency=_aiperf_concurrency(config),
        # AIPerf leaves out a count that is zero.
        completed=count(average("request_count")) or 0,
        failed=count(average("error_request_count")) or 0,
        duration_s=duration and duration / 1000,
        input_tokens=tokens_in,
        output_tokens=tokens_out,
        requests_per_s=average("request_throughput"),
        output_tokens_per_s=average("output_token_throughput"),
        total_tokens_per_s=total,
        latency_ms={name: statistics for name, statistics in latency.items() if statistics},
    )
    return measurement, _text(member(data, "error_summary", 0, "error_details", "message"))


def aiperf_cut_short(data: dict[str, Any]) -> str | None:
    if data.get("was_cancelled"):
        return "AIPerf was cancelled before it finished"
    if data.get("is_complete") is False:
        return f"AIPerf did not finish: {data.get('incomplete_reason') or 'it gives no reason'}"
    return None


def _aiperf_concurrency(config: Any) -> int | None:
    """Newer releases list phases; older ones have one `loadgen` table."""
    phases = member(config, "phases")
    for phase in reversed(phases) if isinstance(phases, list) else ():
        if not member(phase, "exclude_from_results"):
            return count(member(phase, "concurrency"))
    return count(member(config, "loadgen", "concurrency"))


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None
