"""However a run ends, its containers go and nobody else's do."""

import contextlib
import os
import shutil
import signal
import socket
import socketserver
import threading
import time

import pytest

from tests.support.bench import FETCH, SLEEPER, python, server, url
from tests.support.cli import COMMAND
from tests.support.engine import docker, run_program
from tests.support.slurm import wait_for


@pytest.fixture
def unrelated(slim_base):
    container = docker("run", "--detach", "--network=none", slim_base, "sleep", "600")
    yield container
    running = docker("inspect", "--format={{.State.Running}}", container)
    docker("rm", "--force", container)
    assert running == "true"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_removes_the_containers_and_is_recorded(bench, unrelated, number):
    bench.recipe(services={"api": SLEEPER}, benchmark=SLEEPER)
    launcher = bench.launch()
    bench.wait_for_log("asleep", count=2)
    assert len(bench.containers()) == 3  # One keeps the PID namespace.
    launcher.send_signal(number)
    time.sleep(0.05)
    launcher.send_signal(number)
    assert launcher.wait() in (128 + number, -number)
    assert not bench.containers()
    assert bench.result()["status"] == bench.result()["cells"][0]["status"] == "cancelled"


def test_what_containers_write_belongs_to_the_user(bench, tmp_path):
    # Tests that run as root become another user, who may still reach the checkout and the engine.
    user = os.getuid() or 54321
    rights = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    as_user = [] if os.getuid() else ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", *rights]
    bench.site(**{"jit-cache": "results/jit"})
    command = python(
        f"{FETCH}; import getpass, os; getpass.getuser(); os.makedirs('a/b'); os.mkdir('/jit/b')", url("a")
    )
    # The engine would make, for root, a missing working folder and each mount point inside another mount.
    (bench.root / "note").touch()
    inner = {"source": "note", "destination": "/jit/in/note"}
    benchmark = {"command": command, "caches": ["/jit", "/jit/deep/er"], "mounts": [inner], "workdir": "/results/new"}
    bench.recipe(ports=["a"], services={"api": server("a", "one")}, benchmark=benchmark)
    store = shutil.copytree(bench.env["IMAGEBUILDER_CACHE"], tmp_path / "store")
    run_program(
        ["env", "-C", bench.root, *as_user, *COMMAND, "run", "bench"], {**bench.env, "IMAGEBUILDER_CACHE": store}
    )
    written = list((bench.root / "results").rglob("*"))
    assert [path.name for path in written].count("b") == 2
    assert {path.lstat().st_uid for path in written} == {user}


def test_after_a_kill_containers_stop_and_the_next_run_removes_what_could_not(bench, unrelated):
    bench.recipe(services={"api": SLEEPER}, benchmark=SLEEPER)
    bench.recipe("live", benchmark=SLEEPER)
    bench.recipe("next", benchmark={"command": "true"})
    killed, live = bench.launch(), bench.launch(name="live")
    bench.wait_for_log("asleep", count=2)
    bench.wait_for_log("asleep", name="live")
    assert "is still running" in bench.run("--resume", name="live", expect=1).stderr
    stuck, service, _keeper = bench.containers()  # The newest comes first.
    docker("pause", stuck)
    killed.kill()
    killed.wait()
    # Under cgroup v1 a paused process cannot be killed, so the keeper of its PID namespace cannot end either.
    wait_for(lambda: service not in bench.containers(), "the service to stop by itself")
    bench.run(name="next")
    assert not bench.containers()
    assert len(bench.containers("live")) == 1 and live.poll() is None


def test_a_container_that_someone_removes_is_no_verdict_on_the_benchmark(bench):
    bench.recipe(benchmark=SLEEPER)
    launcher = bench.launch()
    bench.wait_for_log("asleep")
    docker("rm", "--force", *bench.containers())
    assert launcher.wait() == 3
    assert "lost the container of benchmark" in launcher.stdout.read()


class SlowToCreate(socketserver.BaseRequestHandler):
    """Passes all to the real engine, and keeps back its answer to the creation of a run's container."""

    def handle(self):
        with socket.socket(socket.AF_UNIX) as engine, contextlib.suppress(OSError):
            engine.connect(self.server.engine)
            self.silent = False
            threading.Thread(target=self.answer, args=(engine,), daemon=True).start()
            while data := self.request.recv(2**16):
                self.silent |= b"/containers/create?name=imagebuilder-benchmark" in data
                engine.sendall(data)

    def answer(self, engine):
        with contextlib.suppress(OSError):
            while data := engine.recv(2**16):
                if self.silent:
                    self.server.withheld.append(data)
                else:
                    self.request.sendall(data)
            self.request.shutdown(socket.SHUT_WR)


def test_a_creation_that_times_out_is_named_and_its_container_removed(bench, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    with socketserver.ThreadingUnixStreamServer(str(path), SlowToCreate) as proxy:
        proxy.daemon_threads, proxy.withheld = True, []
        proxy.engine = docker("context", "inspect", "--format={{.Endpoints.docker.Host}}").removeprefix("unix://")
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        bench.recipe(benchmark={"command": "true"})
        done = bench.run("--unverified", env={"DOCKER_HOST": f"unix://{path}", "IMAGEBUILDER_TIMEOUT": "4"}, expect=3)
        proxy.shutdown()
    assert "create the container for benchmark" in done.stderr
    assert b"201 Created" in b"".join(proxy.withheld)
    assert not bench.containers()
