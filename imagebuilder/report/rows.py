"""The one flat view that every format shows: a row for each measurement, or for a cell that has none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from imagebuilder.model.hardware import gpu_model, is_cpu
from imagebuilder.model.result import CellResult, ImageRecord, Measurement, Metrics, Result
from imagebuilder.report.runs import Run

_NO_METRICS = Metrics(format="")
_TAINTS_SHOWN = 5


@dataclass(frozen=True, eq=False)
class Row:
    """One measurement, with the cell and the run that it belongs to."""

    run: Run
    cell: CellResult
    measurement: Measurement

    @property
    def metrics(self) -> Metrics:
        """The cell's metrics, which are empty if it has none."""
        return self.cell.metrics or _NO_METRICS

    @property
    def images(self) -> dict[str, ImageRecord]:
        """The images that the cell ran, by target."""
        return self.run.result.images_of(self.cell)

    @property
    def name(self) -> str:
        """The cell's name, with the measurement's source if the cell has several."""
        return self.cell.name + self._source

    @property
    def point_name(self) -> str:
        """The name that it shares with its repeats."""
        return self.cell.point_name + self._source

    @property
    def _source(self) -> str:
        if len(self.metrics.measurements) > 1:
            return f" ({self.measurement.source})"
        return ""

    @property
    def status(self) -> str:
        """The cell's status. One whose metrics have problems has failed."""
        if self.cell.status == "passed" and self.metrics.problems:
            return "failed"
        return _shown_status(self.cell.status)

    @property
    def verified(self) -> bool:
        """Whether all of the cell's images were verified."""
        return _verified(self.run.result, self.images)

    @property
    def self_reported(self) -> bool:
        """Whether only an image itself vouches for one of its compiled parts."""
        return any(image.self_reported for image in self.images.values())

    @property
    def tainted(self) -> bool:
        """Whether the cell is tainted, or the run is and does not say in which cell."""
        result = self.run.result
        return bool(self.cell.tainted) or (result.tainted and not any(cell.tainted for cell in result.cells))

    @property
    def compiling(self) -> bool | None:
        """Whether a JIT cache gained a file during the measurement. None if the result does not say."""
        if self.cell.caches is None:
            return None
        return self.cell.compiled_in_measurement

    @cached_property
    def marks(self) -> list[str]:
        """Each reason not to trust its numbers."""
        return _marks(self.status, self.verified, self.self_reported, self.tainted, bool(self.compiling))

    @property
    def error(self) -> str | None:
        """The cell's error, or else the problems of its metrics."""
        return self.cell.error or "; ".join(self.metrics.problems) or None

    @property
    def concurrency(self) -> int | None:
        """The concurrency that was measured, or else the one that the recipe declares."""
        if self.measurement.concurrency:
            return self.measurement.concurrency
        declared = str(self.about("concurrency") or self.cell.labels.get("concurrency"))
        if declared.isdecimal() and len(declared) < 10:
            return int(declared)
        return None

    @property
    def model(self) -> str | None:
        """The model that the recipe names, or else the one that the client reports."""
        return str(self.about("model") or self.measurement.model or "") or None

    @property
    def hardware(self) -> str | None:
        """The nodes' own GPUs, since an image for one model also runs on others of its architecture."""
        names = self.cell.gpu_names
        if not names and self.cell.gpus:
            names = [name for host in self.run.result.hosts for name in host.gpus]
        models = {gpu_model(name) or self.built_for for name in names}
        return "+".join(sorted(filter(None, models))) or self.built_for

    @property
    def built_for(self) -> str | None:
        """The hardware of the image that was measured."""
        named = sorted({image.hardware for image in self.images.values() if image.hardware})
        cpus = {image.hardware for image in self.images.values() if is_cpu(image.hardware, image.gpu_arch)}
        gpus = [name for name in named if name not in cpus]
        return self.about("hardware") or "+".join(gpus or named) or None

    def about(self, key: str) -> Any:
        """Return what the recipe says about the cell, under a key with hyphens or underscores."""
        return self.cell.about.get(key, self.cell.about.get(key.replace("-", "_")))

    def latency(self, name: str, statistic: str = "median") -> float | None:
        """Return a statistic of a latency, in milliseconds."""
        return self.measurement.latency_ms.get(name, {}).get(statistic)

    @property
    def tokens_per_user(self) -> float | None:
        """How fast one user's answer arrives once it has begun, which InferenceX calls interactivity."""
        tpot = self.latency("tpot")
        if not tpot:
            return None
        return 1000 / tpot

    def per_gpu(self, rate: float | None) -> float | None:
        """Divide a rate by all of the cell's GPUs."""
        if rate is None or not self.cell.gpus:
            return None
        return rate / self.cell.gpus

    @cached_property
    def needles(self) -> Counter[str]:
        """How many needle probes had each outcome."""
        return Counter(probe.outcome for probe in self.metrics.needles)


