"""Prints the tables of docs/comparing.md. `goals` exits 1 if one is missed.

python -m benchmarks.noise [goals|compare|bisect|nights] [--share FRACTION] [--seed N] [--only TEXT]
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys

from benchmarks.noise.goals import GOALS, one_against_one
from benchmarks.noise.nights import NIGHTS, steps_promoted
from benchmarks.noise.simulation import ENDINGS, World, simulate

TRIALS = {"compare": 10_000, "bisect": 1000, "nights": 500}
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
        "1% drop": World(drop=0.01),
        "2% drop": World(drop=0.02),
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


def print_goals(share: float, seed: int) -> bool:
    """Print each goal beside what was reached, and return whether all are met."""
    print("| | One run against one; plain bisection | Goal | Reached | Runs | Met |\n|---|---|---|---|---|---|")
    all_met = True
    for goal in GOALS:
        trials = math.ceil(TRIALS[goal.kind] * share)
        shares, runs = simulate(goal.kind, goal.world, trials, seed)
        plain = one_against_one(goal.kind, goal.world, TRIALS["compare"], seed)
        is_met = goal.is_met(shares, runs)
        all_met &= is_met
        met = "yes" if is_met else "no"
        print(f"| {goal.name} | {plain:.1%} | {goal} | {shares[goal.ending]:.2%} | {runs:.1f} | {met} |", flush=True)
    return all_met


def print_worlds(kind: str, share: float, seed: int, only: str) -> None:
    """Print the share of each ending in each world."""
    print(f"| Truth | {' | '.join(ENDINGS[kind])} | runs |\n|---|{'---|' * (len(ENDINGS[kind]) + 1)}")
    for name, world in WORLDS[kind].items():
        if only in name:
            shares, runs = simulate(kind, world, math.ceil(TRIALS[kind] * share), seed)
            cells = " | ".join(f"{each:.2%}" for each in shares.values())
            print(f"| {name} | {cells} | {runs:.1f} |", flush=True)


def print_nights(share: float, seed: int) -> None:
    """Print how much of a creep gets promoted."""
    print(f"| Steps of 1% promoted, of {NIGHTS} | mean | most |\n|---|---|---|")
    for name, has_anchor in (("Against the lock alone", False), ("Against the anchor too", True)):
        steps = steps_promoted(math.ceil(TRIALS["nights"] * share), seed, has_anchor=has_anchor)
        print(f"| {name} | {statistics.fmean(steps):.1f} | {max(steps)} |", flush=True)


def main() -> int:
    """Print one Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", choices=["goals", *WORLDS, "nights"], default="goals")
    parser.add_argument("--share", type=float, default=1.0, help="of the 10,000 comparisons or 1000 searches a row")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--only", default="", help="the rows of compare or bisect whose name holds this text")
    options = parser.parse_args()
    if options.table in WORLDS:
        print_worlds(options.table, options.share, options.seed, options.only)
    elif options.table == "nights":
        print_nights(options.share, options.seed)
    elif not print_goals(options.share, options.seed):
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
