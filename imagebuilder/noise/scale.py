"""The scale on which changes are judged: logarithms, signed so that more is worse."""

import math
from typing import Literal

import msgspec

from imagebuilder.common.errors import BadInput

Better = Literal["higher", "lower"]


class Tolerance(msgspec.Struct, frozen=True):
    """Which way a metric should go, and by what fraction of its old value it may go the other."""

    better: Better
    margin: float

    def cost(self, value: float) -> float:
        """A measured value on the scale."""
        if not 0 < value < math.inf:
            raise BadInput(
                f"a run measured {value:g}, and a margin is a share of a figure above zero",
                hint="compare a metric that is always positive, such as a throughput or a latency",
            )
        if self.better == "higher":
            return -math.log(value)
        return math.log(value)

    def slowdown(self, step: float) -> float:
        """A difference of two costs, as the fraction by which the metric got worse."""
        step = max(-_LARGEST_STEP, min(step, _LARGEST_STEP))
        if self.better == "higher":
            return -math.expm1(-step)
        return math.expm1(step)

    @property
    def limit(self) -> float:
        """The margin as a difference of two costs."""
        if self.better == "higher":
            return -math.log1p(-self.margin)
        return math.log1p(self.margin)


# A bound from a few wild runs can be too large for `exp`.
_LARGEST_STEP = 20.0