def rows_of(runs: Iterable[Run]) -> list[Row]:
    """Return the rows of these runs."""
    return [Row(run, cell, measurement) for run in runs for cell in run.cells for measurement in _measurements(cell)]


def one_for_each_cell(rows: list[Row]) -> list[Row]:
    """Keep one row of each cell, however many measurements it has."""
    return list({id(row.cell): row for row in rows}.values())


def _measurements(cell: CellResult) -> list[Measurement]:
    if not cell.metrics or not cell.metrics.measurements:
        return [Measurement()]
    return sorted(cell.metrics.measurements, key=lambda measurement: measurement.concurrency or 0)


def _shown_status(status: str) -> str:
    if status in ("pending", "running"):
        return "unfinished"
    return status


def run_marks(run: Run) -> list[str]:
    """Return each reason not to trust a run as a whole."""
    result = run.result
    rows = rows_of([run])
    statuses = [_shown_status(result.status), *(row.status for row in rows)]
    worst = next((status for status in statuses if status != "passed"), "passed")
    self_reported = any(image.self_reported for image in result.images.values())
    tainted = any(row.tainted for row in rows)
    compiling = any(row.compiling for row in rows)
    return _marks(worst, _verified(result, result.images), self_reported, tainted, compiling)


def _verified(result: Result, images: dict[str, ImageRecord]) -> bool:
    return result.verified and bool(images) and all(image.verified for image in images.values())


def _marks(status: str, verified: bool, self_reported: bool, tainted: bool, compiling: bool) -> list[str]:
    flags = {
        status: status != "passed",
        "unverified": not verified,
        "self-reported": self_reported,
        "tainted": tainted,
        "compiling": compiling,
    }
    return [mark for mark, raised in flags.items() if raised]


def newest_curves(rows: list[Row]) -> list[tuple[Run, str, list[Row]]]:
    """Group the rows that differ only in concurrency. Return each group's run, labels and rows, newest first."""
    # Whatever the recipe calls it, the variable that sets the concurrency is the one that always equals it.
    other_labels: set[tuple[Run, str]] = set()
    for row in rows:
        loads = {str(row.concurrency), *(str(probe.concurrency) for probe in row.metrics.needles)}
        other_labels.update((row.run, key) for key, value in row.cell.labels.items() if str(value) not in loads)

    grouped: dict[tuple[Run, str], list[Row]] = {}
    for row in rows:
        labels = [_label(key, value) for key, value in row.cell.labels.items() if (row.run, key) in other_labels]
        grouped.setdefault((row.run, " ".join(labels)), []).append(row)

    curves = [(run, shared, members) for (run, shared), members in grouped.items()]
    return sorted(curves, key=lambda curve: curve[0].age)


def _label(key: str, value: object) -> str:
    if key == "arm":
        return str(value)
    return f"{key}={value}"


def troubles(rows: list[Row]) -> Iterator[tuple[Run, str, str]]:
    """Yield the run, the cell and the text of every error, taint and gap in observation, once each."""
    for run in dict.fromkeys(row.run for row in rows):
        if run.result.error and run.result.cells:
            yield run, "", run.result.error
    for row in one_for_each_cell(rows):
        if row.error:
            yield row.run, row.cell.name, row.error
        if row.cell.unobserved and row.status == "passed":
            yield row.run, row.cell.name, f"not all code that ran is known: {'; '.join(row.cell.unobserved)}"
        taints = [taint for taint in row.cell.tainted if taint.path not in (row.error or "")]
        for taint in taints[:_TAINTS_SHOWN]:
            owner = f" ({taint.component})" if taint.component else ""
            yield row.run, row.cell.name, f"tainted: {taint.path}{owner} was {taint.change} in {taint.target}"
        if len(taints) > _TAINTS_SHOWN:
            yield row.run, row.cell.name, f"tainted: {len(taints) - _TAINTS_SHOWN} more files; see result.json"
