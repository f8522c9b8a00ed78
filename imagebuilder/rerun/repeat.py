"""Repeating a run: get all that it had, or say all that cannot be had, and then run its plan."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from imagebuilder.common.declared_secrets import declare, declare_variables
from imagebuilder.common.errors import BadInput, ImagebuilderError, Refused, suggest, together
from imagebuilder.model.project import Project
from imagebuilder.model.site import Site, find_site
from imagebuilder.plan import secret_values
from imagebuilder.rerun import inputs, moved_plan
from imagebuilder.rerun import project as kept
from imagebuilder.rerun.departures import note_departures
from imagebuilder.rerun.folder import EarlierRun
from imagebuilder.rerun.images import WantedImage
from imagebuilder.run.options import Repeat, RunOptions
from imagebuilder.run.origin import is_own
from imagebuilder.run.runner import Outcome, run_plan
from imagebuilder.store.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class RerunOptions:
    """What the user says about this machine."""

    directory: Path
    """The site file and `results/` are those of the project at or above it, or else its own."""
    site_file: Path | None = None
    inputs: Mapping[str, Path] = field(default_factory=dict)
    """Where each input lies now, by its path in the container, or a local source by its path in the project."""
    images: Mapping[str, str] = field(default_factory=dict)
    """Where each target's image is."""
    env: Sequence[str] = ()
    fill: str | None = None
    """The variable whose value goes where the record hides a secret."""
    allow_rebuilt: bool = False
    """Run an image that was built from the same lock and came out differently."""
    echo: bool = False
    """Copy the benchmark's output to ours, as `exec` does."""
    command: Sequence[str] = ()


class Rerun:
    """One repetition of an earlier run. It changes that run's plan to fit this site."""

    def __init__(self, workspace: Workspace, earlier: EarlierRun, options: RerunOptions) -> None:
        self._workspace = workspace
        self._earlier = earlier
        self._options = options
        self._home = _home(options.directory, earlier)
        self._site: Site = find_site(self._home, options.site_file)
        self._problems: list[ImagebuilderError] = []

    def fit_plan(self) -> list[ImagebuilderError]:
        """Give the plan this site's variables and paths. Return an error for each that it lacks."""
        earlier = self._earlier
        options = self._options
        made_here = is_own(self._workspace.store, earlier.result)
        os.environ.update(secret_values(options.env))
        declare(secret_values(options.env).values())
        declare_variables(filter(None, [*earlier.plan.secrets, *self._site.secrets, *options.env, options.fill]))

        problems = moved_plan.fill_hidden(earlier, options.fill)
        moved_plan.set_variables(earlier.plan, self._site, options.env)
        problems += self._missing_secrets(made_here=made_here)
        mounts = {name: place for name, place in options.inputs.items() if name.startswith("/")}
        problems += moved_plan.move_scripts(earlier, mounts, made_here=made_here)
        mover = moved_plan.MountMover(earlier, self._site, mounts, made_here=made_here)
        mover.move()
        return [*problems, *mover.lost.values()]

    def _missing_secrets(self, *, made_here: bool) -> list[ImagebuilderError]:
        """A stranger's folder must not choose which of the user's variables its commands get."""
        offered = {*self._site.secrets, self._options.fill}
        offered |= {option.partition("=")[0] for option in self._options.env}
        missing: list[ImagebuilderError] = []
        for name in self._earlier.plan.secrets:
            is_allowed = made_here or name in offered
            if not is_allowed or name not in os.environ:
                missing.append(BadInput(f"the run had the secret {name}: export it, and add -e {name}"))
        return missing

    def run(self) -> Outcome:
        """Run the plan again. Nothing starts unless all that it needs is here and the same."""
        self._problems += self.fit_plan()
        if not self._site.slurm:  # A cluster's inputs may lie only on its nodes.
            self._problems += inputs.download_models(self._earlier.plan, self._workspace.progress)
            self._problems += inputs.check_mounts(self._earlier, self._workspace.progress)
        with self._workspace.store.scratch() as folder:
            project = Project(folder.resolve())
            images = self._get_images(project)
            if self._problems:
                raise self._all_problems()
            outcome = self._run_plan(project, images)
        note_departures(self._earlier, outcome, self._workspace.progress)
        return outcome

    def _get_images(self, project: Project) -> list[WantedImage]:
        damaged = kept.unpack(self._workspace.store, self._earlier, project)
        if damaged:
            self._problems += damaged
            return []
        sources = {name: place for name, place in self._options.inputs.items() if not name.startswith("/")}
        kept.link_sources(project, sources)

        targets = self._earlier.plan.images
        for target in self._options.images:
            if target not in targets:
                raise BadInput(f"the run had no image of {target!r}", hint=suggest(target, targets))
        images = []
        for target in targets:
            kept.require_inside(project, target)
            record = self._earlier.result.images[target]
            images.append(WantedImage(self._workspace, project, self._site, target, record))
        # A build may take hours, so all that is quicker to learn comes first.
        lacking = [image for image in images if self._must_be_built(image)]
        if len(lacking) > 1 or self._problems:
            lacking = [image for image in lacking if self._try(image, image.fetch)]
        if not self._problems:
            for image in lacking:
                self._build(image)
        return images

    def _must_be_built(self, image: WantedImage) -> bool:
        """Look for an image, and return whether it is left to be built."""
        if image.record.verified and not self._try(image, image.lock):
            return False
        named = self._options.images.get(image.target)
        if named:
            self._try(image, lambda: image.use(named))
            return False
        return self._try(image, image.find) and image.found is None

    def _build(self, image: WantedImage) -> None:
        if self._try(image, image.build) and image.difference and not self._options.allow_rebuilt:
            advice = f"name the run's own with --image {image.target}=REF, or run this one with --allow-rebuilt"
            self._problems.append(Refused(f"{image.difference}; {advice}"))

    def _try(self, image: WantedImage, step: Callable[[], object]) -> bool:
        """Take a step towards an image, and return whether it worked. If not, note why."""
        try:
            step()
        except ImagebuilderError as error:
            self._problems += image.explained(error)
            return False
        return True

    def _all_problems(self) -> ImagebuilderError:
        lines = dict.fromkeys(problem.message for problem in self._problems)
        worst = together(self._problems)
        message = "\n  ".join([f"cannot repeat {self._earlier.folder}:", *lines])
        return type(worst)(message, hint=next((problem.hint for problem in self._problems if problem.hint), None))

    def _run_plan(self, project: Project, images: list[WantedImage]) -> Outcome:
        earlier = self._earlier
        repeat = Repeat(
            earlier=earlier.result,
            results=self._home.root / "results",
            images={image.target: image.options() for image in images},
            rebuilt=[image.target for image in images if image.difference],
        )
        options = RunOptions(
            repeat=repeat,
            echo=self._options.echo,
            command=self._options.command,
            files={path: (project.root / path).read_bytes() for path in earlier.origin.files},
        )
        return run_plan(self._workspace, project, earlier.plan, self._site, options)


def _home(directory: Path, earlier: EarlierRun) -> Project:
    """Return the user's own project, or folder. It is never within the run's, whose site file would be a stranger's."""
    directory = directory.resolve()
    if directory.is_relative_to(earlier.folder):
        directory = earlier.folder.parent
    try:
        return Project.find(directory)
    except BadInput:
        return Project(directory)
