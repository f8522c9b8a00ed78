"""The formats that a recipe's `metrics` can name, and reading an output folder in one of them."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from imagebuilder.common.declared_secrets import hide
from imagebuilder.common.errors import BadInput, suggest
from imagebuilder.metrics import aiperf, needle, plain_json, vllm
from imagebuilder.metrics.files import read_outputs
from imagebuilder.metrics.reader import MetricsReader, RequestLimits
from imagebuilder.metrics.values import text
from imagebuilder.model.result import Metrics


class OutputFormat(NamedTuple):
    """Which files of an output folder to read, and with what."""

    readers: tuple[MetricsReader, ...]
    """Each output goes to the first of these that knows it."""
    expected: str
    """What to call the missing file, if the benchmark left none."""
    include: tuple[str, ...] = ("*.json",)
    """Patterns for the names of the files, at any depth."""
    skip: str | None = None
    """A regular expression for paths to leave out."""
    finish: Callable[[Metrics], None] | None = None
    """A last step, once all files have been read."""


_VLLM = OutputFormat(
    readers=(vllm.read,),
    expected="a result file (is --save-result given, with --result-dir?)",
    include=("*.json", "*.jsonl"),
    skip=r"\.pytorch\.json$",
)

FORMATS = {
    "vllm-bench": _VLLM,
    "sa-bench": _VLLM,
    "sglang-bench": OutputFormat(
        readers=(vllm.read,),
        expected="the file of SGLang's --output-file",
        include=("*.json", "*.jsonl"),
    ),
    "aiperf": OutputFormat(
        readers=(aiperf.read,),
        expected="an AIPerf summary (is --output-artifact-dir given?)",
        # phases/ repeats the summary for each phase, warm-up included. The other files are large,
        # and are not summaries.
        skip=r"(^|/)(phases/|(in|out)puts\.json$)|(_timeslices|server_metrics(_export)?)\.json$",
    ),
    "needle": OutputFormat(
        readers=(needle.read,),
        expected="the needle test's JSON (is --output given?)",
    ),
    "json": OutputFormat(
        readers=(needle.read, aiperf.read, vllm.read_from_any_script, plain_json.read),
        expected="a .json file",
        skip=r"(^|/)phases/[^/]+/profile_export_aiperf\.json$",
        finish=plain_json.add_values,
    ),
}


def read_metrics(format: str, folder: Path, *, max_failed: float = 0.0, least_tokens: int | None = None) -> Metrics:
    """Return the metrics in a benchmark's output folder. `RequestLimits` explains the keywords.

    The clients can exit 0 when their requests fail, so this also decides whether the benchmark
    succeeded: anything in `Metrics.problems` fails the cell.
    """
    if format not in FORMATS:
        raise BadInput(f"unknown metrics format {format!r}", hint=suggest(format, FORMATS))
    chosen = FORMATS[format]
    limits = RequestLimits(max_failed, least_tokens)
    metrics = Metrics(format=format)
    for output in read_outputs(folder, chosen.include, chosen.skip, metrics.problems):
        for read in chosen.readers:
            if read(metrics, output, limits):
                break
    if chosen.finish:
        chosen.finish(metrics)
    if not metrics.raw and not metrics.problems:
        metrics.problems.append(f"the benchmark left no results: expected {chosen.expected} in {folder}")
    _hide_secrets(metrics)
    return metrics


def _hide_secrets(metrics: Metrics) -> None:
    """Hide the declared secrets in messages, and in names: a client may call a file after one."""
    metrics.problems = [hide(problem) for problem in metrics.problems]
    metrics.raw = {hide(source): data for source, data in metrics.raw.items()}
    metrics.values = {hide(path): value for path, value in metrics.values.items()}
    for measurement in metrics.measurements:
        measurement.source = hide(measurement.source)
    for probe in metrics.needles:
        probe.detail = text(probe.detail)
