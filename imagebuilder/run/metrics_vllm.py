"""The summaries of `vllm bench serve` and of its relatives, sa-bench and SGLang's client, in common terms."""

from __future__ import annotations

import re
from typing import Any

from imagebuilder.model.result import Measurement
from imagebuilder.run.metrics_files import count, member, number, text
from imagebuilder.run.metrics_serving import Summary, Unfinished, fewest_tokens

_LATENCY = re.compile(r"(mean|median|std|p[\d.]+)_(ttft|tpot|itl|e2el|e2e_latency)_ms")
_OUR_NAMES = {"p50": "median", "e2e_latency": "e2el"}
PER_REQUEST = (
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
_ONLY_SGLANG = "total_output_tokens_retokenized"
# Through its own API, SGLang's client has the server's count of each answer.
_SGLANG_OWN_API = ("sglang", "sglang-native")
_RETOKENIZING_SLACK = 0.2


def is_vllm_summary(data: Any) -> bool:
    return isinstance(data, dict) and data.keys() >= {"completed", "request_throughput"}


def is_of_a_known_client(data: dict[str, Any]) -> bool:
    """Whether it has more of their keys than a script of the user's has by chance."""
    return not data.keys().isdisjoint({"errors", "failed", "num_prompts", "total_output_tokens", "output_throughput"})


def from_vllm(source: str, data: dict[str, Any], *, max_failed: float, least_tokens: int | None) -> Summary:
    measurement = Measurement(
        source=source,
        model=text(data.get("model_id")),
        concurrency=count(data.get("max_concurrency")),
        completed=count(data.get("completed")),
        failed=_failed(data),
        duration_s=number(data.get("duration")),
        input_tokens=number(data.get("total_input_tokens")),
        output_tokens=number(data.get("total_output_tokens")),
        requests_per_s=number(data.get("request_throughput")),
        output_tokens_per_s=number(data.get("output_throughput")),
        total_tokens_per_s=number(data.get("total_token_throughput", data.get("total_throughput"))),
        latency_ms=_latencies(data),
    )
    advice = "it has none of `failed`, `num_prompts` and `errors`; SGLang's client needs --output-details"
    summary = Summary(measurement, advice=advice)
    if error := next(filter(None, map(text, _listed(data, "errors"))), None):
        summary.causes.append(error)
    summary.take_out(_unfinished(data, fewest_tokens(least_tokens)))
    if data.get("backend") not in (None, *_SGLANG_OWN_API):
        _believe_the_texts(summary, number(data.get(_ONLY_SGLANG)), max(max_failed, _RETOKENIZING_SLACK))
    return summary


def _listed(data: dict[str, Any], key: str) -> list[Any]:
    value = data.get(key)
    return value if isinstance(value, list) else []


def _latencies(data: dict[str, Any]) -> dict[str, dict[str, float]]:
    latency: dict[str, dict[str, float]] = {}
    for key, value in data.items():
        if (match := _LATENCY.fullmatch(key)) and (milliseconds := number(value)) is not None:
            statistic, name = (_OUR_NAMES.get(word, word) for word in match.groups())
            latency.setdefault(name, {})[statistic] = milliseconds
    # With no samples the clients write zeros, which would read as the best latency ever.
    return {name: statistics for name, statistics in latency.items() if any(statistics.values())}


def _failed(data: dict[str, Any]) -> int | None:
    """The most that anything in the summary points to, or None if nothing does."""
    completed, errors = count(data.get("completed")), data.get("errors")
    signs = [count(data.get("failed")), count(errors)]
    if isinstance(errors, list):
        signs.append(sum(map(bool, errors)))
    # A failure may have no text. A data set may hold fewer prompts than were asked for, so the lists come first.
    sent = max(len(_listed(data, key)) for key in PER_REQUEST)
    if completed is not None:
        asked = sent if sent >= max(completed, 1) else count(data.get("num_prompts"))
        signs.append(None if asked is None else max(asked - completed, 0))
    return max((sign for sign in signs if sign is not None), default=None)


def _unfinished(data: dict[str, Any], fewest: float) -> list[Unfinished]:
    """The successes that hold fewer tokens than that."""
    found = []
    for index, length in enumerate(_listed(data, "output_lens")):
        tokens = number(length)
        if tokens is None or member(data, "errors", index):
            continue
        # SGLang's client credits an answer in which no token came with the length that it asked for.
        is_empty = _ONLY_SGLANG in data and member(data, "ttfts", index) == 0
        if is_empty or tokens < fewest:
            found.append(Unfinished(number(member(data, "input_lens", index)) or 0, tokens))
    # A failure with no text has no tokens either, and is counted already.
    silent = len(_listed(data, "output_lens")) - (count(data.get("completed")) or 0)
    silent -= sum(map(bool, _listed(data, "errors")))
    return sorted(found, key=lambda request: request.output_tokens)[max(silent, 0) :]


def _believe_the_texts(summary: Summary, in_texts: float | None, slack: float) -> None:
    """Through OpenAI's API, SGLang's client asks for no count, and takes the asked length for each answer's."""
    credited = summary.measurement.output_tokens
    if in_texts is None or credited is None or in_texts >= credited:
        return
    summary.take_out_tokens(0, credited - in_texts)
    if in_texts < credited * (1 - slack):
        summary.problems.append(f"answers were cut short: they hold {in_texts:.0f} of {credited:.0f} tokens")
