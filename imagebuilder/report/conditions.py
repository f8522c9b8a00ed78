"""How busy the nodes were, and how fast their GPUs ran, while cells were measured."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from imagebuilder.model.result import CellResult


class Conditions(NamedTuple):
    """The worst over some cells, their nodes and their GPUs. None means not recorded."""

    cpu_busy: float | None
    gpu_clock_mhz: int | None
    gpu_throttled: float | None
    """The share of the time, for any one reason, the power limit included."""
    disturbances: list[str]

    def __str__(self) -> str:
        """Return the figures on one line."""
        parts = []
        if self.cpu_busy is not None:
            parts.append(f"processors {self.cpu_busy:.0%} busy")
        if self.gpu_clock_mhz is not None:
            parts.append(f"GPU at {self.gpu_clock_mhz} MHz")
        if self.gpu_throttled:
            parts.append(f"throttled {self.gpu_throttled:.0%} of the time")
        return ", ".join(parts) or "unknown"


def conditions_of(cells: Iterable[CellResult]) -> Conditions:
    """Sum up what the cells recorded."""
    nodes = [node for cell in cells for node in cell.load or ()]
    gpus = [gpu for node in nodes for gpu in node.gpus]
    throttled = [max(gpu.throttled.values(), default=0.0) for gpu in gpus if gpu.throttled is not None]
    return Conditions(
        cpu_busy=max((node.cpu_busy for node in nodes if node.cpu_busy is not None), default=None),
        gpu_clock_mhz=min((gpu.clock_mhz for gpu in gpus if gpu.clock_mhz is not None), default=None),
        gpu_throttled=max(throttled, default=None),
        disturbances=[f"on {node.host}, {text}" for node in nodes for text in node.disturbances],
    )
