"""The probability that a slowdown begins at each position, given noisy runs at some of them.

A hypothesis is a first slow position, or none, together with one thing that the machine did: it
kept steady, drifted, or changed its speed for a stretch of runs. So a GPU that sickens competes
with the commits as an explanation. Each hypothesis is a linear model with a conjugate prior.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr

from imagebuilder.noise.fit import LEAST_VARIANCE
from imagebuilder.noise.history import Noise

Floats = NDArray[np.float64]

# Steps and disturbances are expected to be up to about eight times the noise.
_RIDGE = 1 / 8**2
_UNKNOWN_NOISE = Noise(0.01**2, 1.0)
# The runs soon outweigh a history, in case it is wrong.
_MOST_HISTORY = 2.0
# Prior odds against a steady machine: of a drift, and for each run, of a stall, of a change that
# lasts, and of one that passes.
_DRIFT = 0.2
_STALL = 0.03
_LASTING = 0.01
_PASSING = 0.001
_LONGEST_PASSING = 10
# Prior odds that nothing is slower, against a slowdown anywhere.
_NO_STEP = 0.25


class Posterior(NamedTuple):
    """Arrays are by position, from the good end, 0, to the bad end."""

    first_slow: Floats
    """The probability that the slowdown begins here. What is missing from 1 is that of none."""
    worth: Floats
    """How much the hypotheses disagree about the next run, if it were here."""
    matters: float
    """The probability of a step of at least the size that was asked about."""
    log_odds: float
    """Of any step, against none."""
    steadied: Floats
    """By run: its cost, without what the machine most likely added."""
    unsteady: float
    """The probability that the machine did not keep steady."""


def posterior(
    positions: Sequence[int], costs: Sequence[float], last: int, history: Noise | None, size: float, among: int
) -> Posterior:
    """Weigh every hypothesis. Both ends have runs, and `among` series are being searched at once."""
    # Positions between two measured ones explain the runs equally well, so each gap is one row.
    edges = np.unique(positions)
    widths = np.diff(edges)
    slow = np.vstack([np.zeros(len(positions)), np.array(positions) >= edges[1:, None]])
    machine, machine_odds, machine_next = _disturbances(len(costs))
    fits = _fit_all(slow, machine, np.array(costs), history)

    # A step is a slowdown, so its prior is the positive half of the one that was fitted.
    positive = np.maximum(stdtr(fits.freedom, fits.step / fits.error), 1e-300)
    gap_odds = np.concatenate([[_NO_STEP * among], widths / last])
    log_weights = fits.evidence + np.log(2 * positive) + np.log(gap_odds[:, None] * machine_odds)
    by_gap = np.logaddexp.reduce(log_weights, axis=1)
    weights = np.exp(log_weights - np.logaddexp.reduce(by_gap))

    def spread(values: Floats) -> Floats:
        """Share out each gap's sum among its positions."""
        return np.concatenate([[0], np.repeat(values[1:].sum(axis=1) / widths, widths)])

    level = fits.level + fits.shift * machine_next
    level -= (weights * level).sum()
    mean = spread(weights * fits.step).cumsum()
    square = spread(weights * fits.step * (fits.step + 2 * level)).cumsum()
    large = stdtr(fits.freedom, (fits.step - size) / fits.error, where=weights > 1e-9, out=np.zeros_like(weights))
    gap, disturbance = np.unravel_index(weights.argmax(), weights.shape)
    return Posterior(
        first_slow=spread(weights),
        worth=(weights * level**2).sum() + square - mean**2,
        matters=float((weights * large / positive)[1:].sum()),
        log_odds=float(np.logaddexp.reduce(by_gap[1:]) - by_gap[0]),
        steadied=np.array(costs) - fits.shift[gap, disturbance] * machine[disturbance],
        unsteady=float(weights[:, 1:].sum()),
    )


def _disturbances(runs: int) -> tuple[Floats, Floats, Floats]:
    """For each thing the machine may have done: its shape, its prior odds, and its next value."""
    time = np.arange(runs)
    start, end = np.triu_indices(runs + 1, 1)
    likely = (start > 0) & ((end == runs) | (end - start <= _LONGEST_PASSING))
    start, end = start[likely], end[likely]
    stretches = (start[:, None] <= time) & (time < end[:, None])
    lasts = end == runs
    odds = np.where(lasts, _LASTING, _PASSING * 0.9 ** (end - start)) + _STALL * (end - start == 1)
    shapes = np.vstack([np.zeros(runs), time / runs, time == 0, stretches])
    return shapes, np.concatenate([[1, _DRIFT, _STALL], odds]), np.concatenate([[0.0, 1.0, 0.0], lasts])


class _Fits(NamedTuple):
    """Arrays have a row for each gap and a column for each disturbance."""

    evidence: Floats
    level: Floats
    step: Floats
    error: Floats
    shift: Floats
    freedom: float


def _fit_all(slow: Floats, machine: Floats, costs: Floats, history: Noise | None) -> _Fits:
    """Ridge regression of the costs on each row of `slow` together with each row of `machine`."""
    slow_mean = slow.mean(axis=1, keepdims=True)
    machine_mean = machine.mean(axis=1, keepdims=True)
    slow, machine, centred = slow - slow_mean, machine - machine_mean, costs - costs.mean()

    slow_square = (slow**2).sum(axis=1, keepdims=True) + _RIDGE
    machine_square = (machine**2).sum(axis=1) + _RIDGE
    cross = slow @ machine.T
    slow_cost, machine_cost = (slow @ centred)[:, None], machine @ centred
    determinant = slow_square * machine_square - cross**2
    step = (machine_square * slow_cost - cross * machine_cost) / determinant
    shift = (slow_square * machine_cost - cross * slow_cost) / determinant

    prior = history or _UNKNOWN_NOISE
    prior_freedom = min(prior.freedom, _MOST_HISTORY)
    freedom = len(costs) - 1 + prior_freedom
    squares = centred @ centred - step * slow_cost - shift * machine_cost
    variance = np.maximum((squares + prior_freedom * prior.variance) / freedom, LEAST_VARIANCE)
    return _Fits(
        evidence=-(np.log(determinant) + freedom * np.log(variance)) / 2,
        level=-step * slow_mean - shift * machine_mean.T,
        step=step,
        error=np.sqrt(variance * machine_square / determinant),
        shift=shift,
        freedom=freedom,
    )
