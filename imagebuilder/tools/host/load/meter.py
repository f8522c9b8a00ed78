"""Measuring a machine's load in a thread, for as long as a benchmark runs."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from imagebuilder.common.errors import Unavailable
from imagebuilder.model.load import NodeLoad
from imagebuilder.tools.host.gpus import Gpu
from imagebuilder.tools.host.load.amd import AmdSensors
from imagebuilder.tools.host.load.nvidia import NvidiaSensors
from imagebuilder.tools.host.load.processors import ProcessorUse, available_memory
from imagebuilder.tools.host.load.sensors import SAMPLE_SECONDS, Sensors

FIRST_PID_NAMESPACE = "pid:[4026531836]"
# A look costs what a hundred samples do.
_SECONDS_BETWEEN_LOOKS_FOR_PROGRAMS = 120
# nvidia-smi can hang beyond killing when a GPU has fallen off the bus.
_LONGEST_WAIT_SECONDS = 60


def sensors_of(gpus: list[Gpu]) -> Sensors:
    """Return the reader for these GPUs. Without any, it reads nothing."""
    if gpus and gpus[0].vendor == "nvidia":
        return NvidiaSensors(gpus)
    return AmdSensors(gpus)


def programs_on(gpus: list[Gpu]) -> set[int]:
    """Return the processes that are known to use any of these GPUs now."""
    with contextlib.suppress(Unavailable, OSError):
        return set().union(*(sensors_of(gpus).programs() or {}).values())
    return set()


class LoadMeter:
    """One measurement, which begins at once. A sensor that fails leaves its figures unknown.

    `earlier` are the processes that were on the GPUs before the run started any.
    """

    def __init__(self, gpus: list[Gpu], is_ours: Callable[[int], bool], earlier: set[int]) -> None:
        self._gpus = gpus
        self._is_ours = is_ours
        self._earlier = earlier
        self._sensors = sensors_of(gpus)
        self._others: dict[str, set[str]] = {}
        self._least_memory = available_memory()
        self._processors = ProcessorUse()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._keep_sampling, daemon=True)
        self._thread.start()

    def end(self) -> NodeLoad:
        """Stop measuring, and return the load. Its `host` is for the caller to fill in."""
        self._ended.set()
        load = self._processors.until_now(self._is_ours)
        self._thread.join(_LONGEST_WAIT_SECONDS)
        load.memory_available_bytes = self._least_memory
        load.gpus = [self._sensors.load_of(gpu) for gpu in self._gpus]
        for gpu in load.gpus:
            if gpu.id in self._others:
                gpu.other_programs = sorted(self._others[gpu.id])
        return load

    def _keep_sampling(self) -> None:
        with contextlib.suppress(Unavailable, OSError), self._sensors.sampling():
            next_look = 0.0
            while True:
                if time.monotonic() >= next_look:
                    self._look_for_others()
                    next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS_FOR_PROGRAMS
                self._sensors.sample()
                self._least_memory = min(self._least_memory, available_memory())
                if self._ended.wait(SAMPLE_SECONDS):
                    break
        self._look_for_others()

    def _look_for_others(self) -> None:
        with contextlib.suppress(Unavailable, OSError):
            for gpu, pids in (self._sensors.programs() or {}).items():
                names = filter(None, map(self._name_if_other, pids))
                self._others.setdefault(gpu, set()).update(names)

    def _name_if_other(self, pid: int) -> str | None:
        """Name a process of the driver's list, unless it may be the run's own."""
        # Inside a container the driver's numbers are not ours, so only its age gives one away.
        if os.readlink("/proc/self/ns/pid") == FIRST_PID_NAMESPACE:
            with contextlib.suppress(OSError):
                name = Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
                if not self._is_ours(pid):
                    return f"{name} ({pid})"
                return None
        if pid in self._earlier:
            return f"process {pid}"
        return None
