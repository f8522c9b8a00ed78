"""Renew with `RENEW_GOLDEN=1 pytest tests/unit/plan/test_golden_plans.py`, and read the diff."""

import os
import re
from pathlib import Path

import msgspec
import pytest

from imagebuilder.model.plan import Plan
from imagebuilder.model.project import Project
from imagebuilder.plan import recipe_contents, render_plan
from imagebuilder.plan.recipe.files import recipe_names
from tests.support.cli import imagebuilder
from tests.unit.plan.planning import KIMI, ROOT, shipped_plan

GOLDEN = Path(__file__).parent / "golden"
# The other SGLang recipes only name another image.
NAMES = [*KIMI, "sglang-h100"]


@pytest.mark.parametrize("name", NAMES)
def test_the_plan_is_the_golden_one(name):
    plan = shipped_plan(name)
    # These follow the targets and the needle client, and not the recipe.
    plan.unchecked = []
    for image in plan.images.values():
        image.env = {}
    text = re.sub(r"sha256:\w{64}", "sha256:…", render_plan(plan)) + "\n"
    if os.environ.get("RENEW_GOLDEN"):
        (GOLDEN / f"{name}.txt").write_text(text, encoding="utf-8")
    assert text == (GOLDEN / f"{name}.txt").read_text(encoding="utf-8")


def test_every_golden_plan_has_its_recipe():
    assert sorted(path.stem for path in GOLDEN.iterdir()) == NAMES


def test_a_dry_run_needs_no_image_site_or_engine():
    no_engine = {"DOCKER_HOST": "unix:///nonexistent/docker.sock", "IMAGEBUILDER_SITE": None}
    printed = imagebuilder("run", "kimik3-mi300x", "--dry-run", "--json", cwd=ROOT, env=no_engine)
    plan = msgspec.convert(printed.json, Plan)
    assert (plan.nodes, plan.gpus_per_node, len(list(plan.cells()))) == (4, 8, 16)
    assert "moonshotai/Kimi-K3" in plan.lacking[0]


@pytest.mark.parametrize("name", recipe_names(Project(ROOT)))
def test_a_shipped_recipe_is_made_of_what_the_package_carries(name):
    contents = recipe_contents(Project(ROOT), name)
    assert all(file.is_relative_to(ROOT / "recipes") for file in contents.files)
    assert set(contents.targets) <= set(Project(ROOT).target_names())


def test_no_model_is_named_in_code():
    files = [*ROOT.glob("imagebuilder/plan/**/*.py"), *ROOT.glob("imagebuilder/model/*.py")]
    assert files
    assert [file.name for file in files if re.search("kimi|moonshot", file.read_text("utf-8"), re.IGNORECASE)] == []
