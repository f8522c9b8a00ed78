"""One recipe sees the same things, and ends in the same ways, under every runtime.

Each test runs in each of `PLACES`, against the same expected values.
"""

import hashlib
import os
import platform
import resource
import signal

from tests.support.bench import SITE_PACKAGES, python, server
from tests.support.engine import new_name, run_program
from tests.support.packages import write_files
from tests.support.places import processes_with
from tests.support.slurm import wait_for

AWKWARD = '{"a": [1, 2], \'b\': "$HOME ${HOME} `id`"}  é \\n #\nsecond line'
SECRET = "open \"se'same $HOME `id` \\c #"
LOOK = """
import hashlib, json, os, pathlib, re, resource, socket, sys, alpha

def can_write(folder):
    try:
        pathlib.Path(folder, "written").touch()
    except OSError:
        return False
    return True

status = pathlib.Path("/proc/self/status").read_text()
env = dict(os.environ)
seen = {
    "secret": hashlib.sha256(env.pop("PASS").encode()).hexdigest(),
    "env": env,
    "arguments": sys.argv[1:],
    "folder": os.getcwd(),
    "user": os.getuid(),
    "input": sys.stdin.read(),
    "package": alpha.VALUE,
    "scratch": os.listdir("/tmp") + os.listdir("/var/tmp"),
    "writable": [f for f in ("/results", "/tmp", "/var/tmp", "/out", "/jit", "/data", "/model") if can_write(f)],
    "read": [open(file).read() for file in ("/data/file", "/model/shard", "/opt/new/note")],
    "home": os.path.exists(env["HOME_OF_THE_USER"]),
    "shared memory": os.stat("/dev/shm").st_dev,
    "localhost": socket.gethostbyname("localhost"),
    "files": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
    "stack": resource.getrlimit(resource.RLIMIT_STACK)[0],
    "umask": os.umask(0o022),
    "blocked": int(re.search(r"SigBlk:\\s(\\w+)", status)[1], 16),
}
json.dump(seen, open("/results/seen", "w"))
"""
# It leaves a file in its /tmp and a daemon, and needs the image and a moment to shut down.
SERVICE = """
import json, os, signal, subprocess, sys, time
def shut_down(*_):
    time.sleep(0.3)
    import decimal
    ignored = [signal.getsignal(number) == signal.SIG_IGN for number in (signal.SIGHUP, signal.SIGINT)]
    json.dump({"ignored": ignored}, open("stopped", "w"))
    os._exit(0)
signal.signal(signal.SIGTERM, shut_down)
open("/tmp/of-the-service", "w").close()
subprocess.run(["sh", "-c", 'setsid sh -c "sleep 600; :" "$0" >/dev/null 2>&1 &', sys.argv[1]])
print("up", flush=True)
time.sleep(600)
"""


def lingering(placed):
    """A service whose processes, and daemon, have the project's path among their arguments."""
    return {"command": python(SERVICE, f"{placed.root}-mark"), "ready": {"log": "up"}}


def has_left_nothing(placed):
    return not processes_with(f"{placed.root}-mark") and not list(placed.scratch.iterdir())


def settings_of_the_user(home):
    """Settings with which each runtime would otherwise bring the user's own things in."""
    files = {"mounts.d/own.fstab": f"{home} {home} none rbind\n", "environ.d/own.env": "OF_THE_HOST=1\n"}
    write_files(home / ".config/enroot", files)
    variables = {"APPTAINER_BIND": home, "SINGULARITY_BINDPATH": home, "APPTAINERENV_OF_THE_HOST": "1"}
    return variables | {"APPTAINER_CONTAIN": "1", "APPTAINER_FAKEROOT": "1", "OF_THE_HOST": "1", "PYTHONPATH": home}


def test_a_process_sees_what_the_recipe_says_and_nothing_of_the_user(placed):
    home = placed.root.parent
    write_files(placed.root, {"data/file": "data", "weights/shard": "weights", "note": "note", "out/old": ""})
    mounts = [{"source": "data", "destination": "/data"}, {"source": "note", "destination": "/opt/new/note"}]
    mounts.append({"source": "out", "destination": "/out", "writable": True})
    placed.site(env={"SITE": "site", "TYPED": "site"}, models={"toy": "weights"})
    placed.recipe(
        model={"name": "toy"},
        env={"AWKWARD": AWKWARD, "SITE": "recipe", "EMPTY": "", "HOME_OF_THE_USER": str(home)},
        secrets=["PASS"],
        ports=["a"],
        services={"api": server("a", "one", after=["slow"]), "slow": lingering(placed)},
        benchmark={
            "command": python(LOOK, AWKWARD, "", ":", "a=b", "--help"),
            "mounts": mounts,
            "caches": ["/jit"],
            "workdir": "/not/in/the/image",
        },
    )
    users_own = settings_of_the_user(home)
    placed.prefix = (*placed.prefix, "sh", "-c", 'umask 077; exec "$@"', "sh")
    placed.hand_over()
    done = placed.run("-e", "TYPED=a=b c", env={"PASS": SECRET, "USER": "ann", "LOGNAME": "ann", **users_own})

    seen = placed.seen()
    # Slurm describes the step to a container that it starts itself.
    env = {name: value for name, value in seen.pop("env").items() if not name.startswith("SLURM")}
    assert env == {
        "AWKWARD": AWKWARD,
        "BAKED": "image",
        "EMPTY": "",
        "HOME": "/tmp",
        "HOME_OF_THE_USER": str(home),
        "HOSTNAME": platform.node(),
        "LANG": "C.UTF-8",
        "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "PWD": "/not/in/the/image",
        "PYTHONNOUSERSITE": "1",
        "SITE": "site",
        "TYPED": "a=b c",
        "USER": "ann",
    }
    assert seen.pop("files") >= min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 524288)
    assert seen == {
        "secret": hashlib.sha256(SECRET.encode()).hexdigest(),
        "arguments": [AWKWARD, "", ":", "a=b", "--help"],
        "folder": "/not/in/the/image",
        "user": placed.uid,
        "input": "",
        "package": "locked",
        "scratch": [],
        "writable": ["/results", "/tmp", "/var/tmp", "/out", "/jit"],
        "read": ["data", "weights", "note"],
        "home": False,
        "shared memory": os.stat("/dev/shm").st_dev,
        "localhost": "127.0.0.1",
        "stack": resource.getrlimit(resource.RLIMIT_STACK)[0],
        "umask": 0o022,
        "blocked": 0,
    }
    assert placed.seen("stopped") == {"ignored": [False, False]}
    assert has_left_nothing(placed)

    result = placed.result()
    [cell] = result["cells"]
    assert (result["status"], result["verified"], result["tainted"]) == ("passed", True, False)
    assert result["hosts"][0]["runtime"].startswith(placed.place.runtime)
    assert (cell["outside_code"], cell["unobserved"]) == ([], [])
    assert [file[0] for file in result["inputs"][cell["inputs"]["/data"]]["files"]] == ["file"]
    assert [file["path"] for file in cell["caches"][0]["compiled"]] == ["written"]
    assert "se'same" not in done.text
    assert not [file for file in home.rglob("*") if file.is_file() and b"se'same" in file.read_bytes()]


