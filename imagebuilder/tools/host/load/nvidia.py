"""NVIDIA's GPUs, through one nvidia-smi that runs for the whole measurement.

To start it costs far more than a sample does.
"""

from __future__ import annotations

import contextlib
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator

from imagebuilder.model.load import GpuLoad, ThrottleReason
from imagebuilder.tools import process
from imagebuilder.tools.host.gpus import Gpu
from imagebuilder.tools.host.load.sensors import SAMPLE_SECONDS, GpuSample, summary

# Drivers from 535 on call the reasons `clocks_event_reasons`, and still take the older name.
_FIELDS = "uuid,clocks_throttle_reasons.active,utilization.gpu,clocks.sm,clocks.mem,power.draw,temperature.gpu"
_AS_CSV = "--format=csv,noheader,nounits"
# NVML's nvmlClocksEventReason bits. The others say that it is idle, or that someone has set its clocks.
_REASON_BITS: dict[ThrottleReason, int] = {"power": 0x4, "thermal": 0x20 | 0x40, "hardware": 0x8 | 0x80}
_QUERY_SECONDS = 30


class NvidiaSensors:
    """The boards of some NVIDIA GPUs. A MIG instance has the clocks of its board."""

    def __init__(self, gpus: list[Gpu]) -> None:
        self._gpus = gpus
        self._samples: dict[str, list[GpuSample]] = defaultdict(list)
        self._reasons: dict[str, list[int]] = defaultdict(list)

    @contextlib.contextmanager
    def sampling(self) -> Iterator[None]:
        """Have nvidia-smi write samples for as long as the block lasts."""
        boards = ",".join(sorted({_board(gpu) for gpu in self._gpus}))
        argv = ["nvidia-smi", f"--id={boards}", f"--query-gpu={_FIELDS}", _AS_CSV, f"--loop={SAMPLE_SECONDS}"]
        with tempfile.TemporaryFile("w+", errors="replace") as table:
            with process.started(argv, stdout=table, stderr=subprocess.DEVNULL):
                yield
            table.seek(0)
            for line in table:
                self._take(line)

    def _take(self, line: str) -> None:
        fields = line.strip().split(", ")
        if len(fields) != len(_FIELDS.split(",")) or not line.endswith("\n"):
            return  # A message, or a line that was cut off.
        board, reasons, *numbers = fields
        self._samples[board].append(GpuSample(*map(_number, numbers)))
        if re.fullmatch(r"0x[0-9A-Fa-f]+", reasons):
            self._reasons[board].append(int(reasons, 16))

    def sample(self) -> None:
        """Do nothing, since nvidia-smi keeps its own time."""

    def load_of(self, gpu: Gpu) -> GpuLoad:
        """Sum a GPU's samples up."""
        load = summary(gpu, self._samples[_board(gpu)])
        if masks := self._reasons[_board(gpu)]:
            load.throttled = {}
            for reason, bits in _REASON_BITS.items():
                if count := sum(1 for mask in masks if mask & bits):
                    load.throttled[reason] = round(count / len(masks), 3)
        return load

    def programs(self) -> dict[str, set[int]] | None:
        """Return the processes that have a CUDA context on each GPU."""
        done = process.run(["nvidia-smi", "--query-compute-apps=gpu_uuid,pid", _AS_CSV], timeout=_QUERY_SECONDS)
        if done.status:
            return None
        rows = re.findall(r"(?m)^(\S+), (\d+)$", done.text)
        return {gpu.host_id: {int(pid) for board, pid in rows if board == _board(gpu)} for gpu in self._gpus}


def _board(gpu: Gpu) -> str:
    return gpu.mig_of or gpu.host_id


def _number(text: str) -> float | None:
    """Return a field's number, or None for `[N/A]`, `[Not Supported]` and the like."""
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    return None
