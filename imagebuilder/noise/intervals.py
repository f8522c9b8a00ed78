"""The centre of repeated figures, and the change between two sets of them, with 95% intervals."""

import math
import statistics
from collections.abc import Sequence

import msgspec

CONFIDENCE = 0.95


class Estimate(msgspec.Struct, frozen=True):
    """A figure, and the interval around it where the runs were enough to give one."""

    centre: float
    low: float | None = None
    high: float | None = None


def mean_of(values: Sequence[float]) -> Estimate:
    """The mean, with Student's interval."""
    centre = statistics.fmean(values)
    if len(values) < 2:
        return Estimate(centre)
    reach = _quantile(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))
    return Estimate(centre, centre - reach, centre + reach)


def change_between(old: Sequence[float], new: Sequence[float]) -> Estimate | None:
    """New over old, less one, with Welch's interval. None unless both means are above zero."""
    means = statistics.fmean(old), statistics.fmean(new)
    if min(means) <= 0:
        return None
    ratio = means[1] / means[0]
    if min(len(old), len(new)) < 2:
        return Estimate(ratio - 1)

    sides = (old, new)
    parts = [statistics.variance(side) / mean**2 / len(side) for side, mean in zip(sides, means, strict=True)]
    if not any(parts):
        return Estimate(ratio - 1, ratio - 1, ratio - 1)
    freedom = sum(parts) ** 2 / sum(part**2 / (len(side) - 1) for part, side in zip(parts, sides, strict=True))
    factor = math.exp(min(_quantile(freedom) * math.sqrt(sum(parts)), 20))
    return Estimate(ratio - 1, ratio / factor - 1, ratio * factor - 1)


def requests_for(percentile: float) -> int:
    """The fewest requests whose slowest is, with 95% confidence, at or past the true percentile."""
    tail = max(percentile, 100 - percentile) / 100
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(tail))


def _quantile(freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2))
