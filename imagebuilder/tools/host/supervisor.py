"""A program that runs a command, and ends every process that the command has started.

A container that shares the host's process IDs has no process 1 whose end would take the others
along. This one adopts whatever the command leaves behind, even a daemon. It stops them all when
the command ends, or at SIGTERM, which the kernel also sends it when its parent is killed.

Usage: supervisor.py GRACE_SECONDS PROGRAM [ARGUMENT...]. The exit status is the command's, or 128
plus its signal. Only the standard library is imported, so that it starts quickly.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_AWAITED = {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_PAUSE_SECONDS = 0.05


class _Family:
    """The command and all its descendants."""

    def __init__(self, argv: list[str]) -> None:
        # In a session of its own, so that a script's `kill 0` stays inside. A signal that we
        # ignore, as under nohup, is not ignored there.
        catchable = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
        self._command = os.posix_spawn(argv[0], argv, os.environ, setsid=True, setsigmask=(), setsigdef=catchable)
        self.status: int | None = None

    def reap(self) -> bool:
        """Collect the processes that have ended, and return whether any is left."""
        while True:
            try:
                pid, state = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._command:
                self.status = _as_a_shell_reports(state)

    def stop(self, grace_seconds: float) -> None:
        """Ask the container's processes to end, and kill whatever is left after the grace."""
        if not self.reap():
            return
        everyone = _descendants()
        # The runtime's own helpers serve the image's files, which a server needs while it shuts down.
        # They see the same mounts as the runtime does.
        runtimes_own = _mount_namespace(self._command)
        inside = [pid for pid in everyone if _mount_namespace(pid) != runtimes_own]
        _send(signal.SIGTERM, inside or everyone)
        deadline = time.monotonic() + grace_seconds
        while self.reap():
            if time.monotonic() > deadline:
                _send(signal.SIGKILL, _descendants())
            signal.sigtimedwait([signal.SIGCHLD], _PAUSE_SECONDS)


def _as_a_shell_reports(state: int) -> int:
    if os.WIFSIGNALED(state):
        return 128 + os.WTERMSIG(state)
    return os.WEXITSTATUS(state)


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
            parent = int(file.read().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(pid))
    found = children.pop(os.getpid(), [])
    for descendant in found:
        found += children.pop(descendant, [])
    return found


def _mount_namespace(pid: int) -> str | None:
    try:
        return os.readlink(f"/proc/{pid}/ns/mnt")
    except OSError:
        return None


def _send(number: int, pids: list[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def main(grace_seconds: float, argv: list[str]) -> int | None:
    """Run the command until it ends or we are told to stop. Return its status."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    # A terminal's Ctrl-C is for our parent, which decides when each container stops.
    os.setsid()
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    family = _Family(argv)
    while family.status is None and signal.sigwait(_AWAITED) == signal.SIGCHLD:
        family.reap()
    family.stop(grace_seconds)
    return family.status


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]), sys.argv[2:]))
