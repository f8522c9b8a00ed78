"""`turns.json`: all that a comparison has measured, in order. Its verdict is derived from this alone."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

import msgspec

from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import write_atomically
from imagebuilder.model.compared import ComparedMetric
from imagebuilder.model.repeats import MAX_REPEATS
from imagebuilder.model.result_file import recordable
from imagebuilder.noise.decision import DEFAULT_MOST_RUNS, Decision, Sample, Series, Side, decide
from imagebuilder.noise.history import Noise
from imagebuilder.run.job import JobFailure

LOG_FILE = "turns.json"
MAX_RUNS = 2 * MAX_REPEATS
SIDES: tuple[Side, Side] = ("old", "new")


class SeriesKey(msgspec.Struct, frozen=True):
    """One metric of one cell."""

    cell: str
    metric: str
    part: str = ""
    """Which of the cell's measurements, if it has several."""

    @property
    def place(self) -> str:
        """The cell, with the part if there is one."""
        if self.part:
            return f"{self.cell} ({self.part})"
        return self.cell

    def __str__(self) -> str:
        """Return the series' name."""
        return f"{self.metric} in {self.place}"


class Turn(msgspec.Struct, kw_only=True):
    """One measurement of one cell in one image."""

    side: int
    cell: str
    repeat: int
    sitting: int
    """Which job it ran in. A resumed comparison has several."""
    figures: list[tuple[SeriesKey, float]] = []
    spoiled: str | None = None
    """Why it is no sample."""


class TurnLog(msgspec.Struct, kw_only=True):
    """What is to be measured, and what has been."""

    identity: str
    """The digest of the experiment and its images. Only the same one is resumed."""
    sides: list[str]
    """What each image is called in messages. One alone is measured once; two alternate until there is a verdict."""
    runs: list[str]
    """The name of each side's folder."""
    cells: list[str]
    metrics: list[ComparedMetric]
    most_runs: int = DEFAULT_MOST_RUNS
    """For each cell, of both sides together."""
    histories: dict[str, dict[str, Noise]] = {}
    """By kind of node and then by series, as they were when the comparison began."""
    node_kind: str = ""
    sittings: int = 0
    turns: list[Turn] = []
    failure: JobFailure | None = None
    failed_side: int | None = None
    """Set if the failure is that of this side's image, on nodes that work."""
    is_reported: bool = False
    """Whether somebody has been given its last word. Until then the same command resumes it."""

    @classmethod
    def read(cls, folder: Path) -> TurnLog:
        """Return the log that a comparison's folder holds."""
        try:
            return msgspec.json.decode((folder / LOG_FILE).read_bytes(), type=cls)
        except msgspec.DecodeError as error:
            raise BadInput(f"{folder / LOG_FILE} is damaged: {error}") from error

    def save(self, folder: Path) -> None:
        """Write the log, whole or not at all."""
        compact = msgspec.json.encode(recordable(msgspec.to_builtins(self)))
        write_atomically(folder / LOG_FILE, msgspec.json.format(compact, indent=2) + b"\n")

    def series(self) -> dict[SeriesKey, Series]:
        """Return each metric of each cell. One that has no sample yet is there too, and so bars a pass."""
        samples: dict[SeriesKey, list[Sample]] = {}
        for turn in self.turns:
            for key, value in turn.figures:
                samples.setdefault(key, []).append(Sample(SIDES[turn.side], value, str(turn.sitting)))
        seen = {(key.cell, key.metric) for key in samples}
        tolerances = {metric.name: metric.tolerance for metric in self.metrics}
        for cell in self.cells:
            samples |= {SeriesKey(cell, name): [] for name in tolerances if (cell, name) not in seen}
        history = self.histories.get(self.node_kind, {})
        return {
            key: Series(str(key), tolerances[key.metric], its_samples, history.get(str(key)))
            for key, its_samples in samples.items()
        }

    def decision(self) -> Decision:
        """Judge the samples so far. The judgements are in the order of `series`."""
        return decide(list(self.series().values()))

    def is_complete(self) -> bool:
        """Return whether no more turns are wanted."""
        if len(self.sides) > 1 or self.failure:
            return not self.open_cells()
        return sum(1 for turn in self.turns if not turn.spoiled) == len(self.cells)

    def open_cells(self) -> set[str]:
        """Return the cells of which another pair of runs is wanted."""
        if self.failure:
            return set()
        decision = self.decision()
        if decision.answer != "undecided":
            return set()
        runs = Counter(turn.cell for turn in self.turns if not turn.spoiled)
        judged = zip(self.series(), decision.judgements, strict=True)
        undecided = {key.cell for key, judgement in judged if judgement.answer == "undecided"}
        return {cell for cell in undecided if runs[cell] < self.most_runs}
