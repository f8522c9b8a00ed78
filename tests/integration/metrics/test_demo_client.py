"""The demo's client passes only if every request got its own whole answer."""

import subprocess
import sys
from pathlib import Path

import pytest

from imagebuilder.metrics.formats import read_metrics
from tests.support.chat_server import chat_server

CLIENT = Path(__file__).parents[3] / "recipes/demo-cpu/client.py"
SPOILT = {
    "refused": (400, {"error": "too long"}),
    "cut short": (200, {"id": "1", "choices": [{"text": "7 request"}]}),
    "empty": (200, {"id": "1", "choices": []}),
}


@pytest.mark.parametrize("fault", [None, *SPOILT])
def test_one_spoilt_answer_of_two_hundred_fails_it(tmp_path, fault):
    def answer(prompt):
        words = prompt.split()
        if fault and words[-1] == "7":
            return SPOILT[fault]
        return 200, {"id": str(int(words[-1]) % 2), "choices": [{"text": " ".join(reversed(words))}]}

    with chat_server(answer) as server:
        argv = [sys.executable, CLIENT, str(server.server_port), "4", tmp_path / "metrics.json"]
        done = subprocess.run(argv, capture_output=True)
    metrics = read_metrics("json", tmp_path)
    assert (done.returncode != 0, bool(metrics.problems)) == (bool(fault), bool(fault))
    assert [(each.completed, each.failed) for each in metrics.measurements] == ([] if fault else [(200, 0)])
