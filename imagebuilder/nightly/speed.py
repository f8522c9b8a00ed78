"""The stage of a night that keeps a slower candidate from being promoted."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from imagebuilder.build.options import BuildOptions
from imagebuilder.common.errors import BadInput, ImagebuilderError, Refused, Unavailable
from imagebuilder.compare.comparing import compare_locks, require_possible_runs
from imagebuilder.compare.options import CompareOptions, Contender
from imagebuilder.compare.outcome import ComparisonResult
from imagebuilder.compare.sides import recipe_to_compare
from imagebuilder.compare.wording import headline
from imagebuilder.model.lock import Lock
from imagebuilder.model.project import Project
from imagebuilder.nightly.anchor import anchor_path, ensure_anchor
from imagebuilder.nightly.outcome import Attempt, SpeedCheck
from imagebuilder.store.workspace import Workspace


@dataclass
class SpeedGate:
    """A target's `[nightly] compare`."""

    workspace: Workspace
    project: Project
    name: str
    """The target's."""
    recipe: str
    options: CompareOptions

    @classmethod
    def of(cls, workspace: Workspace, project: Project, name: str, build: BuildOptions) -> SpeedGate | None:
        """Return the target's gate, if it has one. Wrong settings are refused now, and not after hours of building."""
        settings = project.target(name).nightly
        if settings.compare is None:
            return None
        recipe = recipe_to_compare(project, settings.compare)
        if project.target_name(recipe.target) != name:
            raise BadInput(f"{recipe.name} runs {recipe.target}, so it says nothing about the speed of {name}")
        require_possible_runs(settings.compare_runs)
        options = CompareOptions(most_runs=settings.compare_runs, build=build)
        return cls(workspace, project, name, settings.compare, options)

    def require_no_slower(self, candidate: Contender, committed: Lock | None, attempt: Attempt) -> None:
        """Compare the candidate with the committed lock and then with the anchor, and raise unless both pass."""
        anchor = ensure_anchor(self.workspace, self.project, self.name, committed)
        if committed:
            accept = "to take the candidate all the same, commit it as the lock"
            self._require_pass(self.project.lock_path(self.name), candidate, attempt, way_round=accept)
        if anchor and anchor != committed:
            path = anchor_path(self.project, self.name)
            move = f"to move the anchor to the committed lock, delete locks/{path.name}"
            self._require_pass(path, candidate, attempt, way_round=move)

    def _require_pass(self, old: Path, candidate: Contender, attempt: Attempt, way_round: str) -> None:
        against = str(old.relative_to(self.project.root))
        try:
            result = compare_locks(self.workspace, self.project, self.recipe, Contender(old), candidate, self.options)
        except Refused as error:
            # The candidate has been built and verified, so this is not its fault.
            raise Unavailable(f"cannot compare with {against}: {error.message}", hint=way_round) from error
        attempt.comparisons.append(SpeedCheck(against, result))
        if not result.ok:
            raise _objection(result, against, way_round)


def _objection(result: ComparisonResult, against: str, way_round: str) -> ImagebuilderError:
    """Return why the candidate is not promoted. Only what is its own fault is `Refused`."""
    message = f"against {against}, {result.recipe} {headline(result)}"
    if result.verdict == "regressed":
        return Refused(message, hint=way_round)
    if result.verdict == "undecided":
        return Unavailable(message, hint="raise `compare-runs` under [nightly], or the recipe's margin")

    message = f"against {against}, {result.recipe} could not be measured: {result.error}"
    if result.is_bad_input:
        return BadInput(message, hint=result.hint)
    if result.failed_side == "new":
        return Refused(message, hint=result.hint)
    if result.failed_side == "old":
        return Unavailable(message, hint=way_round)
    return Unavailable(message, hint=result.hint)
