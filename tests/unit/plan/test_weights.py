"""What a plan makes of a recipe's models."""

import json

import pytest

from imagebuilder.common.errors import BadInput
from imagebuilder.model.model_lock import ModelLock, write_model_lock
from imagebuilder.model.project import Project
from imagebuilder.model.site import Site
from imagebuilder.plan import make_plan
from imagebuilder.plan.recipe.files import load_recipe

LOCKED = {"name": "acme/tiny", "revision": "refs/pr/1"}


@pytest.fixture
def plan(tmp_path):
    project = Project(tmp_path)
    write_model_lock(project, ModelLock(format=1, **LOCKED, commit="a" * 40, files={}))
    (tmp_path / "locks/cpu.toml").write_text('hardware = "cpu"\nbase = "python:3.11"\n')
    (tmp_path / "recipes").mkdir()

    def plan(command="true", **body):
        recipe = {"target": "cpu", "benchmark": {"command": command}, **body}
        (tmp_path / "recipes/bench.yaml").write_text(json.dumps(recipe))
        return make_plan(project, load_recipe(project, "bench"), Site(models={"acme/tiny": str(tmp_path)}))

    return plan


def models_mounted(plan):
    [(_, cell)] = plan.cells()
    return {mount.destination: mount.model for mount in cell.benchmark.mounts}


def test_a_further_model_can_be_locked_too(plan, tmp_path):
    made = plan(models={"draft": LOCKED, "loose": "acme/tiny"})
    assert models_mounted(made) == {"/models/draft": f"acme/tiny@{'a' * 40}", "/models/loose": "acme/tiny"}
    assert Project(tmp_path).target_names() == ["cpu"]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({"model": LOCKED | {"path": "/opt/model"}}, "cannot be checked"),
        ({"model": LOCKED | {"name": "../tiny"}}, "not a name on the hub"),
        ({"model": LOCKED | {"revision": ""}}, "not a branch"),
        ({"model": LOCKED, "mounts": [{"source": "/a", "destination": "/model"}]}, "would change the locked model"),
        ({"model": LOCKED, "mounts": [{"source": "/a", "destination": "/model/config.json"}]}, "would change"),
    ],
)
def test_what_would_get_round_the_lock_is_refused(plan, body, said):
    with pytest.raises(BadInput, match=said):
        plan(**body)


def test_a_lock_under_another_models_name_is_refused(plan, tmp_path):
    [lock] = (tmp_path / "locks/models").iterdir()
    lock.rename(lock.with_name("acme--tiny@main.lock"))
    with pytest.raises(BadInput, match="is the lock of acme/tiny@refs/pr/1"):
        plan(model=LOCKED | {"revision": "main"})


@pytest.mark.parametrize("body", [{"command": "ls /model/snapshots/abc"}, {"env": {"HF_HOME": "${{ model.path }}"}}])
def test_a_recipe_that_finds_its_own_way_in_a_hub_cache_gets_the_whole_cache(plan, body):
    assert models_mounted(plan(model={"name": "acme/tiny"}, **body)) == {"/model": ""}
