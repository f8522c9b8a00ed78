"""What earlier runs say about the noise of one figure, and whether new runs bear that out."""

import math

import msgspec

# However long a history is, it counts for no more than this, so that it follows a change.
MOST_FREEDOM = 30.0
# Runs this unlikely under a history contradict it. Too quiet a history causes wrong answers,
# and too noisy a one only costs runs, so the first is doubted sooner.
_TOO_NOISY = 0.05
_TOO_QUIET = 0.005


class Noise(msgspec.Struct, frozen=True):
    """The variance of one run's logarithm, and the degrees of freedom behind that estimate."""

    variance: float
    freedom: float

    @property
    def deviation(self) -> float:
        """The standard deviation of one run, as a fraction of its value."""
        return math.sqrt(self.variance)


def contradicts(seen: Noise, history: Noise) -> bool:
    """Whether new runs scatter so much more, or less, than the history that it is no guide."""
    from scipy.special import fdtr

    if history.variance <= 0 or history.freedom <= 0:
        return True
    share_below = float(fdtr(seen.freedom, history.freedom, seen.variance / history.variance))
    return not _TOO_QUIET < share_below < 1 - _TOO_NOISY


def pooled(seen: Noise, history: Noise) -> Noise:
    """One estimate from both."""
    weight = min(history.freedom, MOST_FREEDOM)
    freedom = seen.freedom + weight
    return Noise((seen.variance * seen.freedom + history.variance * weight) / freedom, freedom)
