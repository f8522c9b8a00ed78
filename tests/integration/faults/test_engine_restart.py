"""An engine of the test's own that goes away: as each kind of request is made, and while it works for the command."""

import os
import re
import signal
import tempfile
import threading
from pathlib import Path

import pytest

from tests.integration.faults.aftermath import assert_could_not_find_out, containers_of, processes_of
from tests.integration.faults.relay import Relay
from tests.integration.faults.world import COMMANDS, cases, finish, once_it_gets_to, start
from tests.support.engine import bootstrap_base, docker, has_image
from tests.support.projects import Scratch

CAUSE = r"Docker engine|the engine at|builder"


@pytest.fixture
def relay(spare_engine):
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        before_it = Relay(spare_engine["DOCKER_HOST"].removeprefix("unix://"), Path(folder, "engine"))
        yield before_it
        before_it.stop()


def kind_of(head):
    """The method and the path, without version, names and query."""
    method, path = head.split()[:2]
    words = re.sub(r"^/v[\d.]+|\?.*", "", path).split("/")[1:]
    return f"{method} {words[0]} {words[-1] if method != 'DELETE' else ''}"


@pytest.mark.heavy
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("command", COMMANDS)
def test_at_each_kind_of_request(spare_engine, relay, make_world, command):
    world, kinds, failures = make_world(spare_engine), {}, 0
    through_relay = {"DOCKER_HOST": relay.address}

    def prepare():
        arguments = world.prepare(command)
        if command == "lock":  # It asks the engine for a base that the engine has.
            docker("pull", world.base, env=spare_engine)
        return arguments

    arguments = prepare()
    relay.fault = lambda head: kinds.update({kind_of(head): None})
    world(*arguments, expect=world.normal_status, env=through_relay)
    assert "GET images json" in kinds, "the relay no longer recognises our requests"
    for kind in kinds:
        arguments, reached, stopped = prepare(), threading.Event(), threading.Event()

        def hold(head, kind=kind, reached=reached, stopped=stopped):
            if kind_of(head) == kind:
                reached.set()
                stopped.wait()

        relay.fault = hold
        victim = start(world, *arguments, env=through_relay)
        once_it_gets_to(victim, reached.is_set)
        spare_engine.stop()
        stopped.set()
        outcome = finish(victim)
        spare_engine.start()
        print(f"{command}, {kind}: exit {outcome.status}")
        if outcome.status == world.normal_status:  # It could do without, as `lock` can by asking the registry.
            assert command != "refuse" or "/opt/data" in outcome.text, outcome.text
            world.assert_whole()
        else:
            failures += 1
            assert_could_not_find_out(outcome, CAUSE)
        world.assert_recovers(arguments)
    assert failures


@pytest.mark.parametrize("command", cases(["build", "run"], quick=["build"]))
def test_while_a_step_or_a_benchmark_runs(spare_engine, make_world, command):
    world = make_world(spare_engine)
    arguments = world.prepare(command)
    if command == "build":
        world.set_steps(build="sleep 600; exit 1")
    else:  # If the engine is back in time, the sweep goes on to its second cell.
        world.set_steps(benchmark="cat /opt/data; test ${{ n }} = 2 || sleep 600")
    victim = start(world, *arguments)
    once_it_gets_to(victim, lambda: any(b"sleep 600" in words for words in processes_of(world).values()))
    spare_engine.restart()
    assert_could_not_find_out(finish(victim), CAUSE)
    # A Docker that shuts down abandons BuildKit's running step, which is then beyond any client's reach.
    for pid, words in processes_of(world).items():
        if command == "build" and words.startswith(b"/bin/sh\0-c\0mkdir"):
            os.kill(pid, signal.SIGKILL)
    world.set_steps()
    world.lock_path().write_text(world.first_lock)
    world.assert_recovers(arguments)


@pytest.mark.heavy
def test_an_import_that_is_cut_short_has_neither_failed_nor_passed(spare_engine, tmp_path):
    project = Scratch(tmp_path, "app-with-slow-import", bootstrap_base(spare_engine), spare_engine)
    project.wheel("slow", "1.0", files={"slow/__init__.py": "import time; time.sleep(20)"})
    project.target('[components.slow]\nwheel = "slow"\nimports = ["slow"]')
    build = start(project, "build", project.name)
    once_it_gets_to(build, lambda: "running" in containers_of(project))
    spare_engine.restart()
    assert_could_not_find_out(finish(build), CAUSE)
    assert not has_image(project.name, spare_engine) and not list(project.store.glob("records/imported/*"))
    project.build()
    assert containers_of(project) == []
    project.close()
