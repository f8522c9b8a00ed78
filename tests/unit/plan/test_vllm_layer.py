import itertools
import json
from collections import Counter

import pytest

from imagebuilder.common.errors import BadInput, Refused
from imagebuilder.model.plan import PlannedPool
from tests.unit.plan.planning import BENCHMARK, binding, bound, options

PAIR = "roles: {prefill: {tp: 8}, decode: {tp: 8}}"


def recipe(vllm, target="gpu", more=""):
    return f"target: {target}\nmodel: {{name: org/m}}\nvllm: {{{vllm}}}\n{BENCHMARK}{more}"


def test_one_server(recipes):
    plan = recipes.plan(recipe("roles: {serve: {tp: 4, expert-parallel: true}}"))
    assert bound(plan.deployments[0])["serve"] == [
        *("vllm", "serve", "/model", "--served-model-name", "org/m", "--port", "40000"),
        *("--tensor-parallel-size", "4", "--enable-expert-parallel"),
    ]
    labels = plan.deployments[0].cells[0].labels
    assert labels.pools == {"serve": PlannedPool(workers=1, tp=4, pp=1, dp=1, ep=4, dcp=1, pcp=1, gpus=4, nodes=1)}
    assert (labels.model, labels.hardware, labels.gpus, labels.framework) == ("org/m", "h100", 4, "vllm")


def test_a_roles_flag_replaces_the_common_one_in_any_spelling(recipes):
    common = "flags: {max-num-seqs: 1, enable-x: true, gone: 1, j: {a: 1, b: 1}}"
    own = "flags: {--max_num_seqs: 2, no-enable-x: true, gone: null, j: {b: 2}}"
    argv = recipes.argv(recipe(f"{common}, roles: {{serve: {{{own}}}}}"))["serve"]
    assert argv[-5:] == ["--max_num_seqs", "2", "--no-enable-x", "--j", '{"a":1,"b":2}']


def test_tensor_parallelism_across_nodes(recipes):
    argv = recipes.argv(recipe("roles: {serve: {tp: 8, pp: 2}}"))
    head, other = options(argv["serve-node0"]), options(argv["serve-node1"])
    assert (head["--node-rank"], other["--node-rank"], other["--nnodes"]) == (["0"], ["1"], ["2"])
    assert (other["--master-addr"], "--headless" in head, "--headless" in other) == (["IP0"], False, True)


def test_a_role_with_nodes_spreads_over_them(recipes):
    roles = "roles: {decode: {workers: 2, nodes: 2, tp: 2}, prefill: {tp: 2}}, connectors: {nixl: {}}, router: {}"
    services = recipes.plan(recipe(roles)).deployments[0].services
    assert [(p.name, p.node) for p in services if p.gpus] == [("prefill", 0), ("decode-0", 1), ("decode-1", 2)]


def test_a_cpu_target_gets_no_gpus(recipes):
    recipes.write("locks/cpu.toml", 'hardware = "cpu"\nbase = "b:1"\n[components.vllm]\nfrom-base = true\n')
    assert recipes.plan(recipe("roles: {serve: {tp: 2}}", "cpu")).gpus_per_node == 0


