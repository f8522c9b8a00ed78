"""Recording the load of a cell's nodes while its benchmark runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from imagebuilder.common.errors import Unavailable
from imagebuilder.common.progress import Progress
from imagebuilder.model.load import NodeLoad
from imagebuilder.model.plan import Process
from imagebuilder.model.result import CellResult
from imagebuilder.run.node import Node
from imagebuilder.tools import parallel


@contextlib.contextmanager
def load_recorded(
    cell: CellResult, nodes: Sequence[Node], processes: Sequence[Process], progress: Progress
) -> Iterator[None]:
    """Measure each node that has one of the processes during the block, and enter that in the cell."""
    positions: dict[int, set[int]] = {}
    for process in processes:
        positions.setdefault(process.node, set()).update(process.gpus)

    def begin(index: int) -> None:
        node = nodes[index]
        with node.named_in_errors():
            node.machine.begin_load([node.facts.gpus[position] for position in sorted(positions[index])])

    def end(index: int) -> NodeLoad | None:
        # A node that is gone is reported by whatever else needs it.
        with contextlib.suppress(Unavailable):
            load = nodes[index].machine.end_load()
            load.host = nodes[index].name
            return load
        return None

    def record() -> list[NodeLoad]:
        cell.load = list(filter(None, parallel.each(end, sorted(positions), workers=len(positions))))
        return cell.load

    parallel.each(begin, positions, workers=len(positions))
    try:
        yield
    except Exception:  # An interruption does not wait for the figures.
        record()
        raise
    for load in record():
        # Other programs on a workstation's processors are too common to warn of.
        if any(gpu.other_programs for gpu in load.gpus):
            progress.warn(f"{cell.name}: on {load.host}, {'; '.join(load.disturbances)}")
