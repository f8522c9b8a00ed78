"""What the containers of one node share, and what is recorded of the node."""

import subprocess

from imagebuilder.tools.docker.supervisor import SUPERVISOR
from tests.support.bench import python
from tests.support.slurm import wait_for

SERVICE = """
import os, pathlib, signal, sys, time
def stop(*_):
    time.sleep(0.3)
    pathlib.Path("stopped").touch()
    sys.exit()
signal.signal(signal.SIGTERM, stop)
print("pid", os.getpid(), os.readlink("/proc/self/ns/pid"), flush=True)
time.sleep(600)
"""
# It leaves a process behind, and an orphan that has ended.
CLIENT = """
(setsid sleep 601 &); (true &); sleep 0.6
echo pid $$ $(readlink /proc/self/ns/pid)
echo sleepers $(grep -als '^sleep.601' /proc/[0-9]*/cmdline | wc -l)
echo zombies $(grep -s '^State:.Z' /proc/[0-9]*/status | wc -l)
"""


def services():
    return {name: {"command": python(SERVICE), "ready": {"log": "pid"}} for name in ("cache", "engine")}


def test_containers_share_process_ids_and_each_is_stopped_alone(bench):
    bench.recipe(
        services=services(), benchmark={"command": ["sh", "-c", CLIENT]}, sweep={"n": [1, 2]}, servers="shared"
    )
    bench.run()
    seen = [bench.log(name).split()[1:3] for name in ("cache", "engine", "benchmark")]
    assert len({pid for pid, _ in seen}) == 3 and len({namespace for _, namespace in seen}) == 1
    # The services outlived the first client, and what that left behind did not.
    first, second = bench.result()["cells"]
    assert first["logs"]["engine"] == second["logs"]["engine"]
    assert bench.log(cell=1).endswith("sleepers 1\nzombies 0\n")
    assert len(list(bench.root.glob("results/**/stopped"))) == 1
    assert second["outside_code"] == [] and not bench.containers()

    [load] = second["load"]
    assert load["host"] == bench.result()["hosts"][0]["name"] and load["seconds"] >= 0.6
    assert 0 < load["cpu_busy"] <= 1 and load["memory_available_bytes"] > 0 and load["gpus"] == []


def test_after_a_kill_the_services_still_get_their_time_to_stop(bench):
    bench.recipe(services=services(), benchmark={"command": ["sh", "-c", "echo asleep; sleep 600"]})
    launcher = bench.launch()
    bench.wait_for_log("asleep")
    launcher.kill()
    wait_for(lambda: not bench.containers(), "the containers to stop by themselves")
    assert list(bench.root.glob("results/**/stopped"))


def test_a_command_gets_more_open_files_than_docker_29_gives(slim_base):
    container = ["docker", "run", "--rm", "-i", "--network=none", "--ulimit=nofile=1024:4096", slim_base]
    command = [*container, "sh", "-c", SUPERVISOR, "sh", "sh", "-c", "ulimit -Sn"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as supervised:
        print(file=supervised.stdin, flush=True)
        assert supervised.stdout.readline() == "4096\n"
