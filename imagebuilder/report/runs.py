"""Finding the runs that a report is about."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from imagebuilder.common.errors import BadInput
from imagebuilder.model.experiment import Experiment, experiment_of
from imagebuilder.model.result import CellResult, Result
from imagebuilder.model.result_file import RESULT_FILE, read_result

_EXEC = "exec"
"""The folder of `exec`'s runs. They measure nothing, so they are read only if it is named."""


@dataclass(frozen=True, eq=False)
class Run:
    """One result.json, and its place in the report."""

    number: int
    """Its place in the report: by recipe, then oldest first."""
    age: int
    """How many newer runs its recipe has."""
    path: Path
    result: Result

    @property
    def name(self) -> str:
        """What the report calls it."""
        return f"#{self.number}"

    @property
    def is_probe(self) -> bool:
        """Whether a bisection made it, of an image that nobody meant to use."""
        return self.path.absolute().parent.parent.name.startswith("measure-")

    @cached_property
    def cells(self) -> list[CellResult]:
        """A run with no cell gets a nameless one, so that it still shows."""
        result = self.result
        return result.cells or [CellResult(name="", status=result.status, error=result.error)]

    @cached_property
    def experiment(self) -> Experiment:
        """The description of each of its cells."""
        return experiment_of(msgspec.structs.replace(self.result, cells=self.cells))


def load_runs(paths: Iterable[Path], last: int | None = None, baseline: str | None = None) -> list[Run]:
    """Read every run at or below the paths; with `last`, only that many of each recipe's newest.

    A baseline that is given by its folder or its ID is among them all the same.
    """
    kept = []
    if baseline and not baseline.isdecimal():
        kept = [file.resolve() for file in _result_files(Path(baseline))][:1]
    files: dict[Path, Path] = {}  # By real path, so that a run which is named twice counts once.
    for path in (*paths, *kept):
        found = list(_result_files(path))
        if not found:
            raise BadInput(f"no {RESULT_FILE} in or below {path}", hint="`imagebuilder run RECIPE` writes one")
        of_exec = {file for file in found if _EXEC in file.relative_to(path).parts[-3:-2]}
        if len(of_exec) == len(found):
            raise BadInput(f"{path} has only runs of `exec`", hint=f"to see those, name {found[0].parents[1]}")
        found = [file for file in found if file not in of_exec]
        files.update({file.resolve(): file for file in found if file.resolve() not in files})
    results = [(read_result(file), file) for file in files.values()]
    results.sort(key=lambda pair: _order(pair[0]))
    remaining = Counter(result.recipe for result, _ in results)
    runs: list[Run] = []
    for result, file in results:
        remaining[result.recipe] -= 1
        is_baseline = result.run_id == baseline or file.resolve() in kept
        if last is None or remaining[result.recipe] < last or is_baseline:
            runs.append(Run(len(runs) + 1, remaining[result.recipe], file, result))
    return runs


def _order(result: Result) -> tuple[str, ...]:
    """The sides of a comparison start together, and the old one has the first turn."""
    first_turn = min((cell.started for cell in result.cells if cell.started), default="")
    return result.recipe, result.started or "", first_turn, result.run_id


def _result_files(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir():
        for folder, subfolders, names in os.walk(path, onerror=_refuse):
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            if RESULT_FILE in names:
                # Below a run, a file of that name is a benchmark's own.
                subfolders.clear()
                yield Path(folder, RESULT_FILE)


def _refuse(error: OSError) -> None:
    raise BadInput(f"cannot read {error.filename}: {error.strerror}")
