"""How often `compare` and `bisect` are right, by seeded simulation through their own decision code.

    python benchmarks/noise.py [compare|bisect] [--trials N] [--seed N]

It prints the tables of docs/noise.md.
"""

from __future__ import annotations

import argparse
import math
import random
import statistics
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from imagebuilder.noise.bisection import DEFAULT_MOST_BISECT_RUNS, Located, Reading, Track, advise
from imagebuilder.noise.decision import DEFAULT_MOST_RUNS, Decision, Sample, Series, decide, side_of_run
from imagebuilder.noise.history import Noise
from imagebuilder.noise.scale import Tolerance

TOLERANCE = Tolerance("higher", 0.03)
COMMITS = 64


@dataclass(frozen=True)
class World:
    """A machine, and what is true of the images on it. Sizes are fractions of the throughput."""

    drop: float = 0.0
    """Of the first cell alone."""
    noise: float = 0.01
    history: float | None = 0.01
    """The noise of the machine on which the earlier comparisons ran."""
    earlier: int = 5
    cells: int = 1
    stall: float = 0.0
    """In one run of ten."""
    drift: float = 0.0
    """Over `drift_runs`, and on at that rate."""
    drift_runs: int = 8
    wander: float = 0.0
    """The share of a run's noise that the next run inherits."""
    sickness: float = 0.0
    """From some run between the 3rd and the 20th on."""
    steps: int = 1
    """The commits among which the drop is shared."""
    most_runs: int = DEFAULT_MOST_RUNS


def machine(world: World, dice: random.Random) -> Callable[[float], list[float]]:
    """Return a function that makes the next run of an image with some drop, and gives each cell's figure."""
    runs = 0
    errors = [dice.gauss(0, world.noise) for _ in range(world.cells)]
    sickens_at = dice.randrange(2, 20)

    def run(drop: float) -> list[float]:
        nonlocal runs, errors
        fresh = world.noise * math.sqrt(1 - world.wander**2)
        errors = [world.wander * error + dice.gauss(0, fresh) for error in errors]
        speed = (1 - world.drift) ** (runs / world.drift_runs)
        if dice.random() < 0.1:
            speed *= 1 - world.stall
        if runs >= sickens_at:
            speed *= 1 - world.sickness
        runs += 1
        figures = [1000 * speed * math.exp(error) for error in errors]
        figures[0] *= 1 - drop
        return figures

    return run


def earlier_noise(world: World, dice: random.Random) -> list[Noise | None]:
    """What earlier comparisons of equal images left as each cell's history."""
    histories: list[Noise | None] = [None] * world.cells
    if world.history:
        for _ in range(world.earlier):
            decision = compare(World(noise=world.history, cells=world.cells, stall=world.stall), histories, dice)
            histories = [judgement.learned for judgement in decision.judgements]
    return histories


def compare(world: World, histories: list[Noise | None], dice: random.Random) -> Decision:
    """One comparison."""
    run = machine(world, dice)
    samples: list[list[Sample]] = [[] for _ in histories]
    series = [Series(f"cell {n}", TOLERANCE, samples[n], history) for n, history in enumerate(histories)]
    for number in range(world.most_runs):
        side = side_of_run(number)
        for of_cell, figure in zip(samples, run(world.drop * (side == "new")), strict=True):
            of_cell.append(Sample(side, figure))
        if number % 2 and (decision := decide(series)).answer != "undecided":
            break
    return decision


def bisect(world: World, histories: list[Noise | None], dice: random.Random) -> tuple[str, int]:
    """One search: how it ended, and its runs."""
    run = machine(world, dice)
    culprits = dice.sample(range(1, COMMITS + 1), world.steps)
    readings: list[list[Reading]] = [[] for _ in histories]
    tracks = [Track(f"cell {n}", TOLERANCE, readings[n], history) for n, history in enumerate(histories)]
    while True:
        runs = len(readings[0])
        advice = advise(tracks, COMMITS, out_of_runs=runs >= DEFAULT_MOST_BISECT_RUNS)
        if isinstance(advice, Located):
            return _ending(advice, culprits if world.drop else []), runs
        drop = world.drop * sum(advice >= culprit for culprit in culprits) / world.steps
        for of_cell, figure in zip(readings, run(drop), strict=True):
            of_cell.append(Reading(advice, figure))


