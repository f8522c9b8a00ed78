"""One clean sample of an image, for a caller that does its own judging."""

from __future__ import annotations

from dataclasses import dataclass, field

from imagebuilder.compare.conditions import Conditions, inputs_of, settings_of
from imagebuilder.compare.options import CompareOptions, Contender
from imagebuilder.compare.sides import line_up
from imagebuilder.compare.sitting import Sitting
from imagebuilder.model.project import Project
from imagebuilder.noise.history import Noise
from imagebuilder.noise.scale import Tolerance
from imagebuilder.store.workspace import Workspace


@dataclass(kw_only=True)
class Measured:
    """What one job has measured. Figures go by the name of a series, which is one metric of one cell."""

    figures: dict[str, float] = field(default_factory=dict)
    tolerances: dict[str, Tolerance] = field(default_factory=dict)
    history: dict[str, Noise] = field(default_factory=dict)
    """What earlier comparisons have learned on this kind of node."""
    conditions: Conditions = field(default_factory=dict)
    failure: str | None = None
    """Why the image failed, or gave no sample, on nodes that work."""


def measure(workspace: Workspace, project: Project, recipe: str, contender: Contender) -> Measured:
    """Take one clean sample of every cell. Only the image's own failure is returned, and all else is raised."""
    options = CompareOptions()
    lineup = line_up(workspace, project, recipe, {"tried": contender}, options)
    settings = settings_of(lineup)
    sitting = Sitting.new(workspace, lineup, "measure")
    with sitting.owned():
        fault = sitting.run(options)
    if fault:
        raise fault

    log = sitting.log
    if log.failure and log.failed_side is None:
        raise log.failure.error()
    if log.failure:
        return Measured(failure=log.failure.message)
    series = log.series().values()
    return Measured(
        figures={each.name: each.samples[0].value for each in series},
        tolerances={each.name: each.tolerance for each in series},
        history=log.histories.get(log.node_kind, {}),
        conditions=settings | inputs_of(sitting.records[0].result),
    )
