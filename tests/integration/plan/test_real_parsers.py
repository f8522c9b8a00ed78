"""Every shipped command goes through the real argument parser of vLLM, the router or LMCache.

It needs the image of `imagebuilder build vllm-h100`; VLLM_IMAGE names it if its tag is another.
"""

import json
import os
from pathlib import Path

import pytest

from tests.support.engine import docker, has_image
from tests.support.programs import DEV_HOME
from tests.unit.plan.planning import KIMI, ROOT, Recipes, binding, options, shipped_plan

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


def commands(plan):
    for deployment in plan.deployments:
        for process in deployment.processes():
            given = options(binding(deployment).argv(process))
            if (program := " ".join(given.pop(""))) in PROGRAMS:
                yield program, [[name, *words] for name, words in given.items()]


def test_the_real_parsers_take_the_shipped_commands(engine, tmp_path):
    image = os.environ.get("VLLM_IMAGE", "vllm-h100:latest")
    assert has_image(image), f"there is no {image}: run `imagebuilder build vllm-h100` first"
    plans = [*map(shipped_plan, KIMI), Recipes(tmp_path).plan(ACROSS_NODES)]
    planned = [command for plan in plans for command in commands(plan)]
    assert {program for program, _ in planned} == set(PROGRAMS)

    script = Path(__file__).with_name("parse_commands.py").read_text()
    bytecode = DEV_HOME / "vllm-bytecode"  # Compiling torch and vLLM is most of the time.
    bytecode.mkdir(exist_ok=True)
    run = ["run", "--rm", "-i", "--network=none", "-v", f"{bytecode}:/pyc", "-e", "PYTHONPYCACHEPREFIX=/pyc", image]
    printed = docker(*run, "python3", "-c", script, input=json.dumps(planned + CONTROLS))
    rejected = json.loads(printed.splitlines()[-1])

    controls = {f"{program} {' '.join(words)}" for program, (words,) in CONTROLS}
    assert controls <= rejected.keys()
    assert rejected.keys() - controls == NOT_IN_THE_RELEASES, json.dumps(rejected, indent=1)
    manual = (ROOT / "docs/shipped-recipes.md").read_text("utf-8")
    assert [command for command in NOT_IN_THE_RELEASES if f"`{command}`" not in manual] == []
