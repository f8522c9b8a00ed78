"""The needle client, run as it is in an image: a script, with no package beside it."""

import ast
import json
import os
import subprocess
import sys
import threading
import time

import pytest

from imagebuilder.metrics.formats import read_metrics
from imagebuilder.plan.clients import CLIENTS
from tests.support.chat_server import chat_server, passcode, recall, reply

ONE = ["--lengths", "400", "--depths", "0.5", "--chars-per-token", "5"]


@pytest.fixture
def needle(tmp_path):
    def run(url, *options, expect=0, env=None):
        argv = [sys.executable, "-I", "-S", CLIENTS["needle"], "--url", url, "--output", tmp_path / "out/needle.json"]
        done = subprocess.run([*argv, *options], capture_output=True, text=True, env={**os.environ, **(env or {})})
        assert (done.returncode, "Traceback" in done.stderr) == (expect, False), done.stdout + done.stderr
        metrics = read_metrics("needle", tmp_path / "out")
        assert bool(metrics.problems) == bool(expect)
        return metrics, done.stdout + done.stderr

    return run


def prompts(server):
    return [body["messages"][0]["content"] for _, _, body in server.requests]


def test_it_parses_as_python_3_8():
    assert ast.parse(CLIENTS["needle"].read_text(), feature_version=(3, 8)).body


def test_each_request_has_its_length_depth_passcode_and_filler(needle):
    with chat_server() as server:
        metrics, _ = needle(server.url, "--lengths", "2000,20K", "--depths", "0,0.25,1", "--concurrency", "1,2")
    assert [probe.outcome for probe in metrics.needles] == ["found"] * 18
    assert all(probe.prompt_tokens == pytest.approx(probe.length, rel=0.02) for probe in metrics.needles)
    sent = prompts(server)[2:]  # The first two measure the tokenizer.
    assert len({passcode(prompt) for prompt in sent}) == len({prompt[200:400] for prompt in sent}) == 18
    for prompt, probe in zip(sent, metrics.needles, strict=True):
        assert prompt.count(passcode(prompt)) == 1
        assert prompt.index(passcode(prompt)) / len(prompt) == pytest.approx(probe.depth, abs=0.02)
        assert len(set(prompt.split(". "))) > 0.99 * len(prompt.split(". "))


def test_a_prompt_that_the_server_cut_by_a_quarter_was_not_tested(needle):
    with chat_server(lambda prompt: recall(prompt[:75_000])) as server:
        metrics, _ = needle(server.url, "--lengths", "20K", "--depths", "0.1", expect=3)
    assert "counted only 15020" in metrics.problems[0]


def test_a_batch_is_in_flight_at_once_and_its_depths_cycle(needle):
    together = threading.Barrier(8, timeout=20)

    def answer(prompt):
        together.wait()
        return recall(prompt)

    with chat_server(answer) as server:
        metrics, _ = needle(server.url, *ONE, "--depths", "0.15,0.35,0.55,0.75", "--concurrency", "8", "--cycle-depths")
    assert [probe.depth for probe in metrics.needles] == [0.15, 0.35, 0.55, 0.75] * 2


def test_words_and_request_settings(needle):
    options = ["--unit", "words", "--model", "k3", "--max-tokens", "64", "--extra-body", '{"x": {"thinking": false}}']
    with chat_server() as server:
        needle(f"{server.url}/v1/", "--lengths", "5K", "--depths", "0.5", *options, env={"http_proxy": "not a proxy"})
    [(path, _, body)] = server.requests
    assert path == "/v1/chat/completions"
    assert (body["model"], body["max_tokens"], body["temperature"], body["x"]) == ("k3", 64, 0, {"thinking": False})
    assert len(prompts(server)[0].split()) == pytest.approx(5000, rel=0.02)


@pytest.mark.parametrize("field", ["content", "reasoning", "reasoning_content"])
def test_the_passcode_counts_in_any_part_of_the_answer(needle, field):
    with chat_server(lambda prompt: reply(prompt, **{"content": None, field: passcode(prompt).lower()})) as server:
        assert needle(server.url, *ONE)[0].needles[0].outcome == "found"


