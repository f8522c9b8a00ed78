"""Whether a new image is slower than an old one, judged again after each pair of runs."""

import math
from collections.abc import Sequence
from typing import Literal

import msgspec

from imagebuilder.noise.history import Noise, contradicts, pooled
from imagebuilder.noise.scale import Tolerance

Side = Literal["old", "new"]
Answer = Literal["passed", "regressed", "undecided"]

LEAST_RUNS = 6
DEFAULT_MOST_RUNS = 24
# The chances of each wrong answer at one look. benchmarks/noise shows what they add up to.
_FALSE_ALARM = 0.0015
_WRONG_PASS = 0.003
# Looks after this many runs get ever smaller chances, so that going on does not add up to a sure error.
_FULL_CHANCE_RUNS = 16
_MOST_FORECAST = 10_000


class Sample(msgspec.Struct, frozen=True):
    """One run's figure. Only runs of one `sitting`, a job on one set of nodes, share a level."""

    side: Side
    value: float
    sitting: str = ""


class Series(msgspec.Struct, frozen=True):
    """One metric of one cell: its samples in the order in which they ran."""

    name: str
    tolerance: Tolerance
    samples: Sequence[Sample]
    history: Noise | None = None


class Judgement(msgspec.Struct, frozen=True):
    """The answer for one series. Slowdowns are fractions, and negative where new is better."""

    name: str
    answer: Answer
    runs: int
    slowdown: float | None = None
    at_least: float | None = None
    at_most: float | None = None
    noise: Noise | None = None
    history_distrusted: bool = False
    # What to keep as the series' history, once, when the comparison is over.
    learned: Noise | None = None
    # If undecided: about how many runs it would take in all, of both images together.
    runs_needed: int | None = None


class Decision(msgspec.Struct, frozen=True):
    """Regressed if any series has, passed if all have, and otherwise undecided."""

    answer: Answer
    judgements: list[Judgement]
    runs_needed: int | None = None


def side_of_run(number: int) -> Side:
    """Which image a run takes, counting from 0: old, new, new, old, so that a drift cancels."""
    if number % 4 in (0, 3):
        return "old"
    return "new"


def decide(all_series: Sequence[Series]) -> Decision:
    """Judge the runs so far. Call it after every second run, and stop unless it is undecided."""
    judgements = [_judge(series, len(all_series)) for series in all_series]
    answers = {judgement.answer for judgement in judgements}
    if "regressed" in answers:
        return Decision("regressed", judgements)
    if answers == {"passed"}:
        return Decision("passed", judgements)
    needed = max((judgement.runs_needed or 0 for judgement in judgements), default=LEAST_RUNS)
    return Decision("undecided", judgements, needed)


def _judge(series: Series, among: int) -> Judgement:
    from imagebuilder.noise.fit import fit_step

    tolerance, runs = series.tolerance, len(series.samples)
    costs = [tolerance.cost(sample.value) for sample in series.samples]
    is_new = [sample.side == "new" for sample in series.samples]
    missing = sum(max(0, LEAST_RUNS // 2 - is_new.count(side)) for side in (False, True))
    fit = None
    if not missing:
        fit = fit_step(costs, is_new, [sample.sitting for sample in series.samples])
    if fit is None:
        return Judgement(series.name, "undecided", runs, learned=series.history, runs_needed=runs + max(missing, 2))

    noise = learned = fit.noise
    distrusted = series.history is not None and contradicts(fit.noise, series.history)
    if series.history is not None and not distrusted:
        learned = pooled(fit.noise, series.history)
        noise = Noise(max(learned.variance, fit.noise.variance), learned.freedom)

    below, above = _reach(noise, fit.weight, runs, among)
    answer = _answer(fit.step, below, above, tolerance.limit)
    needed = None
    if answer == "undecided":
        needed = _forecast(fit.step, noise, runs, among, tolerance.limit)
    return Judgement(
        series.name,
        answer,
        runs,
        slowdown=tolerance.slowdown(fit.step),
        at_least=tolerance.slowdown(fit.step - below),
        at_most=tolerance.slowdown(fit.step + above),
        noise=noise,
        history_distrusted=distrusted,
        learned=learned,
        runs_needed=needed,
    )


def _reach(noise: Noise, weight: float, runs: int, among: int) -> tuple[float, float]:
    """How far below and above its estimate the true step may lie."""
    from scipy.special import stdtrit

    error = math.sqrt(noise.variance / weight)
    share = min(1.0, _FULL_CHANCE_RUNS / runs) ** 2
    # Any series can raise an alarm, so they share that chance. A pass needs them all, so it is not shared.
    below = -float(stdtrit(noise.freedom, _FALSE_ALARM * share / among))
    above = -float(stdtrit(noise.freedom, _WRONG_PASS * share))
    return below * error, above * error


def _answer(step: float, below: float, above: float, limit: float) -> Answer:
    if step + above < limit:
        return "passed"
    if step - below > 0 and step >= limit / 2:
        return "regressed"
    return "undecided"


def _forecast(step: float, noise: Noise, runs: int, among: int, limit: float) -> int:
    """The runs after which there would be an answer, if the estimates stayed as they are."""
    total = runs
    while total < _MOST_FORECAST:
        total += 2 * max(1, total // 20)
        later = Noise(noise.variance, noise.freedom + total - runs)
        if _answer(step, *_reach(later, total / 4, total, among), limit) != "undecided":
            break
    return total
