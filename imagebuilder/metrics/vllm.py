"""The summaries of `vllm bench serve` and of its relatives, sa-bench and SGLang's client, in common terms."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import Any

from imagebuilder.metrics.files import count, member, number, text
from imagebuilder.metrics.serving import Summary, Unfinished, fewest_tokens
from imagebuilder.model.result import Measurement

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
# What scripts of one's own call these counts.
_FAILED = re.compile(
    r"((n|num|total|requests)_)?(failed|failures|errors|refused)(_requests)?|(fail|failure|error)_count"
)
_FAILED_SHARE = ("error_rate", "failure_rate")
_SENT = ("num_prompts", "num_requests", "total_requests", "requests_sent", "sent")


def is_vllm_summary(data: Any) -> bool:
    return isinstance(data, dict) and data.keys() >= {"completed", "request_throughput"}


def tells_only_of_successes(data: dict[str, Any]) -> bool:
    """Whether it has no word of requests that were sent or failed, nor of tokens, which only a client counts."""
    telling = {*_SENT, *_FAILED_SHARE, "total_output_tokens", "output_throughput"}
    return data.keys().isdisjoint(telling) and not any(map(_FAILED.fullmatch, data))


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
    fewest = fewest_tokens(least_tokens)
    in_texts = None if data.get("backend") in (None, *_SGLANG_OWN_API) else number(data.get(_ONLY_SGLANG))
    cut_off = {} if in_texts is None else _cut_off(data, in_texts, fewest)
    summary.take_out(_unfinished(data, fewest, cut_off))
    if in_texts is not None:
        _believe_the_texts(summary, in_texts - sum(cut_off.values()), max(max_failed, _RETOKENIZING_SLACK))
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
    completed = count(data.get("completed"))
    stated_failures = [value for key, value in data.items() if _FAILED.fullmatch(key)]
    signs = [sum(map(bool, value)) if isinstance(value, list) else count(value) for value in stated_failures]
    signs += [0 for key in _FAILED_SHARE if number(data.get(key)) == 0]
    # A failure may have no text. A data set may hold fewer prompts than were asked for, so the lists come first.
    sent = max(len(_listed(data, key)) for key in PER_REQUEST)
    if completed is not None:
        stated = next((count(data[key]) for key in _SENT if key in data), None)
        asked = sent if sent >= max(completed, 1) else stated
        signs.append(None if asked is None else max(asked - completed, 0))
    return max((sign for sign in signs if sign is not None), default=None)


def _cut_off(data: dict[str, Any], in_texts: float, fewest: float) -> dict[int, int]:
    """The answers whose texts show them to hold fewer tokens than that, by position, each with about how many.

    A token may be one letter, and a chunk may hold many tokens, so both the text and its chunks must be too few.
    """
    sizes = [len(answer) if isinstance(answer, str) else 0 for answer in _listed(data, "generated_texts")]
    tokens_a_letter = in_texts / max(sum(sizes), 1)
    found = {}
    for index, (size, gaps) in enumerate(zip(sizes, _listed(data, "itls"), strict=False)):
        tokens = round(size * tokens_a_letter)
        if size and isinstance(gaps, list) and max(tokens, len(gaps) + 1) < fewest:
            found[index] = tokens
    return found


def _unfinished(data: dict[str, Any], fewest: float, cut_off: Container[int]) -> list[Unfinished]:
    """The successes that hold fewer tokens than that, or are known to be cut off."""
    found = []
    for index, length in enumerate(_listed(data, "output_lens")):
        tokens = number(length)
        if tokens is None or member(data, "errors", index):
            continue
        # SGLang's client credits an answer in which no token came with the length that it asked for.
        is_empty = _ONLY_SGLANG in data and member(data, "ttfts", index) == 0
        if is_empty or index in cut_off or tokens < fewest:
            found.append(Unfinished(number(member(data, "input_lens", index)) or 0, tokens))
    # A failure with no text has no tokens either, and is counted already.
    silent = len(_listed(data, "output_lens")) - (count(data.get("completed")) or 0)
    silent -= sum(map(bool, _listed(data, "errors")))
    return sorted(found, key=lambda request: request.output_tokens)[max(silent, 0) :]


def _believe_the_texts(summary: Summary, in_texts: float, slack: float) -> None:
    """Through OpenAI's API, SGLang's client asks for no count, and takes the asked length for each answer's."""
    credited = summary.measurement.output_tokens
    if credited is None or in_texts >= credited:
        return
    summary.take_out_tokens(0, credited - in_texts)
    if in_texts < credited * (1 - slack):
        summary.problems.append(f"answers were cut short: they hold {in_texts:.0f} of {credited:.0f} tokens")
