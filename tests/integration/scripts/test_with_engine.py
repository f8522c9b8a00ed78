"""scripts/with-engine, on engines of these tests' own."""

import fcntl
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.engine import PrivateEngine, bootstrap_base, docker, new_name, run_program, with_engine
from tests.support.programs import DEV_HOME, SCRIPTS

WITH_ENGINE = SCRIPTS / "with-engine"


@pytest.fixture
def name():
    """The name of an engine that does not exist yet."""
    name = new_name("spare")
    yield name
    with_engine("--name", name, "--clean")


@pytest.fixture
def own_home(tmp_path, containerd_engine):
    """A separate state folder, so that a bare --stop or --clean cannot reach the shared engines."""
    home = tmp_path / "état dev"
    home.mkdir()
    (home / "docker").symlink_to(DEV_HOME / "docker")
    env = {"IMAGEBUILDER_DEV_HOME": home, "IMAGEBUILDER_DEV_ENGINE": None, "DOCKER_HOST": f"unix://{tmp_path}/none"}
    yield env
    with_engine("--clean", env=env)


def run_folder(env):
    return Path(env["DOCKER_HOST"].removeprefix("unix://")).parent


def bridge(env):
    return Path("/sys/class/net", f"ib-{run_folder(env).name}")


def daemons(env):
    return [int((run_folder(env) / f"{daemon}.pid").read_text()) for daemon in ("dockerd", "containerd")]


def alive(pid):
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False


def docker0():
    """A bridge that is deleted and made again gets another index."""
    index = Path("/sys/class/net/docker0/ifindex")
    return index.read_text() if index.exists() else None


def test_racing_calls_share_one_engine_and_say_so(name):
    command = ["--name", name, "sh", "-c", 'cat "$(dirname "${DOCKER_HOST#unix://}")/dockerd.pid"; docker ps -q']
    with ThreadPoolExecutor() as pool:
        calls = list(pool.map(lambda _: with_engine(*command), range(4)))
    assert {int(call.stdout) for call in calls} == {daemons(PrivateEngine(name))[0]}
    assert all(call.stderr.startswith(f"with-engine: using the private engine {name}.") for call in calls)


def test_command_keeps_its_arguments_input_and_status(spare_engine):
    command = [WITH_ENGINE, *spare_engine.options, "sh", "-c", 'cat; echo "$1"; exit 7', "sh", "--stop $HOME"]
    done = run_program(command, check=False, input="in ")
    assert (done.returncode, done.stdout) == (7, "in --stop $HOME\n")


def test_nested_call_stays_with_the_outer_engine(spare_engine):
    done = with_engine(*spare_engine.options, WITH_ENGINE, "printenv", "DOCKER_HOST")
    assert done.stdout.strip() == spare_engine["DOCKER_HOST"]
    assert len(done.stderr.splitlines()) == 1


def test_a_good_engine_of_the_users_is_used_as_it_is(own_home, containerd_engine):
    env = {**own_home, **{name: containerd_engine[name] for name in ("DOCKER_HOST", "DOCKER_CONFIG", "PATH")}}
    done = with_engine("printenv", "DOCKER_HOST", env=env)
    assert done.stdout.strip() == containerd_engine["DOCKER_HOST"]
    assert "your own" in done.stderr
    assert not (own_home["IMAGEBUILDER_DEV_HOME"] / "engines").exists()


def test_stop_ends_the_daemons_keeps_the_data_and_spares_docker0(name):
    before = docker0()
    engine = PrivateEngine(name)
    docker("volume", "create", "kept", env=engine)
    pids = daemons(engine)
    assert bridge(engine).exists()
    assert docker0() == before

    engine.stop()
    assert not any(map(alive, pids))
    assert not bridge(engine).exists()
    assert docker0() == before

    engine.start()
    assert docker("volume", "ls", "--quiet", env=engine) == "kept"


def test_daemons_hold_none_of_the_callers_locks(name, tmp_path):
    lock = tmp_path / "lock"
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        subprocess.run([WITH_ENGINE, "--name", name, "true"], pass_fds=[held.fileno()], check=True)
    for pid in daemons(PrivateEngine(name)):
        assert lock.resolve() not in {fd.resolve() for fd in Path(f"/proc/{pid}/fd").iterdir()}


def test_recovers_after_a_kill_and_spares_a_process_with_a_reused_pid(spare_engine):
    for pid in daemons(spare_engine):
        os.kill(pid, signal.SIGKILL)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        (run_folder(spare_engine) / "dockerd.pid").write_text(f"{bystander.pid}\n")
        spare_engine.start()
        assert bystander.poll() is None
    assert docker("info", "--format", "{{.Images}}", env=spare_engine) == "0"


def test_clean_after_a_kill_ends_the_containers_too(name):
    engine = PrivateEngine(name)
    container = docker("run", "--detach", bootstrap_base(engine), "sleep", "600", env=engine)
    pid = int(docker("inspect", "--format", "{{.State.Pid}}", container, env=engine))
    for daemon in daemons(engine):
        os.kill(daemon, signal.SIGKILL)
    assert alive(pid)

    engine.remove()
    assert not alive(pid)
    assert not list((DEV_HOME / "engines").glob(f"{name}.*"))
    assert name not in Path("/proc/mounts").read_text()


def test_falls_back_to_a_private_engine_and_clean_removes_only_its_own(own_home):
    home = own_home["IMAGEBUILDER_DEV_HOME"]
    (home / "mine.txt").write_text("not made by the scripts")
    done = with_engine("printenv", "DOCKER_HOST", env=own_home)
    assert "private engine default.overlay2" in done.stderr
    engine = {"DOCKER_HOST": done.stdout.strip()}
    pids = daemons(engine)

    with_engine("--clean", env=own_home)
    assert not any(map(alive, pids))
    assert not run_folder(engine).exists()
    assert not bridge(engine).exists()
    assert [path.name for path in home.iterdir()] == ["mine.txt"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "usage:"),
        (["--name", "../x", "true"], "--name takes"),
        (["--store", "zfs", "true"], "--store takes"),
        (["--stop", "spare"], "takes no command"),
        (["--nmae", "x"], "unknown option --nmae"),
    ],
)
def test_bad_usage(tmp_path, arguments, message):
    done = with_engine(*arguments, env={"IMAGEBUILDER_DEV_HOME": tmp_path}, check=False)
    assert done.returncode == 2
    assert message in done.stderr
