"""A real Slurm of two nodes on loopback, from the packages that scripts/setup/slurm unpacks."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.engine import run_program
from tests.support.programs import tool_path

NODES = ("n1", "n2")
SIZE = "CPUs=2 RealMemory=1000"
CLIENTS = ("sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")


def wait_for(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return value


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Cluster:
    """`env` makes a command use it. Both nodes are this machine, so they share its engine and its ports.

    `prefix` starts each daemon. `settings` are further lines of slurm.conf.
    """

    def __init__(self, prefix=(), **settings):
        self.prefix = prefix
        self.settings = settings
        # Not under pytest's folders: a socket's path must be short.
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-"))
        self.folder.chmod(0o755)
        prefix = tool_path("slurm", "sbatch").parents[2]
        self.plugins = next(prefix.glob("usr/lib/*/slurm-wlm"))
        self.bin = self.folder / "bin"
        self.bin.mkdir()
        for name in CLIENTS:
            self._wrap(name, name)
        self._wrap("slurmstepd", "slurmstepd-wlm")
        self.env = {"SLURM_CONF": str(self.folder / "slurm.conf"), "PATH": f"{self.bin}:{os.environ['PATH']}"}
        self.daemons = []
        try:
            self._start()
        except BaseException:
            self.stop()
            raise

    def _wrap(self, name, program):
        """The programs look for their library where an installed package would have put it."""
        plugins, real = shlex.quote(str(self.plugins)), shlex.quote(str(tool_path("slurm", program)))
        (self.bin / name).write_text(f'#!/bin/sh\nLD_LIBRARY_PATH={plugins} exec {real} "$@"\n')
        (self.bin / name).chmod(0o755)

    def _start(self):
        folder = self.folder
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o600)
        files = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        self._daemon("munged", "--foreground", *(f"--{option}={folder / name}" for option, name in files.items()))
        wait_for((folder / "munge").exists, "munged")
        settings = {
            "ClusterName": "loopback",
            "SlurmctldHost": f"{socket.gethostname().partition('.')[0]}(127.0.0.1)",
            "SlurmctldPort": free_port(),
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "AuthInfo": f"socket={folder}/munge",
            "PluginDir": self.plugins,
            "SlurmUser": getpass.getuser(),
            "SlurmdUser": getpass.getuser(),
            "StateSaveLocation": folder / "state",
            "SlurmdSpoolDir": folder / "spool-%n",
            "SlurmctldPidFile": folder / "slurmctld.pid",
            "SlurmdPidFile": folder / "slurmd-%n.pid",
            "MailProg": "/bin/true",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "SelectType": "select/cons_tres",
            "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0",
            "SlurmdParameters": "config_overrides",
            "ReturnToService": 2,
        }
        lines = [f"{key}={value}" for key, value in (settings | self.settings).items()]
        lines += [f"NodeName={n} NodeHostname=localhost NodeAddr=127.0.0.1 Port={free_port()} {SIZE}" for n in NODES]
        lines.append(f"PartitionName=bench Nodes={','.join(NODES)} Default=YES State=UP")
        (folder / "slurm.conf").write_text("\n".join(lines) + "\n")
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        self._daemon("slurmctld-wlm", "-D")
        for node in NODES:
            self._daemon("slurmd-wlm", "-D", "-N", node, "-d", self.bin / "slurmstepd")
        idle = ["idle"] * len(NODES)
        wait_for(lambda: self.ask("sinfo", "-hN", "-o%T", check=False).split() == idle, f"Slurm in {folder}")

    def _daemon(self, program, *arguments):
        env = {**os.environ, **self.env, "LD_LIBRARY_PATH": str(self.plugins)}
        with (self.folder / f"{program}.log").open("ab") as log:
            command = [*self.prefix, tool_path("slurm", program), *arguments]
            self.daemons.append(subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log))

    def ask(self, program, *arguments, check=True):
        return run_program([self.bin / program, *arguments], self.env, check).stdout.strip()

    def jobs(self):
        """Those that wait, run or are being cleaned up."""
        return self.ask("squeue", "-h", "-o%i").split()

    def drain(self):
        if jobs := self.jobs():
            self.ask("scancel", *jobs)
            wait_for(lambda: not self.jobs(), "the jobs to end")

    def stop(self):
        for daemon in reversed(self.daemons):
            daemon.terminate()
        for daemon in self.daemons:
            try:
                daemon.wait(10)
            except subprocess.TimeoutExpired:
                daemon.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
