"""What each vendor's reader of GPUs provides, and the summary of its samples."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager
from statistics import fmean
from typing import NamedTuple, Protocol

from imagebuilder.model.load import GpuLoad
from imagebuilder.tools.host.gpus import Gpu

SAMPLE_SECONDS = 2


class GpuSample(NamedTuple):
    """One GPU at one moment."""

    busy_percent: float | None
    clock_mhz: float | None
    memory_clock_mhz: float | None
    power_w: float | None
    temperature_c: float | None


class Sensors(Protocol):
    """The GPUs of one vendor, during one measurement."""

    def sampling(self) -> AbstractContextManager[object]:
        """Return the block within which samples are taken."""

    def sample(self) -> None:
        """Take a sample of each GPU, unless the vendor's program does so by itself."""

    def load_of(self, gpu: Gpu) -> GpuLoad:
        """Sum a GPU's samples up, after the block has ended."""

    def programs(self) -> dict[str, set[int]] | None:
        """Return the processes on each GPU, by its `host_id`, or None if the driver does not say.

        They have the numbers of the machine's first PID namespace.
        """


def summary(gpu: Gpu, samples: list[GpuSample]) -> GpuLoad:
    """Return what some samples say of a GPU."""
    load = GpuLoad(id=gpu.host_id, samples=len(samples))
    # An idle GPU lowers its clock, as it does while the client starts.
    working = [sample for sample in samples if sample.busy_percent] or samples
    if busy := _known(sample.busy_percent for sample in samples):
        load.busy = round(fmean(busy) / 100, 3)
    if clocks := _known(sample.clock_mhz for sample in working):
        load.clock_mhz = round(fmean(clocks))
        load.lowest_clock_mhz = round(min(clocks))
    if memory_clocks := _known(sample.memory_clock_mhz for sample in working):
        load.memory_clock_mhz = round(fmean(memory_clocks))
    if powers := _known(sample.power_w for sample in samples):
        load.power_w = round(fmean(powers))
    if temperatures := _known(sample.temperature_c for sample in samples):
        load.highest_temperature_c = round(max(temperatures))
    return load


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]
