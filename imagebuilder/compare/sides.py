"""From a recipe and some locks to a plan and verified images for each."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from imagebuilder.build.pipeline import build_image
from imagebuilder.common.digests import digest_of_value, short
from imagebuilder.common.errors import BadInput, ImagebuilderError, Refused, Unavailable
from imagebuilder.compare.options import CompareOptions, Contender
from imagebuilder.image.places import name_in_registry
from imagebuilder.model.experiment import site_settings
from imagebuilder.model.freshness import usable_lock
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.lock import Lock
from imagebuilder.model.lock_file import lock_text, read_lock
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.plan import Plan, cell_digest
from imagebuilder.model.project import Project
from imagebuilder.model.site import Site, find_site
from imagebuilder.plan import make_plan, secret_values
from imagebuilder.plan.recipe.files import Recipe, load_recipe
from imagebuilder.run.job import JobImage
from imagebuilder.run.kept_project import recipe_files
from imagebuilder.run.options import RunOptions
from imagebuilder.run.runner import require_startable, verified_images
from imagebuilder.run.turns.sameness import require_same_plans
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.targets import require_ok


@dataclass
class Entrant:
    """One side, ready to be measured."""

    name: str
    plan: Plan
    """Of one round."""
    lock: Lock
    images: dict[str, JobImage] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    """For its run's folder to keep."""


@dataclass
class Lineup:
    """One experiment, and the images that it is to be made in."""

    recipe: Recipe
    site: Site
    results: Path
    """The recipe's folder of results."""
    entrants: list[Entrant]

    def cell_keys(self) -> dict[str, str]:
        """Return, by cell, the digest of all that is planned for it but the images."""
        site = site_settings(self.site)
        site.pop("slurm", None)  # Another queue or time limit is no other experiment.
        plan = self.entrants[0].plan
        shared = [plan.recipe, site, self.site.runtime]
        return {cell.name: digest_of_value([shared, cell_digest(services, cell)]) for services, cell in plan.cells()}

    def identity(self) -> str:
        """Return the digest of the experiment, its images and its margins."""
        images = [{target: each.record.image_id for target, each in side.images.items()} for side in self.entrants]
        return digest_of_value([self.cell_keys(), images, self.recipe.compare])


def recipe_to_compare(project: Project, recipe: str) -> Recipe:
    """Return one round of a recipe, which must have `compare`."""
    loaded = load_recipe(project, recipe)
    if not loaded.compare:
        hint = "add a line such as `compare: {metric: output_throughput, margin: 3%}`"
        raise BadInput(f"{loaded.path} does not say what to compare", hint=hint)
    return dataclasses.replace(loaded, repeats=1)


def line_up(
    workspace: Workspace, project: Project, recipe: str, contenders: Mapping[str, Contender], options: CompareOptions
) -> Lineup:
    """Plan the recipe for each contender, by its name, and get its image. All that is quick to refuse comes first."""
    loaded = recipe_to_compare(project, recipe)
    site = find_site(project, options.site_file)
    results = project.root / "results"
    with workspace.store.scratch() as scratch:
        entrants: list[Entrant] = []
        lock_files = []
        for name, contender in contenders.items():
            lock_file = _lock_file(contender, scratch / f"{len(entrants)}.lock")
            with _named(name):
                entrants.append(_planned(project, loaded, site, name, lock_file, options))
            lock_files.append(lock_file)
            require_same_plans(entrants[0].plan, entrants[-1].plan)
        os.environ.update(secret_values(options.env))
        require_startable(entrants[0].plan, site, RunOptions(), results, workspace.progress)

        files = recipe_files(project, loaded.files)
        getter = _ImageGetter(workspace, project, site, options)
        for entrant, lock_file, contender in zip(entrants, lock_files, contenders.values(), strict=True):
            with _named(entrant.name):
                getter.get(entrant, RunOptions(lock_file=lock_file, files=files), contender.built_image)
    # A tag of another target may have moved while a side was being built.
    for entrant in entrants[1:]:
        for target in entrant.images.keys() - {entrant.plan.target}:
            _require_same_image(entrants[0].images[target], entrant.images[target])
    return Lineup(loaded, site, results / loaded.name, entrants)


def _lock_file(contender: Contender, spare: Path) -> Path | None:
    """Return a file that can be read more than once, which `<(git show …)` cannot."""
    lock = contender.lock
    if lock is None or (isinstance(lock, Path) and lock.is_file()):
        return lock
    if isinstance(lock, Path):
        lock = read_lock(lock)
    spare.write_text(lock_text(lock))
    return spare


def _planned(
    project: Project, recipe: Recipe, site: Site, name: str, lock_file: Path | None, options: CompareOptions
) -> Entrant:
    plan = make_plan(
        project, recipe, site, env=options.env, lock_file=lock_file, only=options.only, variables=options.variables
    )
    if plan.target not in plan.images:
        raise BadInput(f"{recipe.name} starts no process in {plan.target}, so it says nothing about that image")
    for _, cell in plan.cells():
        if cell.metrics is None:
            hint = "give the benchmark `metrics`, or leave the cell out with --only"
            raise BadInput(f"the cell {cell.name} of {recipe.name} reports no metrics", hint=hint)
    return Entrant(name, plan, usable_lock(project, plan.target, project.target(plan.target), lock_file))


def _require_same_image(one: JobImage, other: JobImage) -> None:
    if one.record.image_id != other.record.image_id:
        raise Refused(f"the image of {one.target} changed while the sides were prepared", hint="run it again")


@contextlib.contextmanager
def _named(side: str) -> Iterator[None]:
    """Say which side an error is about."""
    try:
        yield
    except ImagebuilderError as error:
        for failure in {error, *error.failures}:
            failure.message = f"the {side} side: {failure.message}"
        raise


@dataclass
class _ImageGetter:
    workspace: Workspace
    project: Project
    site: Site
    options: CompareOptions

    def get(self, entrant: Entrant, options: RunOptions, built: str | None) -> None:
        """Give an entrant its verified images. Its own is built only if it is nowhere, and no tag moves."""
        if not built:
            for place in self._places(entrant.lock):
                # What is there may be of another lock, as TARGET:latest is for one of the sides.
                with contextlib.suppress(Refused, Unavailable):
                    self._verify(entrant, dataclasses.replace(options, image=place))
                    return
            built = self._build(entrant, options.lock_file)
        self._verify(entrant, dataclasses.replace(options, image=built, just_built=not entrant.lock.prebuilt))

    def _places(self, lock: Lock) -> Iterator[str | None]:
        yield None  # Wherever `run` would look.
        if self.site.registry and not self.site.slurm:
            yield ImageRef.remote(name_in_registry(self.site.registry, lock)).text

    def _verify(self, entrant: Entrant, options: RunOptions) -> None:
        entrant.images, entrant.files = verified_images(self.workspace, self.project, entrant.plan, self.site, options)

    def _build(self, entrant: Entrant, lock_file: Path | None) -> str:
        lock = entrant.lock
        self.workspace.progress.say(f"building the {entrant.name} image, of the lock {short(lock.digest)}")
        locked = LockedTarget(lock, self.project.target(lock.target))
        built = build_image(self.workspace, self.project, locked, self.options.build, lock_file=lock_file, record=False)
        require_ok(built.verdict)
        return built.reference
