"""No measurement finds its prompts in the servers' cache, unless the recipe asks for that."""

import pytest

from imagebuilder.plan import render_plan
from imagebuilder.plan.known_clients import least_tokens, option

VLLM = "model: {name: m, path: /m}\nvllm: {roles: {serve: {}}}"
NO_CACHE = "model: {name: m, path: /m}\nvllm: {roles: {serve: {}}, flags: {enable-prefix-caching: false}}"
OFFLOAD = NO_CACHE[:-1] + ", connectors: {lmcache: {size-gb: 1}}}"
SCRIPT = "services: {s: {command: sh serve.sh}}"
SGLANG = "services: {s: {command: [sh, -c, 'exec python3 -m sglang.launch_server']}}"


def plan(recipes, servers, benchmark, **choices):
    text = f"target: gpu\nservers: shared\nsweep: {{c: [1, 2, 4]}}\n{servers}\nbenchmark: {{{benchmark}}}"
    return recipes.plan(text, **choices)


def sizes(plan):
    return [len(deployment.cells) for deployment in plan.deployments]


@pytest.mark.parametrize(
    ("servers", "command", "seed"),
    [
        (VLLM, "vllm bench serve", "seed"),
        (OFFLOAD, "aiperf profile --isl 8", "random-seed"),
        (SGLANG, "python3 -m sglang.benchmark.serving --dataset-name random-ids", "seed"),
        (SCRIPT, "python3 /opt/sa/benchmark_serving.py --dataset-name=random", "seed"),
    ],
)
def test_each_cell_and_warm_up_gets_a_seed_of_its_own(recipes, servers, command, seed):
    benchmark = f"command: {command}, warmup: {{}}"
    [deployment] = plan(recipes, servers, benchmark).deployments
    seeds = [option(process.argv, seed) for cell in deployment.cells for process in (cell.warmup, cell.benchmark)]
    assert len(set(seeds) - {None}) == 6
    [alone] = plan(recipes, servers, benchmark, only=["c-4"]).deployments
    assert alone.cells == deployment.cells[2:]


@pytest.mark.parametrize(
    ("servers", "benchmark"),
    [
        (VLLM, "command: vllm bench serve --seed 7"),
        (VLLM, "command: vllm bench serve --dataset-name sharegpt"),
        (VLLM, "command: python3 own.py"),
        (f"model: {{name: m, path: /m}}\n{SCRIPT}", "command: python3 own.py, metrics: json"),
        (VLLM, "command: python3 -m sglang.bench_serving --backend vllm --flush-cache"),
        (SGLANG, "command: aiperf profile --public-dataset sharegpt"),
        (SCRIPT, "command: sh bench.sh, metrics: vllm-bench"),
        (SCRIPT, "command: [sh, -c, 'vllm bench serve | tee log']"),
    ],
)
def test_prompts_that_may_repeat_meet_fresh_servers(recipes, servers, benchmark):
    cold, warm = plan(recipes, servers, benchmark), plan(recipes, f"{servers}\nprefix-cache: warm", benchmark)
    assert (sizes(cold), sizes(warm)) == ([1, 1, 1], [3])
    assert [cell for _, cell in cold.cells()] == [cell for _, cell in warm.cells()]
    assert "get fresh servers" in render_plan(cold) and not warm.notes


@pytest.mark.parametrize(
    ("servers", "command"),
    [
        (NO_CACHE, "vllm bench serve"),
        (VLLM, "vllm bench serve --seed ${{ c }}"),
        (SGLANG, "python3 -m sglang.bench_serving --flush-cache"),
        (SCRIPT, "python3 own.py"),
    ],
)
def test_nothing_changes_where_no_prompt_is_found_again(recipes, servers, command):
    [deployment] = plan(recipes, servers, f"command: '{command}'").deployments
    assert " ".join(deployment.cells[0].benchmark.argv) == command.replace("${{ c }}", "1")


def test_a_warm_up_never_sends_the_benchmarks_prompts(recipes):
    text = f"target: gpu\n{VLLM}\nbenchmark:\n  command: vllm bench serve --seed=7 %s\n  warmup: {{num-prompts: 2}}"
    argv = recipes.argv(text % "")
    assert argv["benchmark"] == ["vllm", "bench", "serve", "--seed=7"]
    assert "--seed=7" not in argv["warmup"] and option(argv["warmup"], "seed").isdigit()
    recipes.refuses(text % "--dataset-name custom", "r.yaml:6: the warm-up would leave the benchmark's own prompts")


def test_a_client_is_asked_for_its_single_requests_and_held_to_its_lengths(recipes):
    text = "target: cpu\nbenchmark: {command: vllm bench serve --random-output-len 64, metrics: vllm-bench%s}"
    [(_, cell)] = recipes.plan(text % "").cells()
    assert (cell.benchmark.argv[-1], cell.metrics.least_tokens) == ("--save-detailed", 64)
    assert "--save-detailed" not in recipes.argv(text % ", flags: {save-detailed: null}")["benchmark"]


@pytest.mark.parametrize(
    ("command", "least"),
    [
        ("vllm bench serve --random-output-len 1000 --random-range-ratio 0.2", 800),
        ("vllm bench serve --dataset-name sharegpt --random-output-len 1000", None),
        ("python3 benchmark_serving.py --dataset-name random --random-output-len 1000 --random-range-ratio 0.8", None),
        ("benchmark_serving.py --ignore-eos --dataset-name random --random-output-len 10 --random-range-ratio 0.8", 8),
        ("python3 -m sglang.bench_serving --dataset-name random --random-output-len 1000", None),
        ("python3 -m sglang.bench_serving --dataset-name random --random-output-len 10 --random-range-ratio 1", 10),
    ],
)
def test_each_client_reads_its_ratio_in_its_own_way(command, least):
    assert least_tokens(command.split()) == least


@pytest.mark.parametrize(
    ("script", "expected"),
    [("exec vllm \\\n  serve m", [1, 1, 1]), ('run(["python3", "-m", "dynamo.vllm"])', [1, 1, 1]), ("redis", [3])],
)
def test_a_server_is_known_in_the_script_that_starts_it(recipes, script, expected):
    recipes.write("serve", script)
    servers = "scripts: {serve: serve}\nservices: {s: {command: '${{ scripts.serve }}'}}"
    assert sizes(plan(recipes, servers, "command: python3 own.py")) == expected


def test_a_shell_around_the_client_does_not_hide_its_warm_up(recipes):
    text = f"""target: gpu\n{VLLM}\nbenchmark:\n  command: [sh, -c, 'vllm bench serve "$@"', sh]\n  warmup: %s"""
    recipes.refuses(text % "{num-prompts: 2}", "r.yaml:6: the warm-up would leave the benchmark's own prompts")
    assert recipes.argv(text % "{seed: 1}")["warmup"][-2:] == ["--seed", "1"]
