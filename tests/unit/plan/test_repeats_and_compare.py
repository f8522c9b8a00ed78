"""The recipe's `repeats` and `compare`, as people type them."""

import json

import pytest

from imagebuilder.model.plan import cell_digest
from imagebuilder.model.result import Measurement, Metrics
from imagebuilder.plan.recipe.files import load_recipe
from tests.unit.plan.planning import BENCHMARK

PLAIN = f"target: cpu\n{BENCHMARK}"
SWEEP = """
target: cpu
servers: shared
sweep: {c: [1, 2]}
services: {server: {command: [vllm, serve]}}
benchmark: {command: [vllm, bench, serve, "${{ c }}"]}
"""


def launches(plan):
    return [[cell.name for cell in deployment.cells] for deployment in plan.deployments]


def compared(recipes, text):
    recipes.write("recipes/r.yaml", f"{PLAIN}compare: {text}\n")
    metrics = load_recipe(recipes.project, "r").compare
    return [(each.name, each.tolerance.better, pytest.approx(each.tolerance.margin)) for each in metrics]


def test_repeats_go_in_rounds_on_fresh_servers_with_the_same_prompts(recipes):
    once = recipes.plan(SWEEP)
    plan = recipes.plan(SWEEP + "repeats: 3\n")
    assert launches(plan) == [["c-1", "c-2"], ["c-1@2", "c-2@2"], ["c-1@3", "c-2@3"]]
    commands = [cell.benchmark.argv for _, cell in plan.cells()]
    assert commands == commands[:2] * 3
    assert cell_digest(*next(plan.cells())) == cell_digest(*next(once.cells()))


def test_only_takes_a_cell_with_its_repeats(recipes):
    assert launches(recipes.plan(SWEEP + "repeats: 2\n", only=["c-2"])) == [["c-2"], ["c-2@2"]]
    recipes.refuses(None, "all its repeats.*--resume", only=["c-2@2"])


def test_a_dry_run_shows_one_round_and_the_option_wins(recipes):
    recipes.write("recipes/r.yaml", SWEEP + "repeats: 9\n")
    shown = recipes.dry_run("--repeats", "4").stdout
    assert "2 cells" in shown and "runs 4 times" in shown and "@" not in shown
    assert len(json.loads(recipes.dry_run("--repeats", "1", "--json").stdout)["deployments"]) == 1


@pytest.mark.parametrize("typed", ["0", "-1", "2.5", "1001", "three", "9" * 5000, "[1, 2]"], ids=lambda text: text[:9])
def test_repeats_that_are_no_count_are_refused_at_their_line(recipes, typed):
    recipes.refuses(f"{PLAIN}repeats: {typed}\n", r"r\.yaml:3: .*(from 1 to 1000|expected text)")


def test_repeats_count_towards_the_limit_of_cells(recipes):
    recipes.refuses(f"{PLAIN}repeats: 1000\nsweep: {{c: {list(range(11))}}}\n", "11000 cells with its repeats")


@pytest.mark.parametrize("key", ["repeats: 2", "compare: duration"])
def test_an_arm_cannot_have_its_own(recipes, key):
    recipes.refuses(f"{PLAIN}arms: {{a: {{{key}}}}}\n", "an arm cannot have")


@pytest.mark.parametrize("margin", ["0.03", ".03", "3%", "3 %", "'3.0%'", "'0,03'", "3e-2", "3 percent", "null"])
def test_a_margin_as_people_type_it(recipes, margin):
    text = f"{{metric: output_throughput, better: Higher, margin: {margin}}}"
    assert compared(recipes, text) == [("output_throughput", "higher", 0.03)]


def test_several_metrics_each_get_their_own_direction(recipes):
    text = "[duration, {metric: [request_throughput, p99_ttft_ms], margin: 10%}, {metric: a.b, better: lower}]"
    assert compared(recipes, text) == [
        ("duration", "lower", 0.03),
        ("request_throughput", "higher", 0.1),
        ("p99_ttft_ms", "lower", 0.1),
        ("a.b", "lower", 0.03),
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{metric: duration, margin: 3}", "3 is 300%.*write 3% or 0.03"),
        ("{metric: duration, margin: 0}", "between 0 and 100%"),
        ("{metric: duration, margin: -3%}", "is no margin"),
        ("{metric: duration, margin: nan}", "is no margin"),
        ("{metric: score}", "which way score is better"),
        ("{metric: [output_throughput, p99_ttft_ms], better: higher}", "p99_ttft_ms is better when lower"),
        ("[duration, duration]", "twice"),
        ("{metric: duration, margn: 3%}", "did you mean 'margin'"),
    ],
)
def test_what_cannot_be_meant_is_refused_at_its_line(recipes, text, said):
    recipes.refuses(f"{PLAIN}compare: {text}\n", rf"r\.yaml:3: .*{said}")


def test_a_metric_is_found_in_each_measurement_or_not_at_all(recipes):
    recipes.write("recipes/r.yaml", f"{PLAIN}compare: [output-throughput, p99_ttft_ms]\n")
    throughput, latency = load_recipe(recipes.project, "r").compare
    one = Measurement(source="a.json", output_tokens_per_s=5, latency_ms={"ttft": {"p99": 7}})
    both = Metrics(format="vllm-bench", measurements=[one, Measurement(source="b.json", output_tokens_per_s=6)])
    assert latency.figures(Metrics(format="vllm-bench", measurements=[one])) == {"": 7}
    assert throughput.figures(both) == {"a.json": 5, "b.json": 6}
    assert latency.figures(both) == {}
