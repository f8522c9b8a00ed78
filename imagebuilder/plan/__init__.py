"""From a recipe to a plan. Nothing here needs an image, an engine or a cluster."""

from imagebuilder.plan.environment import secret_values
from imagebuilder.plan.planner import exec_plan, make_plan, require_runnable
from imagebuilder.plan.recipe.contents import RecipeContents, recipe_contents
from imagebuilder.plan.recipe.sweep import cell_names
from imagebuilder.plan.render import render_plan

__all__ = [
    "RecipeContents",
    "cell_names",
    "exec_plan",
    "make_plan",
    "recipe_contents",
    "render_plan",
    "require_runnable",
    "secret_values",
]
