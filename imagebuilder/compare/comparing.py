"""Whether the image of a new lock is slower than that of an old one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import msgspec

from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import write_atomically
from imagebuilder.compare.history import remember_noise
from imagebuilder.compare.markdown import comparison_markdown
from imagebuilder.compare.options import CompareOptions, Contender
from imagebuilder.compare.outcome import ComparisonResult, result_of
from imagebuilder.compare.sides import Lineup, line_up
from imagebuilder.compare.sitting import Sitting
from imagebuilder.model.project import Project
from imagebuilder.noise.decision import LEAST_RUNS
from imagebuilder.run.turns.log import LOG_FILE, MAX_RUNS, TurnLog
from imagebuilder.store.workspace import Workspace

_KIND = "compare"


def compare_locks(
    workspace: Workspace, project: Project, recipe: str, old: Contender, new: Contender, options: CompareOptions
) -> ComparisonResult:
    """Measure both images in turn, in one job, until there is an answer or the runs are spent.

    What keeps it from getting both images is raised. A later error is in the result.
    """
    require_possible_runs(options.most_runs)
    lineup = line_up(workspace, project, recipe, {"old": old, "new": new}, options)
    with _sitting(workspace, lineup, options) as sitting:
        sitting.log.most_runs = options.most_runs
        sitting.log.is_reported = False
        fault = None
        if sitting.log.is_complete():  # Its job outlived the command that had submitted it.
            sitting.take_stock()
        else:
            fault = sitting.run(options)

        folder = sitting.folder
        log = sitting.log
        old_run, new_run = (record.result for record in sitting.records)
        result = result_of(folder, log, lineup.entrants[0].plan.target, old_run, new_run)
        if fault:
            result.fail(fault)
            result.notes.append("the same command goes on where this one stopped")
        write_atomically(folder / "comparison.json", msgspec.json.format(msgspec.json.encode(result)) + b"\n")
        write_atomically(folder / "comparison.md", comparison_markdown(result))
        if not fault:
            remember_noise(workspace.store, lineup.cell_keys(), log)
            log.is_reported = True
            log.save(folder)
    return result


def require_possible_runs(most_runs: int) -> None:
    """Refuse a limit under which there can be no answer, or that a result cannot hold."""
    if not LEAST_RUNS <= most_runs <= MAX_RUNS:
        raise BadInput(f"a comparison takes from {LEAST_RUNS} to {MAX_RUNS} runs, not {most_runs}")


@contextlib.contextmanager
def _sitting(workspace: Workspace, lineup: Lineup, options: CompareOptions) -> Iterator[Sitting]:
    """Open the comparison that this one continues, or else a new one."""
    earlier = None
    if not options.restart:
        earlier = _unfinished(workspace, lineup, options.most_runs)
    if earlier:
        with earlier.owned():
            earlier.require_idle()
            if earlier.has_same_inputs():
                workspace.progress.say(f"going on with {earlier.folder}, after {len(earlier.log.turns)} runs")
                yield earlier
                return
        workspace.progress.say("starting afresh")
    sitting = Sitting.new(workspace, lineup, _KIND)
    with sitting.owned():
        yield sitting


def _unfinished(workspace: Workspace, lineup: Lineup, most_runs: int) -> Sitting | None:
    """Return the last comparison of this very experiment if it was cut short, or is now given more runs."""
    identity = lineup.identity()
    files = sorted(lineup.results.glob(f"{_KIND}-*/{LOG_FILE}"), key=lambda file: file.stat().st_mtime, reverse=True)
    for file in files:
        try:
            log = TurnLog.read(file.parent)
            if log.identity != identity:
                continue
            is_extended = most_runs > log.most_runs and not log.failure and log.decision().answer == "undecided"
            if log.is_reported and not is_extended:
                return None
            return Sitting(workspace, lineup, file.parent, log)
        except BadInput as error:
            workspace.progress.warn(f"passing over {file.parent}: {error.message}")
    return None
