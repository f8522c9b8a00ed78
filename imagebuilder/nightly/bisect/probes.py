"""Measures one lock for bisect, and keeps every figure so that a bisection can be resumed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from imagebuilder.build.options import BuildOptions
from imagebuilder.build.pipeline import Built
from imagebuilder.common.errors import BadInput, Refused
from imagebuilder.common.files import write_atomically
from imagebuilder.compare.conditions import Conditions, changed
from imagebuilder.compare.measuring import measure
from imagebuilder.compare.options import Contender
from imagebuilder.model.facts import some_of
from imagebuilder.model.lock import Lock
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.nightly.bisect.findings import BisectStep, Inquiry
from imagebuilder.nightly.bisect.trials import discard
from imagebuilder.nightly.blame import build_for_trial
from imagebuilder.noise.bisection import Reading, Track
from imagebuilder.noise.history import Noise
from imagebuilder.noise.scale import Tolerance
from imagebuilder.verify.targets import require_ok


class Station(NamedTuple):
    """A lock that may be measured. Making one can take a fetch, so that waits until it is."""

    name: str
    lock: Callable[[], Lock]


class _Journal(msgspec.Struct):
    """Stations go by their names, and figures by those of their series."""

    runs: list[tuple[str, dict[str, float]]] = []
    skipped: dict[str, str] = {}
    """With the reason."""
    tolerances: dict[str, Tolerance] = {}
    history: dict[str, Noise] = {}
    conditions: Conditions = {}


class Prober:
    """Builds and measures locks. Their images stay until it is closed, as most run several times."""

    def __init__(self, inquiry: Inquiry, recipe: str, folder: Path, options: BuildOptions) -> None:
        self._inquiry = inquiry
        self._recipe = recipe
        self._options = options
        self._file = folder / "measured.json"
        self._built: dict[str, tuple[Lock, Built]] = {}
        self._has_measured = False
        self.journal = _Journal()
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
            self.journal = msgspec.json.decode(self._file.read_bytes(), type=_Journal)
        steps = inquiry.result.steps
        steps += [_measured_step(name, figures) for name, figures in self.journal.runs]
        steps += [BisectStep(name, "skip", reason) for name, reason in self.journal.skipped.items()]

    def tracks(self, stations: list[Station]) -> list[Track]:
        """Return each series' readings at these stations."""
        positions = {station.name: position for position, station in enumerate(stations)}
        runs = [(positions[name], figures) for name, figures in self.journal.runs if name in positions]
        tracks = []
        for series, tolerance in self.journal.tolerances.items():
            readings = [Reading(position, figures[series]) for position, figures in runs if series in figures]
            tracks.append(Track(series, tolerance, readings, self.journal.history.get(series)))
        return tracks

    def runs_at(self, *stations: Station) -> int:
        """Return how often these have been measured."""
        names = {station.name for station in stations}
        return sum(name in names for name, _ in self.journal.runs)

    def probe(self, station: Station) -> str | None:
        """Measure it once, or return why it cannot be. A fault of the machine is raised."""
        inquiry = self._inquiry
        try:
            lock, built = self._build(station)
            require_ok(built.verdict)
        except _NoSuchLock as error:
            return str(error)
        except Refused as error:
            return error.message
        contender = Contender(lock, built.reference)
        measured = measure(inquiry.workspace, inquiry.project, self._recipe, contender)
        if measured.failure:
            return measured.failure
        self._keep_to_one_experiment(measured.conditions)
        self.journal.runs.append((station.name, measured.figures))
        self.journal.tolerances |= measured.tolerances
        self.journal.history |= measured.history
        self._save(_measured_step(station.name, measured.figures))
        return None

    def skip(self, station: Station, reason: str) -> None:
        """Remember that it cannot be measured."""
        self.journal.skipped[station.name] = reason
        self._save(BisectStep(station.name, "skip", reason))

    def close(self) -> None:
        """Remove the images."""
        for _, built in self._built.values():
            discard(self._inquiry.workspace, self._inquiry.target, built)

    def _keep_to_one_experiment(self, conditions: Conditions) -> None:
        """Drop an earlier command's runs if they were of another experiment, and refuse a change within this one."""
        if names := changed(self.journal.conditions, conditions):
            if self._has_measured:
                hint = "put it back and the same command goes on; otherwise it starts afresh"
                raise BadInput(f"no commit is blamed: {some_of(names)} changed during the search", hint=hint)
            self._inquiry.workspace.progress.warn(f"starting afresh: {some_of(names)} changed since the earlier runs")
            self.journal = _Journal()
            self._inquiry.result.steps.clear()
        self.journal.conditions |= conditions
        self._has_measured = True

    def _build(self, station: Station) -> tuple[Lock, Built]:
        if station.name not in self._built:
            inquiry = self._inquiry
            try:
                lock = station.lock()
            except BadInput as error:
                raise _NoSuchLock(error.message) from error
            inquiry.result.builds += 1
            built = build_for_trial(
                inquiry.workspace, inquiry.project, LockedTarget(lock, inquiry.target), self._options
            )
            self._built[station.name] = lock, built
        return self._built[station.name]

    def _save(self, step: BisectStep) -> None:
        write_atomically(self._file, msgspec.json.encode(self.journal))
        self._inquiry.note(step)


class _NoSuchLock(Exception):
    """The commit's metadata cannot be read, or it does not take a patch."""


def _measured_step(name: str, figures: dict[str, float]) -> BisectStep:
    return BisectStep(name, "measured", ", ".join(f"{series}: {value:g}" for series, value in figures.items()))
