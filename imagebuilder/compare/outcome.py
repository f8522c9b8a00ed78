"""A comparison's last word, as data. `compare --json` prints it, and the Python API returns it."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

import msgspec

from imagebuilder.common.errors import BadInput, ImagebuilderError, Refused, Unavailable
from imagebuilder.compare.notes import reasons_for_doubt
from imagebuilder.model.experiment import differences
from imagebuilder.model.result import Result
from imagebuilder.noise.decision import Answer, Judgement, Series, Side
from imagebuilder.noise.scale import Better
from imagebuilder.run.turns.log import SIDES, SeriesKey, TurnLog
from imagebuilder.run.turns.sameness import OF_THE_IMAGE


class MetricFinding(msgspec.Struct, kw_only=True):
    """One metric of one cell. Slowdowns and noise are fractions; a slowdown is negative where new is better."""

    cell: str
    metric: str
    better: Better
    margin: float
    verdict: Answer
    old: list[float]
    new: list[float]
    slowdown: float | None
    at_least: float | None
    at_most: float | None
    noise: float | None
    history: Literal["none", "used", "distrusted"]
    runs_needed: int | None


class ComparedImage(msgspec.Struct, kw_only=True):
    """One side."""

    image_id: str
    lock_digest: str | None
    run: str
    """Its run's folder."""


class ComparisonResult(msgspec.Struct, kw_only=True):
    """How a new image did against an old one."""

    verdict: Literal["passed", "regressed", "undecided", "unmeasured"]
    """`undecided` if the runs were too noisy, and `unmeasured` if an error kept them from being made."""
    recipe: str
    folder: str | None = None
    old: ComparedImage | None = None
    new: ComparedImage | None = None
    findings: list[MetricFinding] = []
    runs_needed: int | None = None
    """If undecided: about how many runs of a cell it would take in all, in both images together."""
    changes: list[str] = []
    """How the images differ."""
    notes: list[str] = []
    """Runs that were no samples, and other reasons for doubt."""
    error: str | None = None
    hint: str | None = None
    is_bad_input: bool = False
    failed_side: Side | None = None
    """Set if the error is this image's own, on nodes that work."""

    @property
    def ok(self) -> bool:
        """Whether any slowdown is known to be under its margin."""
        return self.verdict == "passed"

    @property
    def exit_code(self) -> int:
        """The command's status. Only a slowdown is 1: an image that fails has not been shown to be slower."""
        if self.ok:
            return 0
        if self.verdict == "regressed":
            return Refused.exit_code
        if self.is_bad_input:
            return BadInput.exit_code
        return Unavailable.exit_code

    def fail(self, error: ImagebuilderError) -> None:
        """Make it the result of a comparison that this error has ended."""
        self.verdict = "unmeasured"
        self.runs_needed = None
        self.error = error.message
        self.hint = error.hint
        self.is_bad_input = isinstance(error, BadInput)


def result_of(folder: Path, log: TurnLog, target: str, old: Result, new: Result) -> ComparisonResult:
    """Judge what a comparison's folder holds."""
    decision = log.decision()
    judged = zip(log.series().items(), decision.judgements, strict=True)
    result = ComparisonResult(
        verdict=decision.answer,
        recipe=old.recipe,
        folder=str(folder),
        old=_image(folder, old, target),
        new=_image(folder, new, target),
        findings=[_finding(key, series, judgement) for (key, series), judgement in judged],
        runs_needed=decision.runs_needed,
        changes=[str(difference) for difference in differences(old, new) if difference.kind in OF_THE_IMAGE],
        notes=reasons_for_doubt(log, old, new),
    )
    if log.failure:
        result.fail(log.failure.error())
        if log.failed_side is not None:
            result.failed_side = SIDES[log.failed_side]
    return result


def _image(folder: Path, run: Result, target: str) -> ComparedImage:
    image = run.images[target]
    return ComparedImage(image_id=image.image_id, lock_digest=image.lock_digest, run=str(folder / run.run_id))


def _finding(key: SeriesKey, series: Series, judgement: Judgement) -> MetricFinding:
    finding = MetricFinding(
        cell=key.place,
        metric=key.metric,
        better=series.tolerance.better,
        margin=series.tolerance.margin,
        verdict=judgement.answer,
        old=[sample.value for sample in series.samples if sample.side == "old"],
        new=[sample.value for sample in series.samples if sample.side == "new"],
        slowdown=judgement.slowdown,
        at_least=judgement.at_least,
        at_most=judgement.at_most,
        noise=None,
        history="none",
        runs_needed=judgement.runs_needed,
    )
    if judgement.noise:
        finding.noise = judgement.noise.deviation
    if judgement.history_distrusted:
        finding.history = "distrusted"
    elif series.history:
        finding.history = "used"
    return finding
