"""The state of a node while a cell was measured. It is part of a result, and no part of an experiment."""

from __future__ import annotations

from typing import Literal

import msgspec

ThrottleReason = Literal["power", "thermal", "hardware"]


class GpuLoad(msgspec.Struct, kw_only=True):
    """One GPU of the run. What its driver did not report is None, never zero."""

    id: str
    samples: int = 0
    busy: float | None = None
    """The share of the time in which it ran kernels, from 0 to 1."""
    clock_mhz: int | None = None
    """The mean. Samples of an idle GPU count for the clocks only if there are no others."""
    lowest_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    power_w: int | None = None
    highest_temperature_c: int | None = None
    throttled: dict[ThrottleReason, float] | None = None
    """The share of the time in which it was slowed down, for each reason that occurred."""
    other_programs: list[str] | None = None
    """The processes on it that were not of this run."""


class NodeLoad(msgspec.Struct, kw_only=True):
    """One node, from the start of a cell's benchmark to its end."""

    host: str
    seconds: float
    cpu_busy: float | None = None
    """The share of all its processors' time that was used, by the run or by anything else."""
    cpu_stolen: float | None = None
    """The share that a hypervisor gave to other machines."""
    other_cores: float | None = None
    """How many cores other programs kept busy. That is a lower bound: those that ended meanwhile are missed."""
    memory_available_bytes: int | None = None
    """The least that was seen."""
    gpus: list[GpuLoad] = []

    @property
    def disturbances(self) -> list[str]:
        """What may have made the measurement slower than the node can be, in words.

        A GPU at its power limit is how a saturated one runs, so that is none.
        """
        found = []
        if self.other_cores and self.other_cores >= 1:
            found.append(f"other programs kept {self.other_cores:.1f} cores busy")
        if self.cpu_stolen and self.cpu_stolen >= 0.05:
            found.append(f"the hypervisor took {self.cpu_stolen:.0%} of the processors' time")
        for gpu in self.gpus:
            for reason, share in (gpu.throttled or {}).items():
                if reason != "power" and share >= 0.01:
                    found.append(f"GPU {gpu.id} was throttled ({reason}) for {share:.0%} of the time")
            if gpu.other_programs:
                found.append(f"GPU {gpu.id} was also used by {', '.join(gpu.other_programs)}")
        return found
