"""The machine's processors and memory, and the programs that use them, from /proc."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

from imagebuilder.model.load import NodeLoad

_KERNEL_THREAD = 0x00200000
# Over less time than this, a clock tick more or less decides the shares.
_LEAST_SECONDS = 0.5


class ProcessorUse:
    """What the processors have done since this was made."""

    def __init__(self) -> None:
        self._programs = _ticks_of_programs()
        self._machine = _ticks_of_machine()
        self._since = time.monotonic()

    def until_now(self, is_ours: Callable[[int], bool]) -> NodeLoad:
        """Return the load so far. `is_ours` tells the run's processes from other programs."""
        seconds = time.monotonic() - self._since
        load = NodeLoad(host="", seconds=round(seconds, 2))
        ticks = [new - old for old, new in zip(self._machine, _ticks_of_machine(), strict=True)]
        total = sum(ticks)
        if seconds < _LEAST_SECONDS or total <= 0:
            return load
        _user, _nice, _system, idle, waiting, _irq, _softirq, stolen = ticks
        load.cpu_busy = round((total - idle - waiting - stolen) / total, 3)
        load.cpu_stolen = round(stolen / total, 3)

        of_others = 0
        for (pid, started), used in _ticks_of_programs().items():
            gained = used - self._programs.get((pid, started), 0)
            if gained and pid != os.getpid() and not is_ours(pid):
                of_others += gained
        load.other_cores = round(of_others / os.sysconf("SC_CLK_TCK") / seconds, 2)
        return load


def available_memory() -> int:
    """Return how many bytes programs could still get without swapping."""
    [kibibytes] = re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())
    return int(kibibytes) * 1024


def _ticks_of_machine() -> list[int]:
    with open("/proc/stat") as file:
        return [int(number) for number in file.readline().split()[1:9]]


def _ticks_of_programs() -> dict[tuple[int, int], int]:
    """Return each process's time, by its number and start. The kernel's threads may work for us."""
    ticks = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(1024).rpartition(b")")[2].split()
            flags, user, system, started = (int(fields[index]) for index in (6, 11, 12, 19))
            if not flags & _KERNEL_THREAD:
                ticks[int(pid), started] = user + system
    return ticks
