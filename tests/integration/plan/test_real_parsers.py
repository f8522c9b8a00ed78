"""Every shipped command goes through the real argument parser of its engine, router or cache.

It needs the images of `imagebuilder build vllm-h100 sglang-h100`. VLLM_IMAGE and SGLANG_IMAGE name other tags.
"""

import json
import os
from pathlib import Path

import pytest

from tests.support.engine import docker, has_image
from tests.unit.plan.planning import KIMI, ROOT, SGLANG, Recipes, binding, options, shipped_plan

pytestmark = pytest.mark.heavy

PROGRAMS = ("vllm serve /model", "python3 -m dynamo.vllm", "vllm bench serve", "vllm-router", "lmcache server")
# Wrong on purpose: a parser that let these through would show nothing.
CONTROLS = [(program, [["--no-such-option"]]) for program in PROGRAMS] + [
    ("vllm serve /model", [["--kv-transfer-config", '{"kv_connector":"NixlConnector","kv_role":"nonsense"}']]),
    ("vllm serve /model", [["--compilation-config", '{"cudagraph_mode":"NONSENSE"}']]),
]
# What the vLLM layer can derive and no shipped recipe uses.
ACROSS_NODES = "target: gpu\nmodel: {name: m}\nvllm: {roles: {serve: {tp: 8, pp: 2}}}\nbenchmark: {command: x}"
NOT_IN_THE_RELEASES = {
    "vllm-router --moriio-dp-size 8",
    'python3 -m dynamo.vllm --attention-config {"use_trtllm_ragged_deepseek_prefill":true}',
}
SGLANG_PROGRAMS = [
    f"python3 -m sglang{name}" for name in (".launch_server", "_router.launch_router", ".benchmark.serving")
]
# What the SGLang layer can derive and no shipped recipe uses. The target `old` gets the spelling of earlier releases.
SGLANG_SHAPES = """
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


def commands(plans, programs):
    for deployment in (deployment for plan in plans for deployment in plan.deployments):
        for process in deployment.processes():
            given = options(binding(deployment).argv(process))
            if (program := " ".join(given.pop(""))) in programs:
                yield program, [[name, *words] for name, words in given.items()]


def rejected_in(image, given):
    assert has_image(image), f"there is no {image}: build it with imagebuilder first"
    script = Path(__file__).with_name("parse_commands.py").read_text()
    run = ["run", "--rm", "-i", "--network=none", image]
    return json.loads(docker(*run, "python3", "-c", script, input=json.dumps(given)).splitlines()[-1])


def test_the_real_parsers_take_the_shipped_commands(engine, tmp_path):
    planned = list(commands([*map(shipped_plan, KIMI), Recipes(tmp_path).plan(ACROSS_NODES)], PROGRAMS))
    assert {program for program, _ in planned} == set(PROGRAMS)
    rejected = rejected_in(os.environ.get("VLLM_IMAGE", "vllm-h100:latest"), planned + CONTROLS)

    controls = {f"{program} {' '.join(words)}" for program, (words,) in CONTROLS}
    assert controls <= rejected.keys()
    assert rejected.keys() - controls == NOT_IN_THE_RELEASES, json.dumps(rejected, indent=1)
    manual = (ROOT / "docs/shipped-recipes.md").read_text("utf-8")
    assert [command for command in NOT_IN_THE_RELEASES if f"`{command}`" not in manual] == []


def test_sglangs_parsers_take_its_commands(engine, tmp_path):
    recipes = Recipes(tmp_path)
    recipes.write("locks/old.toml", 'extends = "gpu"\n[components.sglang]\nversion = "0.5.9"\n')
    planned = list(commands([*map(shipped_plan, SGLANG), recipes.plan(SGLANG_SHAPES)], SGLANG_PROGRAMS))
    assert {program for program, _ in planned} == set(SGLANG_PROGRAMS)
    assert any(["--enable-dp-attention"] in given for _, given in planned)
    controls = [(program, [["--no-such-option"]]) for program in SGLANG_PROGRAMS]
    rejected = rejected_in(os.environ.get("SGLANG_IMAGE", "sglang-h100:latest"), planned + controls)
    assert rejected.keys() == {f"{program} --no-such-option" for program in SGLANG_PROGRAMS}, rejected