@pytest.mark.parametrize("front", ["router: {}", "dynamo: {}"])
def test_no_two_workers_share_a_gpu_or_a_port(recipes, front):
    for workers, tp, dp in itertools.product((1, 3), (1, 2, 8), (1, 2, 4)):
        roles = f"roles: {{prefill: {{workers: {workers}, tp: {tp}, dp: {dp}}}, decode: {{dp: 2}}}}"
        (deployment,) = recipes.plan(recipe(f"{roles}, connectors: {{nixl: {{}}}}, {front}")).deployments
        launch, taken = binding(deployment), Counter()
        for process in (service for service in deployment.services if service.gpus):
            flags = options(launch.argv(process))
            number = {name: int(words[0]) for name, words in flags.items() if words and words[0].isdigit()}
            first = number.get("--data-parallel-rank", number.get("--data-parallel-start-rank", 0))
            ranks = range(first, first + len(process.gpus) // number["--tensor-parallel-size"])
            side_channel = int(launch.environment(process)["VLLM_NIXL_SIDE_CHANNEL_PORT"])
            assert side_channel + ranks[-1] < launch.ports["nixl"] + deployment.ports["nixl"].count
            ports = [side_channel + rank for rank in ranks]
            ports += [number[name] for name in ("--port", "--data-parallel-rpc-port") if name in number and not first]
            taken.update((process.node, thing) for thing in (*process.gpus, *ports))
        assert max(taken.values()) == 1, (workers, tp, dp)
        assert deployment.cells[0].labels.gpus == workers * tp * dp + 2


def test_the_recipe_wins_over_a_connectors_default(recipes):
    text = recipe(f"{PAIR}, connectors: {{moriio: {{}}}}, router: {{}}", more="env: {PYTORCH_ALLOC_CONF: mine}")
    env = recipes.plan(text).deployments[0].services[0].env
    assert (env["PYTORCH_ALLOC_CONF"].value, env["PYTORCH_ALLOC_CONF"].overrides) == ("mine", ("connector",))
    assert (env["PYTORCH_HIP_ALLOC_CONF"].origin, env["PYTORCH_HIP_ALLOC_CONF"].where) == ("connector", "moriio")


def test_another_connector_can_be_written_by_hand(recipes):
    argv = recipes.argv(recipe(f"{PAIR}, router: {{}}, flags: {{kv-transfer-config: {{kv_connector: Mine}}}}"))
    assert json.loads(options(argv["decode"])["--kv-transfer-config"][0]) == {"kv_connector": "Mine"}


REFUSED = [
    ("roles: {serve: {tp: 3}}", "tp 3 does not divide a node's 8 GPUs.*1, 2, 4, 8"),
    ("roles: {serve: {tp: 12}}", "tp 12 does not divide"),
    ("roles: {serve: {tp: 0}}", "`tp` must be from 1"),
    ("roles: {serve: {tp: 4, dcp: 8}}", "dcp 8 does not divide tp 4"),
    ("roles: {serve: {tp: 2, dp: 6}}", "12 GPUs, which do not fill whole nodes of 8"),
    ("roles: {serve: {tp: 2, dp: 4, nodes: 2}}", "8 GPUs, which does not divide over the pool of 2 × 8"),
    ("roles: {serve: {tp: 2, dp: 16, nodes: 2}}", "32 GPUs, which does not divide over the pool"),
    ("roles: {serve: {workers: 3, tp: 2, dp: auto, nodes: 2}}, router: {}", "does not divide the pool's 16 GPUs"),
    ("roles: {serve: {dp: auto}}", "and it has none"),
    ("roles: {serve: {tp: 16, dp: 2}}", "must fit in a node"),
    ("roles: {serve: {workers: 1000, tp: 4096}}", "the limit is 1024"),
    ("roles: {serve: {expert-parallel: maybe}}", "expected true or false"),
    ("roles: {prefill: {}}", "the roles are"),
    ("roles: {serve: {workers: 2}}", "need something in front"),
    ("roles: {serve: {}}, flags: {tensor_parallel_size: 2}", "follows from the rest"),
    ("roles: {serve: {}}, flags: {config: /sizes.yaml}", "could set parallel sizes"),
    ("roles: {serve: {}}, flags: {-dp: 2}", "follows from the rest"),
    ("roles: {serve: {tp: 8}}, flags: {tensor-parallel: 4}", "--tensor-parallel of serve follows"),
    ("roles: {serve: {tp: 8}}, flags: {-dcp: 2}", "--decode-context-parallel-size of serve follows"),
    ("roles: {serve: {tp: 8}}, flags: {-ep: true}", "--ep of serve follows"),
    ("roles: {serve: {}}, connectors: {lmcash: {}}", "mean 'lmcache'"),
    ("roles: {serve: {}}, connectors: {lmcache: {}}", "needs `size-gb`"),
    ("roles: {serve: {}}, connectors: {nixl: {}}", "does not have those roles"),
    (f"{PAIR}, router: {{}}", "nothing carries KV"),
    (f"{PAIR}, connectors: {{moriio: {{}}}}", "through vllm-router"),
    (f"{PAIR}, connectors: {{moriio: {{}}, nixl: {{}}}}, router: {{}}", "only one connector"),
    ("roles: {prefill: {tp: 2, dp: 8}, decode: {tp: 2, dp: 4}}, connectors: {moriio: {}}, router: {}", "equal pools"),
]


@pytest.mark.parametrize(("vllm", "expected"), REFUSED, ids=[expected for _, expected in REFUSED])
def test_refused_before_a_gpu_is_taken(recipes, vllm, expected):
    recipes.refuses(recipe(vllm), f"^recipes/r.yaml:3: .*{expected}", BadInput)


@pytest.mark.parametrize(
    ("vllm", "component"),
    [
        (f"{PAIR}, router: {{target: gpu}}, connectors: {{moriio: {{}}}}", "mori"),
        (f"{PAIR}, router: {{target: gpu}}, connectors: {{nixl: {{}}}}", "nixl"),
        ("roles: {serve: {}}, connectors: {lmcache: {size-gb: 8, server: {target: gpu}}}", "lmcache"),
        ("roles: {serve: {}}, connectors: {mooncake: {size-gb: 8}}", "mooncake"),
        ("roles: {serve: {}}, router: {}", "vllm-router"),
        ("roles: {serve: {}}, dynamo: {}", "dynamo"),
    ],
)
def test_an_image_that_lacks_the_component(recipes, vllm, component):
    recipes.refuses(recipe(vllm, "bare"), f"^recipes/r.yaml:3: .* needs {component}, which bare lacks", Refused)


def test_a_site_with_smaller_nodes(recipes):
    recipes.write("site.yaml", "gpus-per-node: 4\n")
    assert recipes.plan(recipe("roles: {serve: {dp: 8}}")).nodes == 2
    recipes.refuses(recipe("roles: {serve: {dp: 8}}", more="gpus-per-node: 8"), "needs 8 GPUs on a node.* have 4")
