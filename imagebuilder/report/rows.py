"""The one flat view that every format shows: a row for each measurement, or for a cell that has none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from imagebuilder.model.hardware import gpu_model
from imagebuilder.model.result import CellResult, ImageRecord, Measurement, Metrics, Result
from imagebuilder.report.runs import Run

_NO_METRICS = Metrics(format="")


@dataclass(frozen=True, eq=False)
class Row:
    run: Run
    cell: CellResult
    measurement: Measurement

    @property
    def metrics(self) -> Metrics:
        return self.cell.metrics or _NO_METRICS

    @property
    def images(self) -> dict[str, ImageRecord]:
        return self.run.result.images_of(self.cell)

    @property
    def name(self) -> str:
        several = len(self.metrics.measurements) > 1
        return f"{self.cell.name} ({self.measurement.source})" if several else self.cell.name

    @property
    def status(self) -> str:
        if self.cell.status in ("pending", "running"):
            return "unfinished"
        return "failed" if self.cell.status == "passed" and self.metrics.problems else self.cell.status

    @property
    def verified(self) -> bool:
        return _verified(self.run.result, self.images)

    @property
    def self_reported(self) -> bool:
        return any(image.self_reported for image in self.images.values())

    @property
    def tainted(self) -> bool:
        result = self.run.result
        return bool(self.cell.tainted) or (result.tainted and not any(cell.tainted for cell in result.cells))

    @cached_property
    def marks(self) -> list[str]:
        """Each reason not to trust its numbers."""
        return _marks(self.status, self.verified, self.self_reported, self.tainted)

    @property
    def error(self) -> str | None:
        return self.cell.error or "; ".join(self.metrics.problems) or None

    @property
    def concurrency(self) -> int | None:
        declared = str(self.about("concurrency") or self.cell.labels.get("concurrency"))
        return self.measurement.concurrency or (int(declared) if declared.isdecimal() and len(declared) < 10 else None)

    @property
    def model(self) -> str | None:
        return str(self.about("model") or self.measurement.model or "") or None

    @property
    def hardware(self) -> str | None:
        """The nodes' own GPUs, since an image for one model also runs on others of its architecture."""
        of_the_run = [name for host in self.run.result.hosts for name in host.gpus] if self.cell.gpus else []
        models = {gpu_model(name) or self.built_for for name in self.cell.gpu_names or of_the_run}
        return "+".join(sorted(filter(None, models))) or self.built_for

    @property
    def built_for(self) -> str | None:
        """The hardware of the image that was measured."""
        named = sorted({image.hardware for image in self.images.values() if image.hardware})
        return self.about("hardware") or "+".join([name for name in named if name != "cpu"] or named) or None

    def about(self, key: str) -> Any:
        return self.cell.about.get(key, self.cell.about.get(key.replace("-", "_")))

    def latency(self, name: str, statistic: str = "median") -> float | None:
        return self.measurement.latency_ms.get(name, {}).get(statistic)

    @property
    def tokens_per_user(self) -> float | None:
        """How fast one user's answer arrives once it has begun, which InferenceX calls interactivity."""
        return 1000 / tpot if (tpot := self.latency("tpot")) else None

    def per_gpu(self, rate: float | None) -> float | None:
        return rate / self.cell.gpus if rate is not None and self.cell.gpus else None

    @cached_property
    def needles(self) -> Counter[str]:
        return Counter(probe.outcome for probe in self.metrics.needles)


def rows_of(runs: Iterable[Run]) -> list[Row]:
    return [
        Row(run, cell, measurement)
        for run in runs
        for cell in run.result.cells or [CellResult(name="", status=run.result.status, error=run.result.error)]
        for measurement in _measurements(cell)
    ]


def _measurements(cell: CellResult) -> list[Measurement]:
    found = cell.metrics.measurements if cell.metrics else []
    return sorted(found, key=lambda measurement: measurement.concurrency or 0) or [Measurement()]


def run_marks(run: Run) -> list[str]:
    result, rows = run.result, rows_of([run])
    status = "unfinished" if result.status in ("pending", "running") else result.status
    worst = next((found for found in (status, *(row.status for row in rows)) if found != "passed"), "passed")
    self_reported = any(image.self_reported for image in result.images.values())
    return _marks(worst, _verified(result, result.images), self_reported, any(row.tainted for row in rows))


def _verified(result: Result, images: dict[str, ImageRecord]) -> bool:
    return result.verified and bool(images) and all(image.verified for image in images.values())


def _marks(status: str, verified: bool, self_reported: bool, tainted: bool) -> list[str]:
    flags = {status: status != "passed", "unverified": not verified, "self-reported": self_reported, "tainted": tainted}
    return [mark for mark, raised in flags.items() if raised]


def curves(rows: list[Row]) -> dict[tuple[Run, str], list[Row]]:
    """The rows that differ only in concurrency, under the labels that they share."""
    # Whatever the recipe calls it, the variable that sets the concurrency is the one that always equals it.
    own: set[tuple[Run, str]] = set()
    for row in rows:
        loads = {str(row.concurrency), *(str(probe.concurrency) for probe in row.metrics.needles)}
        own.update((row.run, key) for key, value in row.cell.labels.items() if str(value) not in loads)
    grouped: dict[tuple[Run, str], list[Row]] = {}
    for row in rows:
        labels = {key: value for key, value in row.cell.labels.items() if (row.run, key) in own}
        name = " ".join(str(value) if key == "arm" else f"{key}={value}" for key, value in labels.items())
        grouped.setdefault((row.run, name), []).append(row)
    return grouped


def troubles(rows: list[Row]) -> Iterator[tuple[Run, str, str]]:
    """The run, the cell and the text of every error and taint, once each."""
    for run in dict.fromkeys(row.run for row in rows):
        if run.result.error and run.result.cells:
            yield run, "", run.result.error
    for row in {id(row.cell): row for row in rows}.values():
        if row.error:
            yield row.run, row.cell.name, row.error
        taints = [taint for taint in row.cell.tainted if taint.path not in (row.error or "")]
        for taint in taints[:5]:
            owner = f" ({taint.component})" if taint.component else ""
            yield row.run, row.cell.name, f"tainted: {taint.path}{owner} was {taint.change} in {taint.target}"
        if len(taints) > 5:
            yield row.run, row.cell.name, f"tainted: {len(taints) - 5} more files; see result.json"
