"""Saving a run's record after each step, at a cost that does not grow with its sweep."""

from __future__ import annotations

import time
from pathlib import Path

import msgspec

from imagebuilder.model import result_journal
from imagebuilder.model.result import CellResult, InputRecord, Result
from imagebuilder.model.result_file import recordable, write_result

_CELLS_A_STEP = 20
"""Each step pays for writing this many cells, so a run with no more than that never has a journal."""
_PATIENCE = 50
"""result.json is also written whenever that would take under a fiftieth of the time since it last was."""


class Saver:
    """Writes result.json whole when that is cheap, and else adds the step to its journal."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._journal: Path | None = None
        self._steps = 0
        self._due = 0.0
        self._saved_inputs: dict[str, InputRecord] = {}

    def save(self, result: Result) -> None:
        """Write all of the record."""
        started = time.monotonic()
        write_result(self._path, result)
        for journal in self._path.parent.glob(result_journal.PATTERN):
            journal.unlink(missing_ok=True)
        self._journal = result_journal.journal_path(self._path, self._path.read_text(encoding="utf-8"))
        self._steps = 0
        self._due = started + _PATIENCE * (time.monotonic() - started)
        self._saved_inputs = dict(result.inputs)

    def note_other_change(self) -> None:
        """Have the next step write all of the record, as a journal holds only cells and inputs."""
        self._journal = None

    def save_step(self, result: Result, cell: CellResult) -> None:
        """Save a change to one cell, and to the inputs. Nothing else may have changed since the last save."""
        self._steps += 1
        is_paid_for = self._steps * _CELLS_A_STEP >= len(result.cells)
        if self._journal is None or is_paid_for or time.monotonic() > self._due:
            self.save(result)
            return
        inputs = {digest: new for digest, new in result.inputs.items() if self._saved_inputs.get(digest) is not new}
        result_journal.append_step(self._journal, recordable(msgspec.to_builtins({"cell": cell, "inputs": inputs})))
        self._saved_inputs |= inputs
