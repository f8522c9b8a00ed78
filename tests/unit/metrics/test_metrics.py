"""Reading benchmarks' output. The samples have the keys that vLLM 0.35.0 and AIPerf 0.13.0 write."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imagebuilder.common.errors import BadInput
from imagebuilder.metrics.formats import FORMATS, read_metrics
from imagebuilder.model.result import CellResult, Measurement
from imagebuilder.model.result_file import read_result
from tests.support.results import save_run

VLLM = {
    "model_id": "acme/model",
    "num_prompts": 40,
    "request_rate": "inf",
    "max_concurrency": 4,
    "duration": 20.0,
    "completed": 40,
    "failed": 0,
    "total_input_tokens": 8000,
    "total_output_tokens": 2000,
    "request_throughput": 2.0,
    "request_goodput": None,
    "output_throughput": 100.0,
    "total_token_throughput": 500.0,
    "latencies": [1.9] * 40,
    "mean_ttft_ms": 120.0,
    "median_ttft_ms": 110.0,
    "p99.9_ttft_ms": 300.0,
    "median_tpot_ms": 25.0,
    "mean_e2el_including_client_queue_ms": 9000.0,
}
AIPERF = {
    "aiperf_version": "0.13.0",
    "request_throughput": {"unit": "requests/sec", "avg": 0.25},
    "request_count": {"unit": "requests", "avg": 6.0},
    "request_latency": {"unit": "ms", "avg": 7400.0, "p50": 7600.0, "p1": 6500.0},
    "time_to_first_token": {"unit": "sec", "p50": 1.25},
    "inter_token_latency": {"unit": "ms", "p50": 402.0},
    "inter_chunk_latency": {"unit": "ms", "p50": 386.0},
    "output_token_throughput": {"unit": "tokens/sec", "avg": 4.0},
    "total_token_throughput": {"unit": "tokens/sec", "avg": 20.0},
    "benchmark_duration": {"unit": "sec", "avg": 24.0},
    "total_isl": {"unit": "tokens", "avg": 384.0},
    "total_osl": {"unit": "tokens", "avg": 96.0},
    "input_config": {
        "models": {"items": [{"name": "smol"}]},
        "endpoint": {"api_key": "made-up"},
        "phases": [{"name": "warmup", "exclude_from_results": True, "concurrency": 1}, {"concurrency": 2}],
    },
    "was_cancelled": False,
    "is_complete": True,
    "error_summary": [],
}
AIPERF_ERRORS = {
    "error_request_count": {"unit": "requests", "avg": 2.0},
    "error_summary": [{"error_details": {"code": 500, "message": "engine is dead"}, "count": 2}],
}


def read(folder, format, files, **options):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return read_metrics(format, folder, **options)


def without(data, *keys):
    return {key: value for key, value in data.items() if key not in keys}


@pytest.mark.parametrize("format", ["vllm-bench", "sa-bench", "json"])
def test_vllm(tmp_path, format):
    metrics = read(tmp_path, format, {"a.json": VLLM, "warmup/a.json": {**VLLM, "failed": 9}})
    assert (metrics.problems, metrics.values, metrics.raw) == ([], {}, {"a.json": without(VLLM, "latencies")})
    assert metrics.measurements == [
        Measurement(
            source="a.json",
            model="acme/model",
            concurrency=4,
            completed=40,
            failed=0,
            duration_s=20,
            input_tokens=8000,
            output_tokens=2000,
            requests_per_s=2,
            output_tokens_per_s=100,
            total_tokens_per_s=500,
            latency_ms={"ttft": {"mean": 120, "median": 110, "p99.9": 300}, "tpot": {"median": 25}},
        )
    ]


def test_appended_results_are_each_read(tmp_path):
    lines = "\n".join(json.dumps({**VLLM, "max_concurrency": load}) for load in (4, None))
    metrics = read(tmp_path, "vllm-bench", {"a.json": lines.encode(), "a.pytorch.json": b"["})
    assert [(each.source, each.concurrency) for each in metrics.measurements] == [("a.json#1", 4), ("a.json#2", None)]
    assert not metrics.problems


def test_vllms_zeros_for_no_samples_are_no_latency(tmp_path):
    metrics = read(tmp_path, "vllm-bench", {"a.json": {**VLLM, "median_tpot_ms": 0.0}})
    assert list(metrics.measurements[0].latency_ms) == ["ttft"]


def test_aiperf_without_its_warm_up_and_side_files(tmp_path):
    others = {"phases/warmup/profile_export_aiperf.json": AIPERF, "inputs.json": b"{", "phase_manifest.json": {"a": 1}}
    metrics = read(
        tmp_path, "aiperf", {f"art/{n}": c for n, c in {"profile_export_aiperf.json": AIPERF, **others}.items()}
    )
    assert not metrics.problems
    assert metrics.measurements == [
        Measurement(
            source="art/profile_export_aiperf.json",
            model="smol",
            concurrency=2,
            completed=6,
            failed=0,
            duration_s=24,
            input_tokens=384,
            output_tokens=96,
            requests_per_s=0.25,
            output_tokens_per_s=4,
            total_tokens_per_s=20,
            latency_ms={
                "ttft": {"median": 1250},
                "tpot": {"median": 402},
                "itl": {"median": 386},
                "e2el": {"mean": 7400, "median": 7600},
            },
        )
    ]
    assert "made-up" not in repr(metrics)
    assert metrics.raw["art/profile_export_aiperf.json"]["time_to_first_token"] == AIPERF["time_to_first_token"]


def test_an_older_aiperf(tmp_path):
    config = {"endpoint": {"model_names": ["old"]}, "loadgen": {"concurrency": 16}}
    data = {**without(AIPERF, "total_token_throughput", "is_complete"), "input_config": config}
    [found] = read(tmp_path, "aiperf", {"prefix.json": data}).measurements
    assert (found.model, found.concurrency, found.total_tokens_per_s) == ("old", None, 20)


@pytest.mark.parametrize(
    ("format", "content", "problem"),
    [
        ("vllm-bench", {**VLLM, "completed": 0, "failed": 40}, "no request succeeded"),
        ("vllm-bench", {**VLLM, "completed": 39, "failed": 1, "errors": ["", "Trace\nreset\n"]}, "failed: reset"),
        ("sa-bench", {**without(VLLM, "failed"), "completed": 30}, "10 of 40 requests failed"),
        ("json", {**VLLM, "completed": 39, "failed": 1}, "1 of 40 requests failed"),
        ("vllm-bench", {**VLLM, "total_output_tokens": 0}, "generated no tokens"),
        ("vllm-bench", {**VLLM, "request_throughput": float("nan")}, "no request throughput"),
        ("vllm-bench", json.dumps(VLLM).encode()[:-9], "a.json is not valid JSON"),
        ("vllm-bench", AIPERF, "left no results"),
        ("aiperf", VLLM, "left no results"),
        ("aiperf", {**AIPERF, **AIPERF_ERRORS}, "2 of 8 requests failed: engine is dead"),
        ("aiperf", AIPERF_ERRORS, "no request succeeded: engine is dead"),
        ("aiperf", {**AIPERF, "was_cancelled": True}, "cancelled"),
        ("aiperf", {**AIPERF, "is_complete": False, "incomplete_reason": "stalled"}, "did not finish: stalled"),
        ("needle", {"needle_format": 1, "planned": 0, "probes": []}, "ended after 0"),
        ("needle", {"needle_format": 1, "probes": [{"length": "x"}]}, "a.json: Expected"),
        ("json", b"", "not valid JSON"),
        ("json", b"[" * 100_000, "not valid JSON"),
        ("json", {}, "left no results"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_benchmark_is_no_success(tmp_path, format, content, problem):
    [found] = read(tmp_path, format, {"a.json": content}).problems
    assert problem in found


@pytest.mark.parametrize("format", FORMATS)
def test_missing_output_is_no_success(tmp_path, format):
    for folder in (tmp_path, tmp_path / "absent"):
        assert "left no results" in read_metrics(format, folder).problems[0]


def test_a_share_of_failures_can_be_allowed(tmp_path):
    files = {"a.json": {**AIPERF, **AIPERF_ERRORS}}
    assert not read(tmp_path, "aiperf", files, max_failed=0.25).problems
    assert "(at most 24% may)" in read(tmp_path, "aiperf", files, max_failed=0.24).problems[0]
    assert read(tmp_path, "aiperf", {"a.json": AIPERF_ERRORS}, max_failed=1).problems


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_commands_own_json(tmp_path, encoding):
    text = '{"score": 0.5,\r\n "é": {"ms": [1, 2]}, "ok": true, "note": "7", "lost": NaN}\r\n'
    assert read(tmp_path, "json", {"own.json": text.encode(encoding)}).values == {
        "score": 0.5,
        "é.ms.0": 1,
        "é.ms.1": 2,
    }
    assert read(tmp_path, "json", {"b.json": {"score": 2}}).values.keys() >= {"b.score", "own.score"}


def test_links_and_pipes_are_not_read(tmp_path):
    (tmp_path / "host.json").write_text('{"private": 1}')
    (tmp_path / "out").mkdir()
    (tmp_path / "out/link.json").symlink_to(tmp_path / "host.json")
    (tmp_path / "out/folder").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "out/pipe.json")
    assert read_metrics("json", tmp_path / "out").raw == {}


def test_an_unknown_format_suggests_one(tmp_path):
    with pytest.raises(BadInput) as raised:
        read_metrics("vllm_bench", tmp_path)
    assert raised.value.hint == "did you mean 'vllm-bench'?"


ODD = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from([10**400, 1e308, "\ud800", "x", -1]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["avg", "unit", "p50"]), inner),
    max_leaves=4,
)


@given(data=st.data())
def test_whatever_a_client_writes_gives_a_result_that_opens(tmp_path_factory, data):
    format, sample = data.draw(st.sampled_from([("vllm-bench", VLLM), ("aiperf", AIPERF), ("json", {"a": 1})]))
    changes = data.draw(st.dictionaries(st.sampled_from(sorted(sample)), ODD, min_size=1, max_size=6))
    folder = tmp_path_factory.mktemp("odd")
    metrics = read(folder, format, {"a.json": {**sample, **changes}})
    stored = read_result(save_run(folder, 1, [CellResult(name="cell", metrics=metrics)])).cells[0].metrics
    assert (len(stored.measurements), stored.values) == (len(metrics.measurements), metrics.values)
