"""The stage of a night that keeps a slower candidate from being promoted."""

from __future__ import annotations

from imagebuilder.build.options import BuildOptions
from imagebuilder.common.errors import BadInput, ImagebuilderError, Refused, Unavailable
from imagebuilder.compare.comparing import compare_locks
from imagebuilder.compare.options import CompareOptions, Contender
from imagebuilder.compare.outcome import ComparisonResult
from imagebuilder.compare.wording import headline
from imagebuilder.model.lock import Lock
from imagebuilder.model.project import Project
from imagebuilder.model.target import Nightly
from imagebuilder.nightly.anchor import anchor_path, ensure_anchor
from imagebuilder.nightly.outcome import Attempt, SpeedCheck
from imagebuilder.noise.decision import DEFAULT_MOST_RUNS
from imagebuilder.store.workspace import Workspace


def require_no_slower(
    workspace: Workspace,
    project: Project,
    settings: Nightly,
    committed: Lock,
    candidate: Contender,
    attempt: Attempt,
    build: BuildOptions,
) -> None:
    """Compare the candidate with the committed lock and then with the anchor, and raise unless both pass."""
    assert settings.compare
    name = committed.target
    yardsticks = [project.lock_path(name)]
    if ensure_anchor(workspace, project, committed) != committed:
        yardsticks.append(anchor_path(project, name))
    options = CompareOptions(most_runs=settings.compare_runs or DEFAULT_MOST_RUNS, build=build)

    for path in yardsticks:
        against = str(path.relative_to(project.root))
        try:
            result = compare_locks(workspace, project, settings.compare, Contender(path), candidate, options)
        except Refused as error:
            # The candidate has been built and verified, so this is not its fault.
            raise Unavailable(f"cannot compare with {against}: {error.message}", hint=error.hint) from error
        attempt.comparisons.append(SpeedCheck(against, result))
        if not result.ok:
            raise _objection(result, against, is_anchor=path != yardsticks[0])


def _objection(result: ComparisonResult, against: str, *, is_anchor: bool) -> ImagebuilderError:
    message = f"against {against}, {result.recipe} {headline(result)}"
    if result.error:
        message = f"against {against}, {result.recipe} could not be measured: {result.error}"
    if result.is_bad_input:
        return BadInput(message, hint=result.hint)
    if result.failed_side == "new":
        return Refused(message, hint=result.hint)
    if result.verdict == "undecided":
        return Unavailable(message, hint="raise `compare-runs` under [nightly], or the recipe's margin")

    accept = "to accept it, commit the candidate as the lock"
    if is_anchor:
        accept = f"to move the anchor to the committed lock, delete {against}"
    if result.verdict == "regressed":
        return Refused(message, hint=accept)
    if is_anchor and result.failed_side == "old":
        return Unavailable(message, hint=accept)
    return Unavailable(message, hint=result.hint)
