"""A whole recipe, or one command, as a plan."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from imagebuilder.common.errors import BadInput
from imagebuilder.model.plan import Deployment, Plan
from imagebuilder.model.project import Project
from imagebuilder.model.site import Site
from imagebuilder.plan.deployment import deploy
from imagebuilder.plan.environment import declare_secrets, outer_layers
from imagebuilder.plan.host_files import HostFiles, parse_mount
from imagebuilder.plan.images import Images
from imagebuilder.plan.prefix_cache import may_hit_a_cache, seed_of, vary_seeds
from imagebuilder.plan.processes import Surroundings
from imagebuilder.plan.recipe.files import Recipe
from imagebuilder.plan.recipe.schema import Benchmark, RecipeBody
from imagebuilder.plan.recipe.scope import Scope
from imagebuilder.plan.recipe.sweep import points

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
    """Refuses all that can be known to be wrong without an image. `env` and `variables` are NAME=VALUE options."""
    site = site or Site()
    _require_text([*env, *variables])
    declare_secrets(recipe, site, env)
    chosen = points(recipe, only, variables)
    own_target = Scope(chosen[0].variables, {"arm": chosen[0].arm}).string(recipe.target)
    images, host = Images(project, own_target, lock_file), HostFiles(project, site)
    surroundings = Surroundings(images, host, outer_layers(site, env))
    deployments: list[Deployment] = []
    notes: list[str] = []
    seeds: set[str | None] = set()  # Of the prompts that the last deployment's servers have been sent.
    may_share = False
    for point in chosen:
        deployment, values = deploy(point, surroundings)
        if values * len(chosen) > MAX_PLAN_VALUES:
            message = f"{recipe.path}: written out, the sweep is past the limit of {MAX_PLAN_VALUES} values"
            raise BadInput(message, hint="split it, or choose some cells with --only")
        if (len(deployment.services) + 1) * len(chosen) > MAX_PROCESSES:
            raise BadInput(f"{recipe.path}: the sweep has more than the limit of {MAX_PROCESSES} processes")
        [cell], is_shared = deployment.cells, point.body.servers == "shared"
        must_be_cold = point.body.prefix_cache == "cold" and may_hit_a_cache(deployment, cell)
        if must_be_cold:
            vary_seeds(cell, [point.body.benchmark.warmup, point.body.benchmark], is_shared=is_shared)
        joins = may_share and is_shared and _same_servers(deployments[-1], deployment)
        seed = seed_of(cell.benchmark)
        if joins and must_be_cold and (seed is None or seed in seeds):
            joins = False
            notes = [_NOT_SHARED]
        if joins:
            deployments[-1].cells.append(cell)
        else:
            deployments.append(deployment)
            seeds.clear()
        seeds |= {seed, seed_of(cell.warmup)}
        may_share = is_shared
    used = dict.fromkeys(process.target for deployment in deployments for process in deployment.processes())
    own = images.get(own_target, recipe.target).name
    plan = Plan(
        recipe=recipe.name,
        description=recipe.description,
        target=own,
        images={name: images.get(name).planned for name in sorted(used, key=lambda name: name != own)},
        deployments=deployments,
        lacking=list(host.lacking),
        unchecked=list(images.unchecked),
        notes=notes,
    )
    if site.gpus_per_node is not None and plan.gpus_per_node > site.gpus_per_node:
        message = f"{recipe.name} needs {plan.gpus_per_node} GPUs on a node, and the site's have {site.gpus_per_node}"
        raise BadInput(message, hint="change the recipe's `gpus-per-node` and sizes, or use another site")
    return plan


def _require_text(arguments: Sequence[str]) -> None:
    """A shell can pass any bytes, and the engine and result.json take only Unicode."""
    if re.search("[\ud800-\udfff]", "".join(arguments)):
        raise BadInput("an argument holds bytes that are not UTF-8", hint="put such data in a file, and mount it")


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
    """A recipe of one process, whose words are taken as they are."""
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
    if plan.lacking:
        hint = "a site file is site.yaml in the project, or the one that --site names"
        raise BadInput(f"{plan.recipe} lacks {'; and '.join(plan.lacking)}", hint=hint)
