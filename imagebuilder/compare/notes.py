"""What the reader of a comparison should know beside its verdict."""

from __future__ import annotations

from imagebuilder.model.result import Result
from imagebuilder.noise.intervals import requests_for
from imagebuilder.run.turns.log import TurnLog


def reasons_for_doubt(log: TurnLog, old: Result, new: Result) -> list[str]:
    """Return a line for each."""
    notes = []
    if _image_ids(old) == _image_ids(new):
        notes.append("both sides ran the same image")
    for turn in log.turns:
        if turn.spoiled:
            notes.append(f"{log.sides[turn.side]} run {turn.repeat} of {turn.cell} is no sample; {turn.spoiled}")
    for side, run in zip(log.sides, (old, new), strict=True):
        if run.self_reported:
            notes.append(f"the {side} image is self-reported: only it vouches for a compiled part")
        if any(cell.unobserved for cell in run.cells if cell.status == "passed"):
            notes.append(f"not all code that ran beside the {side} image is known")
        notes += _disturbances(side, run)
    return notes + _thin_tails(log, old, new)


def _image_ids(run: Result) -> dict[str, str]:
    return {target: image.image_id for target, image in run.images.items()}


def _disturbances(side: str, run: Result) -> list[str]:
    """Say in how many runs a node was disturbed. Those still count, as the scatter that they add widens the bounds."""
    disturbed = [(cell, load) for cell in run.cells for load in cell.load or () if load.disturbances]
    if not disturbed:
        return []
    cell, load = disturbed[0]
    count = len({cell.name for cell, _ in disturbed})
    example = f"in {cell.name} on {load.host}, {'; '.join(load.disturbances)}"
    return [f"a node was disturbed in {count} of {len(run.cells)} {side} runs: {example}"]


def _thin_tails(log: TurnLog, *runs: Result) -> list[str]:
    """Name the percentiles that come from too few requests."""
    measurements = [each for run in runs for cell in run.cells if cell.metrics for each in cell.metrics.measurements]
    fewest = min((each.completed for each in measurements if each.completed), default=None)
    if fewest is None:
        return []
    notes = []
    for metric in log.metrics:
        # No number of requests is enough for the very fastest or slowest.
        if metric.percentile and metric.percentile < 100 and fewest < (needed := requests_for(metric.percentile)):
            notes.append(f"{metric.name} comes from as few as {fewest} requests, and needs {needed} to see the tail")
    return notes
