"""The real clients, started as a plan starts them, against a server that spoils every third request."""

import contextlib
import json
import shutil
import subprocess
import sys

import pytest

from imagebuilder.metrics.formats import read_metrics
from tests.support.streaming_server import FAULTS, streaming_server
from tests.unit.plan.planning import Recipes

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(3600)]

NINE = "--random-input-len 32 --random-output-len 16 --num-prompts 9 --max-concurrency 1"
VLLM = f"vllm bench serve --base-url URL --model tiny --tokenizer TOKENIZER {NINE} --save-result --result-dir OUT"
SGLANG = f"""python3 -m sglang.benchmark.serving --base-url URL --model tiny --tokenizer TOKENIZER {NINE}
    --dataset-name random-ids --random-range-ratio 1 --output-file OUT/summary.jsonl"""
AIPERF = """aiperf profile --url URL --model tiny --tokenizer TOKENIZER --endpoint-type chat --streaming --concurrency 1
    --use-server-token-count --no-gpu-telemetry --no-server-metrics --ui none --workers-max 1 --record-processors 1
    --output-artifact-dir OUT"""
# Importing takes these two far longer than a run, so one process makes all the runs.
IN_ONE_PROCESS = """
import json, runpy, sys
for argv in json.loads(sys.argv[1]):
    module, sys.argv = ("vllm.entrypoints.cli.main", argv) if argv[0] == "vllm" else (argv[2], argv[2:])
    runpy.run_module(module, run_name="__main__")
"""


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    """An environment for AIPerf, one for the other two, and GPT-2's tokenizer."""
    root = tmp_path_factory.mktemp("clients")

    def uv(*arguments):
        subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], cwd=root, check=True)

    for name, packages in {"aiperf": "aiperf==0.13.0", "vllm": "vllm==0.33.0 datasets gguf ipython orjson"}.items():
        uv("venv", name, "--python", sys.executable)
        uv("pip", "install", "--python", name, *packages.split())
    uv("pip", "install", "--python", "vllm", "--no-deps", "sglang==0.5.23")
    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt"]
    download = [root / "aiperf/bin/hf", "download", "openai-community/gpt2", *files, "--local-dir", root / "tokenizer"]
    subprocess.run(download, check=True)
    yield root
    shutil.rmtree(root)


@pytest.fixture
def measure(tools, tmp_path):
    """The metrics of a command for each fault, and for a sound server under None."""

    def run(format, command, faults=(None, *FAULTS), **judging):
        text = json.dumps({"target": "cpu", "benchmark": {"command": command.split(), "metrics": format}})
        [(_, cell)] = Recipes(tmp_path).plan(text).cells()
        with contextlib.ExitStack() as stack:
            commands = []
            for fault in faults:
                out = tmp_path / str(fault)
                out.mkdir()
                url = stack.enter_context(streaming_server(fault)).url
                filled = {"URL": url, "TOKENIZER": str(tools / "tokenizer")}
                commands.append([filled.get(word, word.replace("OUT", str(out))) for word in cell.benchmark.argv])
            if format == "aiperf":
                for argv in commands:
                    subprocess.run([tools / "aiperf/bin/aiperf", *argv[1:]], cwd=tmp_path, check=True)
            else:
                subprocess.run([tools / "vllm/bin/python", "-c", IN_ONE_PROCESS, json.dumps(commands)], check=True)
        least = cell.metrics.least_tokens
        return {fault: read_metrics(format, tmp_path / str(fault), least_tokens=least, **judging) for fault in faults}

    return run


def counted(metrics):
    [measured] = metrics.measurements
    seconds = measured.completed / measured.requests_per_s
    assert measured.output_tokens_per_s * seconds == pytest.approx(measured.output_tokens)
    return measured.completed, measured.failed, measured.output_tokens, bool(metrics.problems)


@pytest.mark.parametrize(
    ("format", "command"),
    [
        ("vllm-bench", VLLM),
        ("sglang-bench", f"{SGLANG} --backend sglang"),
        ("aiperf", f"{AIPERF} --isl 32 --osl 16 --request-count 9 --extra-inputs ignore_eos:true"),
    ],
    ids=["vllm", "sglang", "aiperf"],
)
def test_each_spoilt_request_has_failed_and_adds_no_token(measure, format, command):
    found = measure(format, command)
    expected = {None: (9, 0, 144, False), **dict.fromkeys(FAULTS, (6, 3, 96, True))}
    assert {fault: counted(metrics) for fault, metrics in found.items()} == expected
    assert {"ttft", "tpot"} <= found[None].measurements[0].latency_ms.keys()


def test_sglangs_client_through_openais_api_gets_no_credit_for_tokens_that_never_came(measure):
    found = measure("sglang-bench", f"{SGLANG} --backend vllm")
    expected = {None: (9, 0, 144, False), **dict.fromkeys(FAULTS, (6, 3, 96, True))}
    assert {fault: counted(metrics) for fault, metrics in found.items()} == expected


def test_the_agentic_scenarios_skipped_requests_have_failed(measure, tmp_path):
    turns = [
        {"t": turn / 20, "type": "s", "model": "m", "in": 64 * turn, "out": 16, "hash_ids": list(range(turn))}
        for turn in range(1, 7)
    ]
    (tmp_path / "traces").mkdir()
    for name in "abcd":
        trace = {"id": name, "models": ["m"], "block_size": 64, "hash_id_scope": "local", "requests": turns}
        (tmp_path / f"traces/{name}.json").write_text(json.dumps(trace))
    scenario = """--scenario inferencex-agentx-mvp --unsafe-override --benchmark-duration 5 --input-file traces
        --custom-dataset-type weka_trace --trajectory-start-min-ratio 0 --trajectory-start-max-ratio 0.1"""
    found = measure("aiperf", f"{AIPERF} {scenario}", faults=(None, "refuses"), max_failed=0.1)
    assert found[None].problems == []
    [measured], [raw] = found["refuses"].measurements, found["refuses"].raw.values()
    assert "error_request_count" not in raw
    assert measured.failed == raw["skipped_context_overflow_count"]["avg"] > 0
    assert "for their length" in found["refuses"].problems[0]
    assert "context_overflow_rate_exceeded" in found["refuses"].problems[1]
