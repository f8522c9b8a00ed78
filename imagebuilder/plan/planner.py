"""Making a plan from a whole recipe, or from one command."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from imagebuilder.common.errors import BadInput
from imagebuilder.model.plan import Deployment, Plan, PlannedImage
from imagebuilder.model.project import Project
from imagebuilder.model.repeats import in_rounds
from imagebuilder.model.site import Site
from imagebuilder.plan.deployment import expand_point
from imagebuilder.plan.environment import declare_secrets, outer_layers
from imagebuilder.plan.host_files import HostFiles, parse_mount
from imagebuilder.plan.images import Images
from imagebuilder.plan.prefix_cache import may_hit_a_cache, seed_of, vary_seeds
from imagebuilder.plan.processes import Surroundings
from imagebuilder.plan.recipe.files import Recipe
from imagebuilder.plan.recipe.schema import Benchmark, RecipeBody
from imagebuilder.plan.recipe.scope import Scope
from imagebuilder.plan.recipe.sweep import Point, points

MAX_PROCESSES = 100_000
MAX_PLAN_VALUES = 20_000_000
_NOT_SHARED = (
    "cells that may repeat a prompt get fresh servers, or they would measure the prefix cache. To share them, "
    "turn that cache off, give each cell a seed of its own, or write `prefix-cache: warm`"
)


def make_plan(
    project: Project,
    recipe: Recipe,
    site: Site | None = None,
    *,
    env: Sequence[str] = (),
    lock_file: Path | None = None,
    only: Sequence[str] = (),
    variables: Sequence[str] = (),
) -> Plan:
    """Return the recipe's plan, and refuse all that can be known to be wrong without an image.

    `env` and `variables` are NAME=VALUE options. `only` chooses arms or cells.
    """
    if site is None:
        site = Site()
    _require_text([*env, *variables])
    declare_secrets(recipe, site, env)
    chosen = points(recipe, only, variables)
    first = chosen[0]
    own_target = Scope(first.variables, {"arm": first.arm}).string(recipe.target)
    images = Images(project, own_target, lock_file)
    host = HostFiles(project, site)
    surroundings = Surroundings(images, host, outer_layers(site, env))

    grouping = _Grouping()
    for point in chosen:
        deployment, values_made = expand_point(point, surroundings)
        _check_size(recipe, deployment, values_made, cells=len(chosen) * recipe.repeats)
        grouping.add(point, deployment)

    own_name = images.get(own_target, recipe.target).name
    plan = Plan(
        recipe=recipe.name,
        description=recipe.description,
        target=own_name,
        images=_images_used(images, grouping.deployments, own_name),
        deployments=in_rounds(grouping.deployments, recipe.repeats),
        models=host.model_locks,
        lacking=list(host.lacking),
        unchecked=list(images.unchecked),
        notes=grouping.notes,
    )
    if site.gpus_per_node is not None and plan.gpus_per_node > site.gpus_per_node:
        raise BadInput(
            f"{recipe.name} needs {plan.gpus_per_node} GPUs on a node, and the site's have {site.gpus_per_node}",
            hint="change the recipe's `gpus-per-node` and sizes, or use another site",
        )
    return plan


class _Grouping:
    """Puts each cell on the servers of the cell before it where that is allowed, or else on its own."""

    def __init__(self) -> None:
        self.deployments: list[Deployment] = []
        self.notes: list[str] = []
        self._last_is_shared = False
        # Of the prompts that the last deployment's servers have been sent.
        self._seeds: set[str | None] = set()

    def add(self, point: Point, deployment: Deployment) -> None:
        """Add a point's deployment, which has one cell."""
        [cell] = deployment.cells
        body = point.body
        is_shared = body.servers == "shared"
        must_be_cold = body.prefix_cache == "cold" and may_hit_a_cache(deployment, cell)
        if must_be_cold:
            vary_seeds(cell, [body.benchmark.warmup, body.benchmark], is_shared=is_shared)

        joins = is_shared and self._last_is_shared and _same_servers(self.deployments[-1], deployment)
        seed = seed_of(cell.benchmark)
        may_repeat_a_prompt = seed is None or seed in self._seeds
        if joins and must_be_cold and may_repeat_a_prompt:
            joins = False
            self.notes = [_NOT_SHARED]

        if joins:
            self.deployments[-1].cells.append(cell)
        else:
            self.deployments.append(deployment)
            self._seeds.clear()
        self._seeds |= {seed, seed_of(cell.warmup)}
        self._last_is_shared = is_shared


def _check_size(recipe: Recipe, deployment: Deployment, values_made: int, cells: int) -> None:
    """Estimate the sweep's size from one cell, so that a huge one is refused before it is made."""
    if values_made * cells > MAX_PLAN_VALUES:
        raise BadInput(
            f"{recipe.path}: written out, the sweep is past the limit of {MAX_PLAN_VALUES} values",
            hint="split it, or choose some cells with --only",
        )
    processes = len(deployment.services) + 1
    if processes * cells > MAX_PROCESSES:
        raise BadInput(f"{recipe.path}: the sweep has more than the limit of {MAX_PROCESSES} processes")


def _images_used(
    images: Images,
    deployments: list[Deployment],
    own: str,
) -> dict[str, PlannedImage]:
    """Return the images that some process runs in, with the recipe's own first."""
    processes = (process for deployment in deployments for process in deployment.processes())
    used = dict.fromkeys(process.target for process in processes)
    own_first = sorted(used, key=lambda name: name != own)
    return {name: images.get(name).planned for name in own_first}


def _require_text(arguments: Sequence[str]) -> None:
    """Refuse bytes that are not UTF-8. A shell can pass them, but the engine and result.json cannot."""
    if re.search("[\ud800-\udfff]", "".join(arguments)):
        raise BadInput(
            "an argument holds bytes that are not UTF-8",
            hint="put such data in a file, and mount it",
        )


def _same_servers(one: Deployment, other: Deployment) -> bool:
    return (one.nodes, one.ports, one.services) == (other.nodes, other.ports, other.services)


def exec_plan(
    project: Project,
    target: str,
    argv: Sequence[str],
    site: Site | None = None,
    *,
    env: Sequence[str] = (),
    mounts: Sequence[str] = (),
    gpus: int = 0,
    lock_file: Path | None = None,
) -> Plan:
    """Return the plan of one process, whose words are taken as they are."""
    _require_text([*argv, *mounts])
    body = RecipeBody(
        target=target,
        gpus_per_node=str(gpus),
        mounts=[parse_mount(option) for option in mounts],
        benchmark=Benchmark(command=list(argv), gpus=str(gpus)),
    )
    recipe = Recipe("exec", project.root, "", target, {"": body}, [])
    return make_plan(project, recipe, site, env=env, lock_file=lock_file)


def require_runnable(plan: Plan) -> None:
    """Refuse a plan that lacks something which the site must supply, such as weights."""
    if plan.lacking:
        hint = "a site file is site.yaml in the project, or the one that --site names"
        raise BadInput(f"{plan.recipe} lacks {'; and '.join(plan.lacking)}", hint=hint)
