"""A sweep ten times larger must plan in at most 12 times the time.

    python benchmarks/planning.py

The shipped recipes are planned with 20 and with 200 concurrencies, and the plans are written out as `--dry-run` does.
Both sizes run in this process, in turns, and the best processor time of each counts. Reading the recipe is left out,
since a fixed cost would flatter the ratio.
"""

import gc
import sys
import time

from imagebuilder.model.project import Project
from imagebuilder.model.recipe_file import Recipe, load_recipe
from imagebuilder.run.planning import make_plan, render_plan

GOAL = 12.0
ROUNDS = 5
# One with fresh servers for each cell, and one that shares them.
RECIPES = {"kimik27-mi355x": "dep8-lmcache", "kimik3-mi300x": "concurrent"}


def seconds(project: Project, recipe: Recipe, cells: int) -> float:
    sweep = "concurrency=" + ",".join(map(str, range(1, cells + 1)))
    gc.collect()
    start = time.process_time()
    render_plan(make_plan(project, recipe, only=[RECIPES[recipe.name]], variables=[sweep]))
    return time.process_time() - start


def main() -> int:
    project, worst = Project.shipped(), 0.0
    for name in RECIPES:
        recipe = load_recipe(project, name)
        rounds = [(seconds(project, recipe, 20), seconds(project, recipe, 200)) for _ in range(ROUNDS)]
        small, large = map(min, zip(*rounds, strict=True))
        worst = max(worst, large / small)
        print(f"{name}: 20 cells {small:.3f} s, 200 cells {large:.3f} s, ratio {large / small:.1f} (goal {GOAL:g})")
    return int(worst > GOAL)


if __name__ == "__main__":
    sys.exit(main())