ENDINGS = {
    "status": ("exit 7", 7),
    "a-runtimes-own-words": ("echo 'FATAL:   x' >&2; echo 'error: pyxis: x' >&2; exit 255", 255),
    "killed": ("seq 3000; echo last words; kill -KILL $$", 137),
    "own-group": ("trap '' TERM; kill 0; sleep 0.2", 0),
    "stand-in": ("cd /tmp; echo > alpha.py; python3 -c 'import alpha'", 0),
    "quick-stand-in": ("cd /tmp; cp /bin/ls .; echo >> ls; sleep 0.02; ./ls", 0),
    "exact-copy": ("cd /tmp; cp /bin/sleep .; sleep 0.02; PATH=/tmp sleep 0.3", 0),
}


def test_a_command_ends_with_its_own_status_and_a_stand_in_taints(placed):
    arms = {name: {"benchmark": {"command": ["sh", "-c", script]}} for name, (script, _) in ENDINGS.items()}
    arms["missing"] = {"benchmark": {"command": ["no-such=program"]}}
    placed.recipe(arms=arms)
    placed.run(expect=1)
    cells = {cell["labels"]["arm"]: cell for cell in placed.result()["cells"]}
    expected = {name: status for name, (_, status) in ENDINGS.items()} | {"missing": 127}
    assert {name: cell["exit_code"] for name, cell in cells.items()} == expected
    assert [name for name, cell in cells.items() if cell["status"] == "passed"] == ["own-group", "exact-copy"]
    taints = {name: [taint["change"] for taint in cell["tainted"]] for name, cell in cells.items() if cell["tainted"]}
    assert taints == {
        "stand-in": [f"run in place of {SITE_PACKAGES}/alpha/__init__.py"],
        "quick-stand-in": ["run in place of /usr/bin/ls"],
    }
    assert [gap for name in ENDINGS for gap in cells[name]["unobserved"]] == []
    # A shell's "Killed" comes on the other stream, and so may stand between them.
    assert {"3000", "last words"} <= set(placed.log(cell=list(cells).index("killed")).splitlines())


def test_ctrl_c_leaves_nothing(placed):
    placed.recipe(services={"api": lingering(placed)}, benchmark={"command": lingering(placed)["command"]})
    launcher = placed.launch()
    placed.wait_for_log("up\n", count=2)
    launcher.send_signal(signal.SIGINT)
    assert launcher.wait() == 130
    assert placed.result()["status"] == "cancelled"
    wait_for(lambda: has_left_nothing(placed), "the processes and their folders to go")


def test_kill_9_leaves_nothing(placed):
    placed.recipe(services={"api": lingering(placed)}, benchmark={"command": "sleep 600"})
    launcher = placed.launch()
    placed.wait_for_log("up\n")
    if placed.place.slurm:  # The job outlives the command that submitted it.
        run_program(["scancel", "--signal=KILL", "--full", f"--user={placed.uid}"], env=placed.env)
    else:
        launcher.kill()
    launcher.wait()
    wait_for(lambda: has_left_nothing(placed), "the processes and their folders to go")
    if not placed.place.slurm:
        assert placed.seen("stopped"), "the service could not shut down"


# HIP's memory sharing knows a peer by its bare process ID, and NCCL's goes through /dev/shm.
OWNER = """
import os, sys, time
from multiprocessing.shared_memory import SharedMemory
memory = SharedMemory(sys.argv[1], create=True, size=16)
memory.buf[:8] = os.getpid().to_bytes(8, "big")
print("up", flush=True)
time.sleep(600)
"""
PEER = """
import json, os, sys
path = "/dev/shm/" + sys.argv[1]
owner = int.from_bytes(open(path, "rb").read(8), "big")
os.unlink(path)
json.dump(open(f"/proc/{owner}/cmdline").read().split("\\0")[-2], open("seen", "w"))
"""


def test_the_processes_of_a_node_share_memory_and_process_ids(placed):
    name = new_name("memory")
    owner = {"command": python(OWNER, name, "the owner"), "ready": {"log": "up"}}
    placed.recipe(services={"owner": owner}, benchmark={"command": python(PEER, name)})
    placed.run()
    assert placed.seen() == "the owner"
