"""What `compare` and `bisect` must reach at 1% noise and a 3% margin, and how the usual way does."""

from __future__ import annotations

import bisect
import math
import random
import statistics
from dataclasses import dataclass

from benchmarks.noise.simulation import COMMITS, TOLERANCE, World, machine


@dataclass(frozen=True)
class Goal:
    """The share of trials in a world that may, or must, have one ending."""

    name: str
    kind: str
    world: World
    ending: str
    at_least: float = 0.0
    under: float = math.inf
    most_runs: float = math.inf
    """On average."""

    def is_met(self, shares: dict[str, float], runs: float) -> bool:
        """Return whether a simulation's figures meet it."""
        return self.at_least <= shares[self.ending] < self.under and runs <= self.most_runs

    def __str__(self) -> str:
        """Return it in words."""
        if self.at_least:
            return f"{self.at_least:.0%}, in {self.most_runs} runs"
        return f"under {self.under:.1%}"


GOALS = [
    Goal("False alarms", "compare", World(), "regressed", under=0.005),
    Goal("A 3% drop is caught", "compare", World(drop=0.03), "regressed", at_least=0.95, most_runs=8),
    Goal(
        "The same with no history", "compare", World(drop=0.03, history=None), "regressed", at_least=0.9, most_runs=12
    ),
    Goal("The right commit among 64", "bisect", World(drop=0.03), "right commit", at_least=0.97, most_runs=26),
    Goal("False alarms, with a 12% stall in one run of ten", "compare", World(stall=0.12), "regressed", under=0.01),
    Goal("False alarms, with a drift of 5% over 8 runs", "compare", World(drift=0.05), "regressed", under=0.01),
]


def one_against_one(kind: str, world: World, trials: int, seed: int) -> float:
    """Return how often one run against one raises an alarm, or plain bisection names the right commit."""
    dice = random.Random(seed)
    if kind == "compare":
        return sum(_raises_an_alarm(world, dice) for _ in range(trials)) / trials
    return sum(_finds_the_commit(world, dice) for _ in range(trials)) / trials


def _raises_an_alarm(world: World, dice: random.Random) -> bool:
    run = machine(world, dice)
    [old], [new] = run(0), run(world.drop)
    return new < old * (1 - TOLERANCE.margin)


def _finds_the_commit(world: World, dice: random.Random) -> bool:
    """Run each end twice, and call a commit bad if its one run is nearer to the bad end's."""
    run = machine(world, dice)
    culprit = dice.randint(1, COMMITS)
    middle = statistics.fmean(run(drop)[0] for drop in (0, world.drop) * 2)

    def looks_bad(commit: int) -> bool:
        [figure] = run(world.drop * (commit >= culprit))
        return figure < middle

    return bisect.bisect_left(range(COMMITS), True, lo=1, key=looks_bad) == culprit
