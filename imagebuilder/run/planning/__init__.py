"""From a recipe to a plan. Nothing here needs an image, an engine or a cluster."""

from imagebuilder.run.planning.contents import Contents, recipe_contents
from imagebuilder.run.planning.environment import secret_values
from imagebuilder.run.planning.planner import exec_plan, make_plan, require_runnable
from imagebuilder.run.planning.render import render_plan
from imagebuilder.run.planning.sweep import cell_names

__all__ = [
    "Contents",
    "cell_names",
    "exec_plan",
    "make_plan",
    "recipe_contents",
    "render_plan",
    "require_runnable",
    "secret_values",
]
