"""The commands that the `sglang` section derives. test_real_sglang.py gives them to the real programs."""

import pytest

from imagebuilder.common.errors import Refused
from tests.unit.plan.planning import BENCHMARK, binding, options


def recipe(section, target="gpu"):
    return f"target: {target}\nmodel: {{name: m}}\nsglang: {section}\n{BENCHMARK}"


def test_data_parallel_ranks_lie_within_the_tensor_parallel_size(recipes):
    text = recipe("{roles: {Serve: {tp: 2, dp: 4, expert-parallel: true}}}")
    given = options(recipes.argv(text)["serve"])
    assert [given[f"--{size}-size"] for size in ("tensor-parallel", "attn-dp", "expert-parallel")] == [
        ["8"],
        ["4"],
        ["8"],
    ]
    assert "--data-parallel-size" not in given
    [deployment] = recipes.plan(text).deployments
    labels = deployment.cells[0].labels
    assert (labels.framework, labels.gpus, labels.pools["serve"].ep) == ("sglang", 8, 8)
    assert deployment.ports["dist_init"].count == 7


def test_an_older_sglang_gets_its_own_spelling(recipes):
    old = 'hardware = "h100"\nbase = "b:1"\n[components.sglang]\nfrom-base = true\nversion = "0.5.9"\n'
    recipes.write("locks/old.toml", old)
    given = options(recipes.argv(recipe("{roles: {serve: {dp: 8}}}", "old"))["serve"])
    assert (given["--data-parallel-size"], given["--enable-dp-attention"]) == (["8"], [])
    assert "--attn-dp-size" not in given


def test_workers_across_nodes_meet_at_their_first_and_the_router_knows_each(recipes):
    text = recipe("{roles: {decode: {dp: 16}, prefill: {tp: 4, workers: 2}}, router: {}, transfer: NIXL}")
    [deployment] = recipes.plan(text).deployments
    processes = {process.name: process for process in deployment.services}
    argv = {name: binding(deployment).argv(process) for name, process in processes.items()}
    first, second, head, follower = (options(argv[name]) for name in list(processes)[:4])
    assert [(name, process.node) for name, process in processes.items()] == [
        *(("prefill-0", 0), ("prefill-1", 0), ("decode-node0", 1), ("decode-node1", 2), ("router", 0))
    ]
    assert (head["--nnodes"], head["--node-rank"], follower["--node-rank"]) == (["2"], ["0"], ["1"])
    assert head["--dist-init-addr"] == follower["--dist-init-addr"] and head["--dist-init-addr"][0].startswith("IP1:")
    assert processes["decode-node0"].ready and not processes["decode-node1"].ready

    ports = [given[name][0] for given in (first, second) for name in ("--port", "--disaggregation-bootstrap-port")]
    assert len(set(ports)) == 4
    workers = "--prefill http://IP0:{} {} --prefill http://IP0:{} {} --decode http://IP1:{} ".format(
        *ports, *head["--port"]
    )
    assert workers in " ".join(argv["router"])
    assert processes["router"].ready[0].at_least == 3 and len(processes["router"].after) == 4
    labels = deployment.cells[0].labels
    assert (labels.framework, labels.router, labels.kv_transfer) == ("sglang-disagg", "sglang-router", "nixl")


@pytest.mark.parametrize(
    ("section", "said"),
    [
        *((f"{{roles: {{serve: {{}}}}, flags: {{{name}: 2}}}}", "follows from") for name in ("tp", "tp_size", "ep")),
        ("{roles: {serve: {tp: 8}}, flags: {expert-parallel: 8}}", "follows from"),
        ("{roles: {serve: {tp: 8}}, flags: {attn-dp: 8}}", "follows from"),
        ("{roles: {serve: {workers: 2}}}", "add `router"),
        ("{roles: {serve: {tp: 3}}}", "does not divide"),
        ("{roles: {serve: {}}, transfer: nixl}", "does not have those roles"),
        ("{roles: {prefill: {}, decode: {}}, router: {}, transfer: moncake}", "did you mean 'mooncake'"),
        ("{roles: {serve: {tp: 8}}, flags: {moe-a2a-backend: deepep}}", "expert-parallel: true"),
        ("{roles: {serve: {tp: 8}}, flags: {--moe_a2a_backend: deepep}}", "expert-parallel: true"),
        ("{roles: {serve: {tp: 8}}, flags: {moe-a2a: deepep}}", "expert-parallel: true"),
        ("{roles: {serve: {tp: 8}}, flags: {enable-deepep-moe: true}}", "expert-parallel: true"),
        ("{roles: {serve: {tp: 8}}, flags: {enable-dp-att: true}}", "follows from the rest"),
        ("{roles: {serve: {}}, flags: {disaggregation-mod: decode}}", "follows from the rest"),
        ("{roles: {serve: {}}}\nvllm: {roles: {serve: {}}}", "give each an arm"),
        ("{roles: {serve: {}}}\nvars: {sglang: 1}", "built-in name"),
    ],
)
def test_what_would_mislabel_or_not_start_is_refused(recipes, section, said):
    recipes.refuses(recipe(section), rf"r\.yaml:\d.*{said}")


def test_an_image_without_sglang_is_refused(recipes):
    recipes.refuses(recipe("{roles: {serve: {}}}", "bare"), "needs sglang, which bare lacks", Refused)


def test_a_recipe_without_the_section_may_have_a_variable_of_its_name(recipes):
    argv = recipes.argv("target: cpu\nvars: {sglang: /opt/s}\nbenchmark: {command: 'ls ${{ sglang }}'}")
    assert argv["benchmark"] == ["ls", "/opt/s"]


def test_two_engines_are_two_arms(recipes):
    arms = "arms: {a: {vllm: {roles: {serve: {}}}}, b: {sglang: {roles: {serve: {}}}}}"
    plan = recipes.plan(f"target: gpu\nmodel: {{name: m}}\n{arms}\n{BENCHMARK}")
    assert [deployment.cells[0].labels.framework for deployment in plan.deployments] == ["vllm", "sglang"]
