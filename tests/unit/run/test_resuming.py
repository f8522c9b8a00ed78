import pytest

from imagebuilder.common.errors import Refused
from imagebuilder.common.progress import Progress
from imagebuilder.model.site import Site, Slurm
from imagebuilder.run.job import Job, JobImage
from imagebuilder.run.record import RunRecord
from imagebuilder.run.resume import require_same_experiment
from tests.support.results import image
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


ARMS = """
target: cpu
vars: {speed: 1}
sweep: {n: [1, 2]}
scripts: {c: c.py}
mounts: [{source: /data, destination: /data}]
benchmark: {command: 'python3 ${{ scripts.c }} --n ${{ n }} --speed ${{ speed }}', timeout: 10}
arms:
  good: {env: {OWN: 1}}
  bad: {env: {MEMORY: 99}}
"""


class Warnings(Progress, list):
    def warn(self, text):
        self.append(text)


@pytest.fixture
def resume(tmp_path):
    """Resumes a run in which only the arm `good` has passed. It recorded no inputs, like a run of 0.1.0."""
    recipes = Recipes(tmp_path)
    recipes.write("c.py", "one")
    record = RunRecord.new(tmp_path / "results", "r")
    record.start_attempt(recipes.plan(ARMS), {"cpu": image(vllm="1.0")}, "docker")
    record.end("good_n-1", None)
    record.end("good_n-2", None)

    def resume(text=ARMS, script="one", only=(), variables=(), env=(), site=None, vllm="1.0"):
        def replan(chosen, settings=()):
            return recipes.plan(text, only=chosen, variables=[*variables, *settings], env=env)

        recipes.write("c.py", script)
        images = {"cpu": JobImage(target="cpu", record=image(vllm=vllm), platform="", hardware="", env={})}
        job = Job(plan=replan(only), site=site or Site(), images=images, folder=str(record.folder))
        warnings = Warnings()
        require_same_experiment(RunRecord.read(record.folder).result, job, replan, warnings)
        return warnings

    return resume


WITHOUT_GOOD = ARMS.replace("  good: {env: {OWN: 1}}\n", "")


@pytest.mark.parametrize(
    "change",
    [
        {"text": ARMS.replace("MEMORY: 99", "MEMORY: 90"), "only": ["bad"]},
        {"text": ARMS.replace("timeout: 10", "timeout: 99")},
        {"text": ARMS.replace("[1, 2]", "[2, 3]")},
        {"text": WITHOUT_GOOD},
        {"variables": ["n=7"]},
        {"site": Site(slurm=Slurm(partition="other"))},
    ],
)
def test_cells_can_be_repaired_added_and_dropped(resume, change):
    assert resume(**change) == ["the cells that passed did not record /data, which stays unknown for them"]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"env": ["BOOST=2"]}, "variable BOOST: absent -> 2"),
        ({"env": ["BOOST=2"], "only": ["bad"]}, "variable BOOST: absent -> 2"),
        ({"env": ["BOOST=2"], "text": WITHOUT_GOOD}, "variable BOOST: absent -> 2"),
        ({"variables": ["n=7", "speed=2"]}, "flag --speed: 1 -> 2 in benchmark"),
        ({"script": "two", "only": ["bad"]}, "script c.py: sha256:"),
        ({"script": "two", "text": WITHOUT_GOOD}, "c.py: sha256:"),
        ({"text": ARMS.replace("source: /data", "source: /other")}, "input /data: /data -> /other"),
        ({"site": Site(privileged=True)}, "site privileged: absent -> true"),
        ({"vllm": "1.1"}, "component vllm: 1.0 -> 1.1"),
    ],
)
def test_another_experiment_is_refused(resume, change, named):
    with pytest.raises(Refused, match="cannot resume") as refusal:
        resume(**change)
    assert named in refusal.value.message
