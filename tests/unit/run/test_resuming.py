from imagebuilder.run.record import RunRecord
from tests.unit.plan.planning import Recipes

RECIPE = "target: cpu\nsweep: {n: [1, 2]}\nservers: shared\nbenchmark: {command: 'echo ${{ n }}'}\n"


def test_each_cell_of_a_resumed_run_keeps_the_plan_that_it_ran_by(tmp_path):
    recipes, results = Recipes(tmp_path), tmp_path / "results"
    first = RunRecord.new(results, "r")
    first.start_attempt(recipes.plan(RECIPE, env=["A=first"]), {}, "docker")
    first.end("n-1", None)
    RunRecord.latest(results, "r").start_attempt(recipes.plan(only=["n-2"], env=["A=second"]), {}, "docker")
    deployments = RunRecord.latest(results, "r").result.expanded_recipe["deployments"]
    cells = [cell for deployment in deployments for cell in deployment["cells"]]
    ran_with = [(cell["name"], cell["benchmark"]["env"]["A"]["value"]) for cell in cells]
    assert ran_with == [("n-1", "first"), ("n-2", "second")]


def test_a_failed_cell_that_left_the_recipe_stays_on_record(tmp_path):
    record = RunRecord.new(tmp_path / "results", "r")
    record.start_attempt(Recipes(tmp_path).plan(RECIPE), {}, "docker")
    record.end("n-1", None)
    record.end("n-2", "out of memory")
    assert record.drop_unpassed(keep=["n-1"]) == ["n-2"]
    assert [cell.name for cell in record.result.cells] == ["n-1"]
    assert [(cell.name, cell.error) for cell in record.result.dropped_cells] == [("n-2", "out of memory")]