@pytest.mark.parametrize(
    ("answer", "outcome", "detail"),
    [
        (lambda prompt: reply(prompt, content="no idea"), "missed", "answered 'no idea'"),
        (lambda prompt: reply(prompt, content=passcode(prompt) + "7"), "missed", "answered"),
        (lambda prompt: reply(prompt, "length", content=None, reasoning="Hm"), "missed", "cut off by --max-tokens"),
        (lambda prompt: reply(prompt, "abort", content=""), "error", "gave up"),
        (lambda prompt: reply(prompt, content=""), "error", "the answer is empty"),
        (lambda prompt: reply(prompt, prompt_tokens=90, content=passcode(prompt)), "error", "counted only 90"),
        (lambda prompt: (400, {"error": f"too long: {passcode(prompt)}"}), "error", "HTTP 400"),
        (lambda prompt: (200, {"error": "engine dead"}), "error", "engine dead"),
        (lambda prompt: (200, b"<html>"), "error", "not JSON"),
    ],
)
def test_an_error_is_not_a_miss_and_neither_is_a_pass(needle, answer, outcome, detail):
    with chat_server(answer) as server:
        metrics, _ = needle(server.url, *ONE, expect=1 if outcome == "missed" else 3)
    assert metrics.needles[0].outcome == outcome
    assert detail in metrics.problems[0]


def test_a_timeout_is_an_error(needle):
    with chat_server(lambda prompt: time.sleep(30)) as server:
        metrics, _ = needle(server.url, *ONE, "--model", "tiny", "--timeout", "0.1", expect=3)
    assert "timed out" in metrics.needles[0].detail


def test_an_answer_that_leaks_from_another_request_is_a_miss(needle):
    together, seen = threading.Barrier(2, timeout=20), []

    def answer(prompt):
        seen.append(passcode(prompt))
        together.wait()
        return reply(prompt, content=seen[0])

    with chat_server(answer) as server:
        metrics, _ = needle(server.url, *ONE, "--concurrency", "2", expect=1)
    assert sorted(probe.outcome for probe in metrics.needles) == ["found", "missed"]
    assert f"{seen[0]}, the passcode of another request" in metrics.problems[0]


def test_a_server_that_lists_no_model_leaves_a_record_that_says_so(needle):
    with chat_server() as server:
        server.RequestHandlerClass.do_GET = lambda handler: handler.send(503, {})
        metrics, _ = needle(server.url, *ONE, expect=3)
    assert "after 0 of 1 requests" in metrics.problems[0]
    assert "give --model" in metrics.problems[0]


def test_the_key_is_sent_and_never_recorded(needle, tmp_path):
    with chat_server(lambda prompt: (401, {"error": "bad key sk-made-up"})) as server:
        _, output = needle(server.url, *ONE, expect=3, env={"OPENAI_API_KEY": "sk-made-up"})
    assert server.requests[0][1]["Authorization"] == "Bearer sk-made-up"
    assert "sk-made-up" not in output + (tmp_path / "out/needle.json").read_text()


def test_a_run_that_was_cut_short_is_no_success(needle, tmp_path):
    with chat_server() as server:
        needle(server.url, *ONE, "--depths", "0.1,0.9")
    record = json.loads((tmp_path / "out/needle.json").read_text())
    (tmp_path / "out/needle.json").write_text(json.dumps({**record, "probes": record["probes"][:1]}))
    assert read_metrics("needle", tmp_path / "out").problems == ["the needle test ended after 1 of 2 requests"]


@pytest.mark.parametrize(
    "option",
    [("--depths", "50"), ("--lengths", ""), ("--lengths", "infK"), ("--concurrency", "0"), ("--extra-body", "[]")],
)
def test_bad_options_send_nothing(needle, option):
    with chat_server() as server:
        _, output = needle(server.url, *ONE, *option, expect=2)
    assert option[0] in output.splitlines()[-1]
    assert not server.requests
