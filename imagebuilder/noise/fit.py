"""Least squares for runs of an old and a new image, taken in turn on a node that may drift."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imagebuilder.noise.history import Noise

# Equal figures prove no more than that the noise is below what the client rounds to.
LEAST_VARIANCE = 0.001**2


class StepFit(NamedTuple):
    """New minus old. `weight` divides the variance of one run to give that of `step`."""

    step: float
    weight: float
    noise: Noise


def fit_step(costs: Sequence[float], is_new: Sequence[bool], sittings: Sequence[str]) -> StepFit | None:
    """Fit a level for each sitting, a steady drift and the step. None if the runs are too few."""
    levels = np.array([[each == sitting for sitting in dict.fromkeys(sittings)] for each in sittings])
    nuisance = np.column_stack([levels, np.arange(len(costs))])
    columns = np.column_stack([is_new, costs])
    explained, _, rank, _ = np.linalg.lstsq(nuisance, columns, rcond=None)
    side, cost = (columns - nuisance @ explained).T

    weight = float(side @ side)
    freedom = len(costs) - int(rank) - 1
    if freedom < 1 or weight < 1e-6:
        return None
    step = float(side @ cost) / weight
    residuals = cost - step * side
    variance = max(float(residuals @ residuals) / freedom, LEAST_VARIANCE)
    return StepFit(step, weight, Noise(variance, freedom))
