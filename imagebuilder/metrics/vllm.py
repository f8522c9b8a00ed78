"""The summaries of `vllm bench serve` and of its relatives, sa-bench and SGLang's client."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import Any

from imagebuilder.metrics.reader import ClientOutput, RequestLimits
from imagebuilder.metrics.serving import Summary, Unfinished, fewest_tokens
from imagebuilder.metrics.values import abridged, count, listed, member, number, text
from imagebuilder.model.result import Measurement, Metrics

_LATENCY = re.compile(r"(mean|median|std|p[\d.]+)_(ttft|tpot|itl|e2el|e2e_latency)_ms")
_OUR_NAMES = {"p50": "median", "e2e_latency": "e2el"}
# Lists with an item for each request. result.json does not keep them.
_PER_REQUEST = (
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

# The tokens that the answers' texts hold. Only SGLang's client writes it.
_RETOKENIZED = "total_output_tokens_retokenized"
# Through its own API, SGLang's client has the server's count of each answer.
_SGLANG_OWN_API = ("sglang", "sglang-native")
# How far the tokens of the texts may fall short of those that were generated.
_RETOKENIZING_SLACK = 0.2

# What users' own scripts call these counts.
_FAILED = re.compile(
    r"((n|num|total|requests)_)?(failed|failures|errors|refused)(_requests)?|(fail|failure|error)_count"
)
_FAILED_SHARE = ("error_rate", "failure_rate")
_SENT = ("num_prompts", "num_requests", "total_requests", "requests_sent", "sent")


def read(metrics: Metrics, output: ClientOutput, limits: RequestLimits) -> bool:
    """Add the measurement of a summary, and each reason why it is no success."""
    if not _is_summary(output.data):
        return False
    summary = _add_summary(metrics, output, limits)
    metrics.problems += summary.all_problems(limits)
    return True


def read_from_any_script(metrics: Metrics, output: ClientOutput, limits: RequestLimits) -> bool:
    """Like `read`, for a summary that a user's own script may have written.

    A script that counts only its successes answers for the other requests with its exit status,
    unless the recipe expects failures.
    """
    if not _is_summary(output.data):
        return False
    summary = _add_summary(metrics, output, limits)
    has_successes = summary.measurement.completed and summary.measurement.requests_per_s
    exit_status_decides = not limits.max_failed and _tells_only_of_successes(output.data)
    if not (has_successes and exit_status_decides):
        metrics.problems += summary.all_problems(limits)
    return True


def _is_summary(data: Any) -> bool:
    return isinstance(data, dict) and data.keys() >= {"completed", "request_throughput"}


def _tells_only_of_successes(data: dict[str, Any]) -> bool:
    """Return whether it says nothing of sent or failed requests, nor of tokens, which clients count."""
    telling = {*_SENT, *_FAILED_SHARE, "total_output_tokens", "output_throughput"}
    return not any(key in telling or _FAILED.fullmatch(key) for key in data)


def _add_summary(metrics: Metrics, output: ClientOutput, limits: RequestLimits) -> Summary:
    data = output.data
    advice = "it has none of `failed`, `num_prompts` and `errors`; SGLang's client needs --output-details"
    summary = Summary(_measurement(output.source, data), advice=advice)
    if error := _first_error(data):
        summary.causes.append(error)
    _take_out_short_answers(summary, data, limits)
    metrics.measurements.append(summary.measurement)
    metrics.raw[output.source] = abridged({key: value for key, value in data.items() if key not in _PER_REQUEST})
    return summary


def _measurement(source: str, data: dict[str, Any]) -> Measurement:
    return Measurement(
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


def _latencies(data: dict[str, Any]) -> dict[str, dict[str, float]]:
    """Turn keys such as `p99_ttft_ms` into a table of statistics for each kind of latency."""
    latency: dict[str, dict[str, float]] = {}
    for key, value in data.items():
        match = _LATENCY.fullmatch(key)
        milliseconds = number(value)
        if match and milliseconds is not None:
            statistic, name = (_OUR_NAMES.get(word, word) for word in match.groups())
            latency.setdefault(name, {})[statistic] = milliseconds
    # With no samples the clients write zeros, which would read as the best latency ever.
    return {name: statistics for name, statistics in latency.items() if any(statistics.values())}


def _first_error(data: dict[str, Any]) -> str | None:
    for error in listed(data.get("errors")):
        if message := text(error):
            return message
    return None


def _failed(data: dict[str, Any]) -> int | None:
    """Return the most failures that anything in the summary points to, or None if nothing does."""
    counts = [_stated_failures(value) for key, value in data.items() if _FAILED.fullmatch(key)]
    if any(number(data.get(key)) == 0 for key in _FAILED_SHARE):
        counts.append(0)
    # A failure may have no text, so what was sent and did not complete counts too.
    counts.append(_not_completed(data))
    return max((found for found in counts if found is not None), default=None)


def _stated_failures(value: object) -> int | None:
    """Read a count, or a list of errors in which a success is empty."""
    if isinstance(value, list):
        return len([error for error in value if error])
    return count(value)


def _not_completed(data: dict[str, Any]) -> int | None:
    completed = count(data.get("completed"))
    if completed is None:
        return None
    # A data set may hold fewer prompts than were asked for, so the lists come first.
    in_lists = max(len(listed(data.get(key))) for key in _PER_REQUEST)
    if in_lists >= max(completed, 1):
        return in_lists - completed
    stated = next((count(data[key]) for key in _SENT if key in data), None)
    if stated is None:
        return None
    return max(stated - completed, 0)


def _take_out_short_answers(summary: Summary, data: dict[str, Any], limits: RequestLimits) -> None:
    """Count as failed the answers that are empty or cut short."""
    fewest = fewest_tokens(limits)
    in_texts = _tokens_in_texts(data)
    if in_texts is None:
        summary.take_out(_unfinished(data, fewest, cut_off=()))
        return
    cut_off = _cut_off(data, in_texts, fewest)
    summary.take_out(_unfinished(data, fewest, cut_off))
    in_other_texts = in_texts - sum(cut_off.values())
    _limit_output_tokens(summary, in_other_texts, slack=max(limits.max_failed, _RETOKENIZING_SLACK))


def _tokens_in_texts(data: dict[str, Any]) -> float | None:
    """Return the tokens in the answers' texts, if those are a better guide than the client's count.

    Through OpenAI's API, SGLang's client asks the server for no count, and credits each answer with
    the length that it asked for.
    """
    if data.get("backend") in (None, *_SGLANG_OWN_API):
        return None
    return number(data.get(_RETOKENIZED))


def _cut_off(data: dict[str, Any], in_texts: float, fewest: float) -> dict[int, int]:
    """Return the position of each answer whose text is too short, with about how many tokens it has."""
    sizes = [_length(answer) for answer in listed(data.get("generated_texts"))]
    tokens_per_letter = in_texts / max(sum(sizes), 1)
    found = {}
    for index, (size, gaps) in enumerate(zip(sizes, listed(data.get("itls")), strict=False)):
        tokens = round(size * tokens_per_letter)
        if not size or not isinstance(gaps, list):
            continue
        # A token may be one letter, and a chunk may hold many tokens, so both must be too few.
        chunks = len(gaps) + 1
        if tokens < fewest and chunks < fewest:
            found[index] = tokens
    return found


def _length(answer: object) -> int:
    if isinstance(answer, str):
        return len(answer)
    return 0


def _unfinished(data: dict[str, Any], fewest: float, cut_off: Container[int]) -> list[Unfinished]:
    """Return the successes that hold too few tokens, or are known to be cut off."""
    found = []
    for index, length in enumerate(listed(data.get("output_lens"))):
        tokens = number(length)
        if tokens is None or member(data, "errors", index):
            continue
        # SGLang's client credits an answer in which no token came with the length that it asked for.
        is_empty = _RETOKENIZED in data and member(data, "ttfts", index) == 0
        if is_empty or index in cut_off or tokens < fewest:
            prompt_tokens = number(member(data, "input_lens", index)) or 0
            found.append(Unfinished(prompt_tokens, tokens))
    # A failure with no text has no tokens either, so it is among the shortest, and is counted already.
    found.sort(key=lambda request: request.output_tokens)
    return found[_failures_without_text(data) :]


def _failures_without_text(data: dict[str, Any]) -> int:
    sent = len(listed(data.get("output_lens")))
    completed = count(data.get("completed")) or 0
    with_text = len([error for error in listed(data.get("errors")) if error])
    return max(sent - completed - with_text, 0)


def _limit_output_tokens(summary: Summary, in_texts: float, slack: float) -> None:
    """Credit no more tokens than the texts hold. A shortfall beyond the slack is a problem."""
    credited = summary.measurement.output_tokens
    if credited is None or in_texts >= credited:
        return
    summary.take_out_tokens(0, credited - in_texts)
    if in_texts < credited * (1 - slack):
        summary.problems.append(f"answers were cut short: they hold {in_texts:.0f} of {credited:.0f} tokens")