def _ending(located: Located, culprits: list[int]) -> str:
    if located.answer == "no slowdown":
        return "no slowdown"
    holds_one = any(culprit in located.span for culprit in culprits)
    if located.answer == "located":
        return "right commit" if holds_one else "wrong commit"
    return "range" if holds_one or len(located.span) == COMMITS else "wrong range"


def simulate(kind: str, world: World, trials: int, seed: int) -> tuple[dict[str, float], float]:
    """Return the share of each ending, and the mean number of runs."""
    dice = random.Random(f"{seed} {kind} {world}")
    # Making a history costs more than a trial, so ten trials share one.
    histories = [earlier_noise(world, dice) for _ in range(math.ceil(trials / 10))]
    endings: Counter[str] = Counter()
    runs = []
    for trial in range(trials):
        if kind == "compare":
            decision = compare(world, histories[trial // 10], dice)
            ending, count = decision.answer, decision.judgements[0].runs
        else:
            ending, count = bisect(world, histories[trial // 10], dice)
        endings[ending] += 1
        runs.append(count)
    return {ending: endings[ending] / trials for ending in ENDINGS[kind]}, statistics.fmean(runs)


ENDINGS = {
    "compare": ("passed", "regressed", "undecided"),
    "bisect": ("right commit", "wrong commit", "range", "wrong range", "no slowdown"),
}
TRIALS = {"compare": 10_000, "bisect": 1000}
WORLDS = {
    "compare": {
        "No change": World(),
        "No change, no history": World(history=None),
        "No change, one earlier comparison": World(earlier=1),
        "No change, a 12% stall in one run of ten": World(stall=0.12),
        "No change, stalls that the history has not seen": World(stall=0.12, history=None),
        "No change, a drift of 5% every 8 runs": World(drift=0.05),
        "No change, the node turns 5% slower at some run": World(sickness=0.05),
        "No change, noise that lingers (correlation 0.7)": World(wander=0.7),
        "No change, 8 cells": World(cells=8),
        "No change, 2% noise": World(noise=0.02, history=0.02),
        "No change, 2% noise, a history of 1%": World(noise=0.02),
        "No change, 10% noise, no history": World(noise=0.1, history=None),
        "3% drop": World(drop=0.03),
        "3% drop, no history": World(drop=0.03, history=None),
        "3% drop, one earlier comparison": World(drop=0.03, earlier=1),
        "3% drop, stalls": World(drop=0.03, stall=0.12),
        "3% drop, drift": World(drop=0.03, drift=0.05),
        "3% drop in one of 8 cells": World(drop=0.03, cells=8),
        "3% drop, 2% noise": World(drop=0.03, noise=0.02, history=0.02),
        "3% drop, 2% noise, a history of 1%": World(drop=0.03, noise=0.02),
        "5% drop": World(drop=0.05),
        "5% drop, 2% noise": World(drop=0.05, noise=0.02, history=0.02),
    },
    "bisect": {
        "3% step": World(drop=0.03),
        "3% step, no history": World(drop=0.03, history=None),
        "3% step in one of 4 cells": World(drop=0.03, cells=4),
        "3% step, a 12% stall in one run of ten": World(drop=0.03, stall=0.12),
        "3% step, a drift of 5% every 26 runs": World(drop=0.03, drift=0.05, drift_runs=26),
        "3% step, the GPU turns 5% slower at some run": World(drop=0.03, sickness=0.05),
        "3% step, 2% noise, a history of 1%": World(drop=0.03, noise=0.02),
        "10% step": World(drop=0.1),
        "Ten steps of 1%": World(drop=0.1, steps=10),
        "No step": World(),
        "No step, the GPU turns 5% slower at some run": World(sickness=0.05),
    },
}


def main() -> None:
    """Print a Markdown table for each kind."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", nargs="?", choices=list(WORLDS))
    parser.add_argument("--trials", type=int)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--only", default="", help="the rows whose name holds this text")
    options = parser.parse_args()
    for kind in [options.kind] if options.kind else WORLDS:
        print(f"\n| Truth | {' | '.join(ENDINGS[kind])} | runs |\n|---|{'---|' * (len(ENDINGS[kind]) + 1)}")
        for name, world in WORLDS[kind].items():
            if options.only in name:
                shares, runs = simulate(kind, world, options.trials or TRIALS[kind], options.seed)
                cells = " | ".join(f"{share:.2%}" for share in shares.values())
                print(f"| {name} | {cells} | {runs:.1f} |", flush=True)


if __name__ == "__main__":
    main()
