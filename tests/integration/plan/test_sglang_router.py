"""The shipped recipe's router and client, both real, before stand-ins for the workers, which need GPUs.

It needs the image of `imagebuilder build sglang-h100`; SGLANG_IMAGE names it if its tag is another.
"""

import json
import os
import urllib.request

import pytest
from huggingface_hub import snapshot_download

from imagebuilder.metrics.formats import read_metrics
from imagebuilder.model.plan import Binding
from tests.support.engine import docker
from tests.support.slurm import free_port, wait_for
from tests.support.streaming_server import streaming_server
from tests.unit.plan.planning import shipped_plan

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1800)]

IMAGE = os.environ.get("SGLANG_IMAGE", "sglang-h100:latest")


def is_ready(router, port):
    """Ask the plan's own probes."""
    listed, readiness = router.ready
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{listed.path}") as answer:
            count = listed.count(json.load(answer))
        urllib.request.urlopen(f"http://127.0.0.1:{port}{readiness.path}").close()
    except OSError:
        return False
    return count >= listed.at_least


def test_requests_pass_the_router_to_both_roles_and_are_counted(engine, tmp_path):
    deployment = shipped_plan("sglang-h100").deployments[-1]
    router, cell = deployment.services[-1], deployment.cells[0]
    tokenizer = snapshot_download(
        "openai-community/gpt2", local_dir=tmp_path / "model", allow_patterns=["*.json", "*.txt"]
    )
    with streaming_server() as prefill, streaming_server() as decode:
        ports = {name: free_port() for name in deployment.ports}
        ports |= {"sglang": prefill.server_port, "sglang_1": decode.server_port}
        binding = Binding(run="RUN", addresses=["127.0.0.1"], hostnames=["localhost"], ports=ports)
        container = docker("run", "-d", "--rm", "--network=host", IMAGE, *binding.argv(router), "--host", "127.0.0.1")
        try:
            wait_for(lambda: is_ready(router, ports["http"]), "the router")
            mounts = ["-v", f"{tokenizer}:/model:ro", "-v", f"{tmp_path / 'results'}:/results"]
            docker("run", "--rm", "--network=host", *mounts, IMAGE, *binding.argv(cell.benchmark))
        finally:
            docker("rm", "-f", container)

    metrics = read_metrics(cell.metrics.format, tmp_path / "results", least_tokens=cell.metrics.least_tokens)
    [measured] = metrics.measurements
    assert metrics.problems == []
    assert (measured.completed, measured.failed, measured.concurrency) == (40, 0, 4)
    assert measured.input_tokens == measured.output_tokens == 40 * 1024
    for worker in (prefill, decode):
        assert {(len(sent["input_ids"]), sent["bootstrap_port"]) for sent in worker.requests} == {
            (1024, ports["bootstrap"])
        }
