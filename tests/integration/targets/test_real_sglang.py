"""The real SGLang stack from PyPI: its images, its parsers, its router and its client."""

import json
import urllib.request

import pytest
from huggingface_hub import snapshot_download

from imagebuilder.metrics.formats import read_metrics
from imagebuilder.model.plan import Binding
from tests.integration.targets.parsers import commands, rejected_in
from tests.integration.targets.real_wheels import built_on_debian
from tests.integration.targets.rehearsal import output_of
from tests.support.engine import docker
from tests.support.slurm import free_port, wait_for
from tests.support.streaming_server import streaming_server
from tests.unit.plan.planning import SGLANG, Recipes, shipped_plan

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(3 * 3600)]

WITH_GPU_CODE = ("sglang-kernel", "deepep")
# An empty library stands for the node's driver.
FIRST_USE = """
mkdir -p /.singularity.d/libs
gcc -shared -xc /dev/null -o /.singularity.d/libs/libcuda.so.1
FLASHINFER_CUDA_ARCH_LIST=9.0a python3 -c '
from flashinfer.jit.page import gen_page_module
module = gen_page_module()
module.build(verbose=False)
print(module.jit_library_path.exists())'
"""
PROGRAMS = [f"python3 -m sglang{name}" for name in (".launch_server", "_router.launch_router", ".benchmark.serving")]
# What the SGLang layer can derive and no shipped recipe uses. The target `old` gets the spelling of earlier releases.
SHAPES = """
    target: gpu
    model: {name: m}
    benchmark: {command: x}
    sglang: {router: {}}
    arms:
      replicas: {sglang: {roles: {serve: {workers: 2, tp: 2, dcp: 2}}}}
      deep: {sglang: {roles: {serve: {tp: 8, pp: 2}}}}
      wide: {sglang: {roles: {prefill: {tp: 8}, decode: {dp: 16, expert-parallel: true}}, transfer: nixl}}
      old: {sglang: {roles: {prefill: {}, decode: {dp: 4, target: old}}, transfer: mori}}
"""


@pytest.mark.parametrize(("hardware", "architecture"), [("b300", "amd64"), ("gb300", "arm64")])
def test_the_blackwell_targets_build_and_verify(engine, tmp_path, hardware, architecture):
    with built_on_debian(tmp_path / "store", f"sglang-{hardware}", f"linux/{architecture}", WITH_GPU_CODE) as image:
        assert docker("inspect", "--format={{.Architecture}}", image) == architecture


@pytest.fixture(scope="module")
def h100_image(engine, tmp_path_factory):
    store = tmp_path_factory.mktemp("h100") / "store"
    with built_on_debian(store, "sglang-h100", "linux/amd64", WITH_GPU_CODE) as image:
        yield image


def test_the_links_make_a_toolkit_that_flashinfer_compiles_and_links_with(h100_image):
    assert output_of(h100_image, FIRST_USE).endswith("True")


def test_sglangs_parsers_take_its_commands(h100_image, tmp_path):
    recipes = Recipes(tmp_path)
    recipes.write("locks/old.toml", 'extends = "gpu"\n[components.sglang]\nversion = "0.5.9"\n')
    planned = list(commands([*map(shipped_plan, SGLANG), recipes.plan(SHAPES)], PROGRAMS))
    assert {program for program, _ in planned} == set(PROGRAMS)
    assert any(["--enable-dp-attention"] in given for _, given in planned)
    controls = [(program, [["--no-such-option"]]) for program in PROGRAMS]
    rejected = rejected_in(h100_image, planned + controls)
    assert rejected.keys() == {f"{program} --no-such-option" for program in PROGRAMS}, rejected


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


def test_requests_pass_the_router_to_both_roles_and_are_counted(h100_image, tmp_path):
    """The workers need GPUs, so they are stand-ins."""
    deployment = shipped_plan("sglang-h100").deployments[-1]
    router, cell = deployment.services[-1], deployment.cells[0]
    tokenizer = snapshot_download(
        "openai-community/gpt2", local_dir=tmp_path / "model", allow_patterns=["*.json", "*.txt"]
    )
    with streaming_server() as prefill, streaming_server() as decode:
        ports = {name: free_port() for name in deployment.ports}
        ports |= {"sglang": prefill.server_port, "sglang_1": decode.server_port}
        binding = Binding(run="RUN", addresses=["127.0.0.1"], hostnames=["localhost"], ports=ports)
        container = docker(
            "run", "-d", "--rm", "--network=host", h100_image, *binding.argv(router), "--host", "127.0.0.1"
        )
        try:
            wait_for(lambda: is_ready(router, ports["http"]), "the router")
            mounts = ["-v", f"{tokenizer}:/model:ro", "-v", f"{tmp_path / 'results'}:/results"]
            docker("run", "--rm", "--network=host", *mounts, h100_image, *binding.argv(cell.benchmark))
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
