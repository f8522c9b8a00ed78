"""kill -9, at random moments and at those when something else runs for the command."""

import contextlib
import os
import random
import signal
import subprocess
import time

import pytest

from tests.integration.faults.aftermath import assert_nothing_runs, containers_of, processes_of, wait_until
from tests.integration.faults.world import COMMANDS, cases, finish, once_it_gets_to, start
from tests.support.engine import has_image
from tests.support.servers import FileServer

HITS = 16
"""For each of seven commands."""


def kill(process, *, children_too=False):
    """Whether it was still alive."""
    if process.poll() is None:
        (os.killpg if children_too else os.kill)(process.pid, signal.SIGKILL)
    return finish(process).status == -signal.SIGKILL


@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    ("command", "wanted"), cases([("build", 1), *((command, HITS) for command in COMMANDS)], quick=[("build", 1)])
)
def test_at_random_moments(world, command, wanted):
    generator, hits, trials = random.Random(f"{command} {wanted}"), 0, 0
    seconds = 1.0
    if wanted > 1:
        arguments, began = world.prepare(command), time.monotonic()
        world(*arguments, expect=world.normal_status)
        seconds = time.monotonic() - began
    while hits < wanted:
        trials += 1
        assert trials <= 5 * wanted + 5, "too few kills hit a live process"
        # One hit in each part of the command's time, so that the late moments get their share.
        share = (hits + generator.random()) / wanted
        remote, children_too = generator.random() < 0.3, generator.random() < 0.5
        arguments = world.prepare(command, remote=remote)
        victim, began = start(world, *arguments), time.monotonic()
        with contextlib.suppress(subprocess.TimeoutExpired):
            victim.wait(seconds * (0.1 + 0.9 * share))
        if kill(victim, children_too=children_too):
            hits += 1
            world.assert_recovers(arguments, killed=True)
        else:
            assert victim.returncode == world.normal_status
            seconds = time.monotonic() - began
    print(f"{command}: {hits} of {trials} kills hit a live process")


@pytest.mark.parametrize("ending", cases([signal.SIGKILL, signal.SIGTERM], quick=[signal.SIGTERM]))
def test_while_a_component_compiles(world, ending):
    arguments = world.prepare("build")
    world.set_steps(build="sleep 600")
    build = start(world, *arguments)
    once_it_gets_to(build, lambda: any(b"sleep 600" in words for words in processes_of(world).values()))
    build.send_signal(ending)
    outcome = finish(build)
    assert outcome.status == (143 if ending == signal.SIGTERM else -9) and "Traceback" not in outcome.text
    assert_nothing_runs(world)
    assert not has_image(world.name)
    if ending == signal.SIGKILL:
        world("prune")
    assert not list(world.store.glob("work/*"))


@pytest.mark.heavy
def test_while_git_waits_for_its_server(world):
    arguments, asked = world.prepare("fetch"), []
    world.git.fault = lambda head: asked.append(head) or "stall"
    fetch = start(world, *arguments)
    once_it_gets_to(fetch, lambda: asked)
    assert kill(fetch)
    assert_nothing_runs(world)
    world.git.heal()
    world.assert_recovers(arguments)


@pytest.mark.heavy
def test_the_lock_files_of_a_killed_git_stop_nothing(tiny):
    """A short commit is looked up in the repository's history, which the store keeps between commands."""
    tiny.write({"dockerfiles/lib.Dockerfile": "FROM scratch\nCOPY --from=src data /rootfs/opt/\n"})
    source = tiny.repo("lib")
    for data in ("first", "second"):
        commit = source.commit({"data": data})
        tiny.target(f'[components.lib]\ngit = "{source.path}"\nref = "{commit[:10]}"')
        tiny("lock")
        assert tiny.lock()["components"]["lib"]["git"]["commit"] == commit
        (history,) = tiny.store.glob("history/*")
        for name in ("config", "HEAD", "packed-refs", "refs/heads/main"):
            (history / f"{name}.lock").touch()


def test_while_an_import_is_tried(real):
    real.wheel("slow", "1.0", files={"slow/__init__.py": "import time; time.sleep(600)"})
    real.target('[components.slow]\nwheel = "slow"\nimports = ["slow"]')
    build = start(real, "build", real.name)
    once_it_gets_to(build, lambda: "running" in containers_of(real))
    assert kill(build)
    wait_until(lambda: not containers_of(real), "the probe's end", 60)
    assert not has_image(real.name)


@pytest.mark.heavy
def test_while_apt_waits_for_its_server(real, derive_image, tmp_path):
    silent = FileServer(tmp_path / "apt")
    silent.intercept = lambda request: not request.rfile.read()  # Until the client goes.
    sources = {"sources": f"deb {silent.url}/debian stable main\n"}
    lines = ["RUN rm -rf /etc/apt/sources.list.d", "COPY sources /etc/apt/sources.list", f"LABEL of={real.name}"]
    real.target('apt = ["tree"]', base=derive_image(real.base, lines, sources))
    lock = start(real, "lock", env=dict.fromkeys(("http_proxy", "HTTP_PROXY")))
    once_it_gets_to(lock, lambda: silent.requests)
    assert kill(lock)
    wait_until(lambda: not containers_of(real), "apt's end", 20)
    assert not real.lock_path().exists()
    silent.stop()
