"""Requests that a client takes for successes, or does not count. The shapes are those of test_real_clients.py."""

import json

import pytest

from tests.unit.metrics.test_metrics import AIPERF, VLLM, read, without

DETAILED = {
    **without(VLLM, "latencies"),
    "num_prompts": 4,
    "completed": 4,
    "total_input_tokens": 400,
    "total_output_tokens": 34,
    "duration": 2.0,
    "request_throughput": 2.0,
    "output_throughput": 17.0,
    "total_token_throughput": 217.0,
    "input_lens": [100] * 4,
    "output_lens": [16, 0, 2, 16],
    "errors": [""] * 4,
}
SGLANG = {
    "backend": "sglang",
    "duration": 2.0,
    "completed": 3,
    "total_input_tokens": 300,
    "total_output_tokens": 48,
    "total_output_tokens_retokenized": 47,
    "request_throughput": 1.5,
    "output_throughput": 24.0,
    "total_throughput": 174.0,
    "median_e2e_latency_ms": 500.0,
    "input_lens": [100] * 3,
    "output_lens": [16] * 3,
    "ttfts": [0.1] * 3,
    "errors": [""] * 3,
}
SGLANG_BRIEF = without(SGLANG, "input_lens", "output_lens", "ttfts", "errors")
OWN = {"completed": 200, "request_throughput": 9.5, "median_e2el_ms": 2}
SKIPPED = {"skipped_context_overflow_count": {"avg": 3.0}, "context_overflow_count": {"avg": 3.0}}


def invalid(*reasons):
    return {**AIPERF, "metadata": {"submission_valid": False, "submission_invalid_reasons": list(reasons)}}


