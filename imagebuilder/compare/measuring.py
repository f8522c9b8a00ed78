"""Clean samples of given images in a given order, for a caller that does its own judging."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from imagebuilder.common.errors import ImagebuilderError
from imagebuilder.compare.options import CompareOptions, Contender
from imagebuilder.compare.sides import line_up
from imagebuilder.compare.sitting import Sitting
from imagebuilder.model.project import Project
from imagebuilder.noise.history import Noise
from imagebuilder.noise.scale import Tolerance
from imagebuilder.run.turns.log import TurnLog
from imagebuilder.store.workspace import Workspace


@dataclass
class Measured:
    """What one job has measured. Every mapping is by the name of a series, which is one metric of one cell."""

    folder: Path
    samples: list[dict[str, float]]
    """One for each contender, in the order asked for. Empty if there is a failure."""
    tolerances: dict[str, Tolerance]
    history: dict[str, Noise]
    """What earlier comparisons have learned on this kind of node."""
    failure: ImagebuilderError | None = None
    failed: Contender | None = None
    """The one whose image failed, or gave no samples, on nodes that work."""


def measure(
    workspace: Workspace, project: Project, recipe: str, contenders: Sequence[Contender], options: CompareOptions
) -> Measured:
    """Take one clean sample of every cell for each contender, all in one job. One may be named several times.

    Only an image's own failure is returned. All else is raised.
    """
    distinct = [each for index, each in enumerate(contenders) if each not in contenders[:index]]
    named = {f"no{number}": contender for number, contender in enumerate(distinct, 1)}
    lineup = line_up(workspace, project, recipe, named, options)
    sitting = Sitting.new(workspace, lineup, "measure", [distinct.index(each) for each in contenders])
    with sitting.owned():
        fault = sitting.run(options)
    if fault:
        raise fault

    log = sitting.log
    measured = Measured(sitting.folder, [], {}, log.histories.get(log.node_kind, {}))
    if log.failure is None:
        _add_samples(measured, log)
    elif log.failed_side is None:
        raise log.failure.error()
    else:
        measured.failure = log.failure.error()
        measured.failed = distinct[log.failed_side]
    return measured


def _add_samples(measured: Measured, log: TurnLog) -> None:
    tolerances = {metric.name: metric.tolerance for metric in log.metrics}
    clean = [turn for turn in log.turns if not turn.spoiled]
    for start in range(0, len(clean), len(log.cells)):
        figures = [figure for turn in clean[start : start + len(log.cells)] for figure in turn.figures]
        measured.samples.append({str(key): value for key, value in figures})
        measured.tolerances |= {str(key): tolerances[key.metric] for key, _ in figures}
