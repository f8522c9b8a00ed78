"""`imagebuilder list`: show the targets and recipes."""

from __future__ import annotations

import click

from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.output import json_option, print_json, print_remarks
from imagebuilder.common.errors import BadInput
from imagebuilder.model.project import Project
from imagebuilder.plan import recipe_contents
from imagebuilder.plan.recipe.files import load_recipe, recipe_names
from imagebuilder.verify.targets import target_status


@click.command("list")
@click.option("--shipped", is_flag=True, help="List what comes with imagebuilder, for `init`, instead of this project.")
@json_option
@click.pass_obj
def command(invocation: Invocation, shipped: bool, as_json: bool) -> None:
    """Show the targets and recipes: is the lock fresh, the image built, and verified?

    It tells what is on this machine, and asks no registry for an image.
    """
    project = Project.shipped() if shipped else invocation.project
    targets = [target_status(invocation.workspace, project, name) for name in project.target_names()]
    recipes = [_recipe(project, name) for name in recipe_names(project)]
    if as_json:
        rows = [{"name": name, "targets": used, "description": text} for name, used, text in recipes]
        print_json({"targets": targets, "recipes": rows})
        return
    verified = {True: "yes", False: "NO", None: "-"}
    lines = []
    for target in targets:
        state = (target.lock, target.image, verified[target.verified])
        lines.append((target.name, target.hardware or "-", *state, target.description))
    print_remarks(("TARGET", "HARDWARE", "LOCK", "IMAGE", "VERIFIED", ""), lines)
    if recipes:
        click.echo()
        recipe_lines = [(name, ", ".join(used) or "-", text) for name, used, text in recipes]
        print_remarks(("RECIPE", "TARGETS", ""), recipe_lines)


def _recipe(project: Project, name: str) -> tuple[str, list[str], str]:
    """Return a recipe's name, targets and description. A broken one is described by its error."""
    try:
        return name, recipe_contents(project, name).targets, load_recipe(project, name).description
    except BadInput as error:
        return name, [], error.message
