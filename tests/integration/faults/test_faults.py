"""Faults injected into real processes. Afterwards nothing is half-written or left running, and the command succeeds."""

import hashlib
import json
import os
import random
import shutil
import subprocess
import threading
import time
from pathlib import Path

import pytest

from tests.support.cli import COMMAND
from tests.support.engine import bootstrap_base, docker, has_image
from tests.support.projects import Scratch

SLOW_BUILD = (
    "FROM base\nRUN --mount=from=src,target=/src mkdir -p /rootfs/opt && cp /src/data /rootfs/opt/ && sleep {seconds}\n"
)


def start(project, *arguments):
    env = {name: str(value) for name, value in {**os.environ, **project.env}.items() if value is not None}
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=project.root, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def populate(project, seconds=0):
    project.source = project.repo("lib", {"data": "first"})
    project.wheel("big", "1.0", files={"big/noise": random.Random(0).randbytes(2**21)})
    project.write({"dockerfiles/lib.Dockerfile": SLOW_BUILD.format(seconds=seconds)})
    project.target(f'[components.big]\nwheel = "big"\n[components.lib]\ngit = "{project.source.path}"')


def processes_of(project):
    """Whatever a command starts inherits the variable that names its store."""
    mark, found = f"IMAGEBUILDER_CACHE={project.store}\0".encode(), []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            found += [(folder / "cmdline").read_bytes()] if mark in (folder / "environ").read_bytes() else []
        except OSError:
            continue
    return found


def assert_whole(project):
    deadline = time.monotonic() + 30
    while processes_of(project) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert processes_of(project) == []
    for blob in project.store.glob("blobs/*"):
        assert hashlib.sha256(blob.read_bytes()).hexdigest() == blob.name
    assert not project.lock_path().exists() or project.lock()["components"].keys() == {"big", "lib"}
    for result in project.root.glob("results/**/result.json"):
        assert json.loads(result.read_text())["images"]


@pytest.mark.parametrize("rounds", [1, pytest.param(17, marks=[pytest.mark.heavy, pytest.mark.timeout(3600)])])
def test_kill_9_at_random_moments(real, registry, rounds):
    """Each round kills each of six commands once."""
    populate(real)
    generator, marker = random.Random(rounds), f"{real.name}-marker"
    commands = {
        "lock": ["lock", "--update"],
        "fetch": ["fetch"],
        "build": ["build", real.name],
        "verify": ["verify", real.name],
        "push": ["push", real.name, "--registry", registry],
        "run": ["exec", real.name, "--", "sh", "-c", "sleep 0.3", marker],
    }
    seconds = dict.fromkeys(commands, 1.0)
    for number in range(rounds):
        real.source.commit({"data": f"round {number}"})
        for name, command in commands.items():
            if name in ("fetch", "verify"):
                for forgotten in ("commits", "examinations"):
                    shutil.rmtree(real.store / "records" / forgotten, ignore_errors=True)
            victim = start(real, *command)
            time.sleep(generator.uniform(0.15, seconds[name]))
            victim.kill()
            victim.communicate()
            assert_whole(real)
            if name == "build" and has_image(real.name):
                # The tag names the old image, which the gate refuses, or the whole new one.
                passed = real("verify", real.name, expect=None).status == 0
                assert passed == (docker("run", "--rm", real.name, "cat", "/opt/data") == f"round {number}")
            started = time.monotonic()
            real(*command)
            seconds[name] = max(seconds[name], time.monotonic() - started)
    assert marker not in docker("ps", "--all", "--no-trunc")


@pytest.mark.parametrize("fault", ["cut", "stall", "500"])
def test_a_download_that_breaks_is_never_taken_for_the_file(tiny, fault):
    populate(tiny)
    tiny("lock")
    shutil.rmtree(tiny.store / "blobs")
    released = threading.Event()

    def misbehave(request):
        if not request.path.endswith(".whl"):
            return False
        if fault == "500":
            request.send_response(500)
            request.send_header("Retry-After", "0")
            request.end_headers()
            return True
        request.send_response(200)
        request.send_header("Content-Length", str(2**21))
        request.end_headers()
        request.wfile.write(b"PK")
        released.wait(5 if fault == "stall" else 0)
        return True

    tiny.index.intercept = misbehave
    assert "big-1.0" in tiny("fetch", expect=3, env={"IMAGEBUILDER_TIMEOUT": "1"} if fault == "stall" else {}).stderr
    released.set()
    assert_whole(tiny)
    tiny.index.intercept = None
    tiny("fetch")


def test_a_full_disk(real, tmp_path):
    populate(real)
    warm, disk = real.store, tmp_path / "small"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk], check=True)
    try:
        real.env["IMAGEBUILDER_CACHE"] = real.store = shutil.copytree(warm, disk / "store")
        for command in (["lock"], ["build", real.name], ["verify", real.name]):
            shutil.rmtree(real.store / "records/examinations", ignore_errors=True)
            (disk / "filler").write_bytes(
                bytes(shutil.disk_usage(disk).free - (0 if command[0] == "verify" else 2**20))
            )
            assert "disk" in real(*command, expect=3).stderr
            assert_whole(real)
            (disk / "filler").unlink()
            real(*command)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_the_engine_restarts_during_a_build(spare_engine, tmp_path):
    project = Scratch(tmp_path, "app", bootstrap_base(spare_engine), spare_engine)
    populate(project, seconds=3)
    build, log = start(project, "build", "app"), project.store / "logs/app/lib.log"
    while build.poll() is None and not (log.exists() and "sleep 3" in log.read_text()):
        time.sleep(0.05)
    spare_engine.restart()
    output = build.communicate()[0]
    assert build.returncode == 3 and not has_image("app", spare_engine), output
    assert_whole(project)
    project.build()
    project.close()


def test_eight_commands_at_once_on_one_store_build_once(real):
    populate(real)
    commands = [["build", real.name, "--json"]] * 4 + [["fetch"], ["lock"], ["prune", "--max-size", "0"], ["list"]]
    running = [start(real, *command) for command in commands]
    outputs = [process.communicate()[0] for process in running]
    assert [process.returncode for process in running] == [0] * 8, outputs
    assert "".join(outputs).count("built lib in") == 1
    assert_whole(real)
    real.verify()


def test_sigterm_stops_the_build_and_keeps_no_half_of_it(real):
    populate(real, seconds=600)
    build, log = start(real, "build", real.name), real.store / "logs" / real.name / "lib.log"
    while build.poll() is None and not (log.exists() and "sleep 600" in log.read_text()):
        time.sleep(0.05)
    build.terminate()
    output = build.communicate()[0]
    assert build.returncode == 143 and "Traceback" not in output
    assert_whole(real)
    assert not list(real.store.glob("work/*")) and not has_image(real.name)
