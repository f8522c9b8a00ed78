"""`compare` and `bisect` under simulated noise. `python -m benchmarks.noise` does the same with more trials."""

import pytest

from benchmarks.noise.goals import GOALS
from benchmarks.noise.nights import steps_promoted
from benchmarks.noise.simulation import TOLERANCE, World, simulate
from imagebuilder.noise.bisection import Reading, Track, advise

TRIALS = {"compare": 1000, "bisect": 100}
SEED = 2027


@pytest.mark.parametrize("goal", GOALS, ids=lambda goal: goal.name)
def test_each_goal_is_met(goal):
    shares, runs = simulate(goal.kind, goal.world, TRIALS[goal.kind], SEED)
    assert goal.is_met(shares, runs), (shares, runs)


def test_eight_cells_raise_no_more_false_alarms_than_one():
    shares, _ = simulate("compare", World(cells=8, history=None), 300, SEED)
    assert shares["regressed"] < 0.01


def test_only_the_anchor_stops_ten_steps_of_one_percent():
    assert max(steps_promoted(10, SEED, has_anchor=True)) <= 3 < max(steps_promoted(10, SEED, has_anchor=False))


def test_a_gpu_that_turns_slow_blames_no_commit():
    shares, _ = simulate("bisect", World(sickness=0.05), 50, SEED)
    assert shares["no slowdown"] + shares["undecided"] == 1


def test_a_slow_creep_gives_a_range_and_no_commit():
    shares, _ = simulate("bisect", World(drop=0.1, steps=10), 3, SEED)
    assert shares["range"] == 1


def test_ends_that_do_not_surely_differ_blame_nothing_when_the_runs_are_spent():
    readings = [Reading(0, 100), Reading(1, 95), Reading(1, 99), Reading(0, 98)]
    located = advise([Track("speed", TOLERANCE, readings)], 1, out_of_runs=True)
    assert (located.answer, located.sure) == ("unsure", 0)