@pytest.mark.parametrize(
    ("format", "content", "problem"),
    [
        ("aiperf", {**AIPERF, **SKIPPED}, "3 of 9 requests failed: the server refused 3 for their length"),
        ("json", {**AIPERF, **SKIPPED}, "3 of 9 requests failed"),
        ("aiperf", SKIPPED, "no request succeeded"),
        ("aiperf", invalid("unsafe_override", "context_overflow_rate_exceeded"), "marks the run as invalid"),
        ("aiperf", {**AIPERF, "error_request_count": {"avg": None}}, "cannot be counted"),
        ("aiperf", {**AIPERF, "output_sequence_length": {"count": 4}}, "cannot be counted: some answers are empty"),
        ("vllm-bench", DETAILED, "1 of 4 requests failed: 1 answers were empty"),
        ("vllm-bench", {**VLLM, "total_output_tokens": 30}, "40 hold 30 tokens in all"),
        ("vllm-bench", {**without(VLLM, "latencies"), "completed": 30}, "10 of 40 requests failed"),
        ("vllm-bench", {**VLLM, "completed": None}, "does not say how many requests succeeded"),
        ("sa-bench", {**without(DETAILED, "failed"), "completed": 3}, "1 of 4 requests failed"),
        ("json", {**SGLANG_BRIEF, "errors": ["", "Bad Request", "", ""]}, "1 of 4 requests failed: Bad Request"),
        ("json", {**SGLANG_BRIEF, "errors": 2}, "2 of 5 requests failed"),
        ("json", {**OWN, "num_failed": 100}, "100 of 300 requests failed"),
        ("json", {**OWN, "total_requests": 300}, "100 of 300 requests failed"),
        ("json", {**OWN, "error_rate": 0.33}, "cannot be counted"),
        ("json", SGLANG_BRIEF, "cannot be counted"),
        ("vllm-bench", {"completed": 3, "request_throughput": 1.5}, "cannot be counted"),
        ("sglang-bench", {**SGLANG, "ttfts": [0.1, 0.0, 0.1]}, "1 of 3 requests failed"),
        ("sglang-bench", {**SGLANG, "backend": "vllm", "total_output_tokens_retokenized": 20}, "hold 20 of 48"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_is_no_success(tmp_path, format, content, problem):
    [found] = read(tmp_path, format, {"a.json": content}).problems
    assert problem in found


@pytest.mark.parametrize(
    ("format", "content"),
    [
        ("sglang-bench", SGLANG),
        ("aiperf", invalid("unsafe_override")),
        ("aiperf", {**AIPERF, "osl_mismatch_diff_pct": {"min": -90}}),  # The model was free to stop.
        ("vllm-bench", {**DETAILED, "output_lens": [16, 1, 1, 16], "num_prompts": 1000}),  # A small data set.
        ("json", {**OWN, "error": None}),
        ("json", {**OWN, "error_rate": 0}),
        ("json", {**OWN, "failures": 0, "sent": 200, "std_error": 3}),
    ],
)
def test_but_these_are(tmp_path, format, content):
    assert read(tmp_path, format, {"a.json": content}).problems == []


def test_sglangs_names(tmp_path):
    [found] = read(tmp_path, "sglang-bench", {"a.jsonl": SGLANG}).measurements
    assert (found.failed, found.total_tokens_per_s, found.latency_ms) == (0, 174, {"e2el": {"median": 500}})


def test_what_may_fail_is_still_left_out_of_the_rates(tmp_path):
    metrics = read(tmp_path, "vllm-bench", {"a.json": DETAILED}, max_failed=0.5, least_tokens=16)
    [found] = metrics.measurements
    assert (metrics.problems, found.completed, found.failed) == ([], 2, 2)
    rates = (found.requests_per_s, found.output_tokens_per_s, found.total_tokens_per_s)
    assert rates == pytest.approx((2 / 2, 32 / 2, 232 / 2))


def test_aiperfs_records_show_which_answers_fell_short(tmp_path):
    def record(phase="profiling", error=None, **metrics):
        values = {name: {"value": value} for name, value in metrics.items()}
        return json.dumps({"metadata": {"benchmark_phase": phase}, "metrics": values, "error": error})

    short = {"output_sequence_length": 2, "input_sequence_length": 64, "osl_mismatch_diff_pct": -87.5}
    records = [record(**short), record(), record("warmup", **short), record(error={"code": 500})]
    records += [record(output_sequence_length=16, osl_mismatch_diff_pct=0)] * 4
    config = {"endpoint": {"extra": {"ignore_eos": True}}}
    summary = {**AIPERF, "input_config": config, "osl_mismatch_diff_pct": {"min": -87.5}}
    files = {"profile_export_aiperf.json": summary, "profile_export.jsonl": "\n".join(records).encode()}
    [found] = read(tmp_path, "aiperf", files).measurements
    assert (found.completed, found.failed, found.input_tokens, found.output_tokens) == (4, 2, 320, 94)


def test_a_share_that_may_fail_needs_a_count(tmp_path):
    [found] = read(tmp_path, "json", {"a.json": OWN}, max_failed=0.1).problems
    assert "cannot be counted" in found


@pytest.mark.parametrize(
    ("last", "chunks", "tokens", "expected"),
    [(" the" * 2, 2, 2, (9, 1, 144)), ("." * 16, 16, 16, (10, 0, 160)), (" the" * 16, 3, 16, (10, 0, 160))],
    ids=["cut off", "short tokens", "speculative decoding"],
)
def test_one_answer_in_ten_through_openais_api(tmp_path, last, chunks, tokens, expected):
    summary = {**SGLANG, "backend": "vllm", "completed": 10, "total_output_tokens": 160}
    summary |= {"input_lens": [100] * 10, "output_lens": [16] * 10, "ttfts": [0.1] * 10, "errors": [""] * 10}
    summary |= {"generated_texts": [" the" * 16] * 9 + [last], "itls": [[0.1] * 15] * 9 + [[0.1] * (chunks - 1)]}
    summary["total_output_tokens_retokenized"] = 144 + tokens
    metrics = read(tmp_path, "sglang-bench", {"a.jsonl": summary}, least_tokens=16)
    [found] = metrics.measurements
    assert (found.completed, found.failed, found.output_tokens) == expected
    assert len(metrics.problems) == found.failed
