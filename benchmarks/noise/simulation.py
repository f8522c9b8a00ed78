"""Noisy machines, on which the product's `decide` and `advise` say what to run and when to stop."""

from __future__ import annotations

import math
import random
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from imagebuilder.noise.bisection import DEFAULT_MOST_BISECT_RUNS, LEAST_TO_BLAME, Located, Reading, Track, advise
from imagebuilder.noise.decision import DEFAULT_MOST_RUNS, Decision, Sample, Series, decide, side_of_run
from imagebuilder.noise.history import Noise
from imagebuilder.noise.scale import Tolerance

TOLERANCE = Tolerance("higher", 0.03)
COMMITS = 64
ENDINGS = {
    "compare": ("passed", "regressed", "undecided"),
    "bisect": ("right commit", "wrong commit", "range", "wrong range", "no slowdown", "undecided"),
}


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
    """Return how one search ended, and its runs. Like the command, it first shows that the ends differ."""
    run = machine(world, dice)
    culprits = dice.sample(range(1, COMMITS + 1), world.steps)
    runs: list[tuple[int, list[float]]] = []

    def search(commits: Sequence[int], least_runs: int = 0) -> Located:
        while True:
            tracks = []
            for cell, history in enumerate(histories):
                readings = [Reading(commits.index(commit), figures[cell]) for commit, figures in runs]
                tracks.append(Track(f"cell {cell}", TOLERANCE, readings, history))
            out_of_runs = len(runs) >= DEFAULT_MOST_BISECT_RUNS
            advice = advise(tracks, len(commits) - 1, out_of_runs=out_of_runs, least_runs=least_runs)
            if isinstance(advice, Located):
                return advice
            passed = sum(commits[advice] >= culprit for culprit in culprits)
            runs.append((commits[advice], run(world.drop * passed / world.steps)))

    located = search([0, COMMITS])
    if located.sure:
        located = search(range(COMMITS + 1), LEAST_TO_BLAME)
    return _ending(located, culprits if world.drop else []), len(runs)


def _ending(located: Located, culprits: list[int]) -> str:
    if located.answer == "no slowdown":
        return "no slowdown"
    if not located.sure:
        return "undecided"
    holds_one = any(culprit in located.span for culprit in culprits)
    if located.answer == "located":
        return "right commit" if holds_one else "wrong commit"
    return "range" if holds_one else "wrong range"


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
