"""An upstream that loses 1% every night, and how much of that a gate lets through."""

from __future__ import annotations

import random

from benchmarks.noise.simulation import World, compare, earlier_noise

NIGHTS = 10
STEP = 0.01


def steps_promoted(trials: int, seed: int, *, has_anchor: bool) -> list[int]:
    """Return, for each trial, how many of the steps the promoted lock holds at the end."""
    dice = random.Random(seed)
    return [_creep(dice, has_anchor) for _ in range(trials)]


def _creep(dice: random.Random, has_anchor: bool) -> int:
    histories = earlier_noise(World(), dice)
    promoted = 0
    for night in range(1, NIGHTS + 1):
        yardsticks = [promoted]
        if has_anchor and promoted:
            yardsticks.append(0)
        for old in yardsticks:
            decision = compare(World(drop=1 - (1 - STEP) ** (night - old)), histories, dice)
            histories = [judgement.learned for judgement in decision.judgements]
            if decision.answer != "passed":
                break
        else:
            promoted = night
    return promoted
