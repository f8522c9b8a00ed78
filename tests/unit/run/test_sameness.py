"""The sides of a comparison may differ in the image alone."""

import pytest

from imagebuilder.common.errors import BadInput
from imagebuilder.model.result import CellResult, ImageRecord, InputFile, InputRecord, Result
from imagebuilder.run.turns.sameness import require_same_cells, require_same_plans
from tests.unit.plan.planning import Recipes

RECIPE = "target: {}\nbenchmark: {{command: [client, --size, '{}']}}\n"


def side(image, repeat, **read):
    files = [InputFile(path, 1, f"sha256:{content * 64}") for path, content in read.items()]
    record = InputRecord(kind="mount", digest=f"sha256:{read}", source="/data", files=files, whole=False)
    cell = CellResult(name=f"c@{repeat}", repeat=repeat, status="passed", inputs={"/data": record.digest})
    images = {"cpu": ImageRecord(image_id=f"sha256:{image * 64}", verified=True)}
    return Result(recipe="r", run_id=image, images=images, inputs={record.digest: record}, cells=[cell]), [cell.name]


def test_an_image_may_read_other_files_of_a_mount_but_not_other_contents():
    require_same_cells(*side("a", 2, prompts="1"), *side("b", 3, prompts="1", more="2"))
    with pytest.raises(BadInput, match=r"more than the image:\s+input /data.*\(prompts\)"):
        require_same_cells(*side("a", 2, prompts="1"), *side("b", 3, prompts="2"))


def test_plans_may_differ_in_the_images_variables_but_not_in_a_command_or_the_hardware(tmp_path):
    recipes = Recipes(tmp_path)
    plan = recipes.plan(RECIPE.format("cpu", 1))
    recipes.write("locks/cpu.toml", 'hardware = "cpu"\nbase = "base:2"\n[env]\nBAKED = "other"\n')
    require_same_plans(plan, recipes.plan())
    with pytest.raises(BadInput, match="flag --size: 1 -> 2"):
        require_same_plans(plan, recipes.plan(RECIPE.format("cpu", 2)))
    recipes.write("locks/cpu.toml", 'hardware = "h100"\nbase = "base:1"\n')
    with pytest.raises(BadInput, match="hardware: cpu -> h100"):
        require_same_plans(plan, recipes.plan(RECIPE.format("cpu", 1)))
