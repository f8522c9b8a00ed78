"""Eight commands at once on one store."""

import pytest

from tests.integration.faults.aftermath import results_of
from tests.integration.faults.world import COMMANDS, cases, finish, start


def at_once(world, commands):
    """None may end before the last has started."""
    running = [start(world, *command) for command in commands]
    assert [process.poll() for process in running] == [None] * len(commands)
    return [finish(process) for process in running]


@pytest.mark.parametrize("command", cases(COMMANDS))
def test_eight_of_one_kind(world, command):
    outcomes = at_once(world, [world.prepare(command, remote=command == "run")] * 8)
    assert [outcome.status for outcome in outcomes] == [world.normal_status] * 8, "\n".join(o.text for o in outcomes)
    world.assert_done()
    if command == "run":
        assert [result.status for result in results_of(world)] == ["passed"] * 8


def test_builds_share_their_work_while_the_store_is_pruned(world):
    build = world.prepare("build")
    outcomes = at_once(world, [build] * 4 + [["fetch"], ["lock"], ["prune", "--max-size", "0"], ["list"]])
    said = "\n".join(outcome.text for outcome in outcomes)
    assert [outcome.status for outcome in outcomes] == [0] * 8, said
    assert said.count("built lib in") == 1
    world.assert_done()


@pytest.mark.heavy
def test_one_of_each(world):
    commands = [world.prepare(command) for command in ("fetch", "build", "verify", "refuse", "run", "push")]
    outcomes = at_once(world, [*commands, ["lock"], ["prune", "--max-size", "0"]])
    assert [outcome.status for outcome in outcomes] == [0, 0, 0, 1, 0, 0, 0, 0], "\n".join(o.text for o in outcomes)
    world.assert_done()
