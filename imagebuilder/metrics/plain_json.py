"""JSON of no known client, in which every number is a metric, named by its dotted path."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from imagebuilder.metrics.reader import ClientOutput, RequestLimits
from imagebuilder.metrics.values import abridged, number
from imagebuilder.model.result import Metrics

MAX_VALUES = 10_000


def read(metrics: Metrics, output: ClientOutput, limits: RequestLimits) -> bool:
    """Keep any output that is not empty. `add_values` finds its numbers."""
    if output.data in (None, {}, [], ""):
        return False
    metrics.raw[output.source] = abridged(output.data)
    return True


def add_values(metrics: Metrics) -> None:
    """List the numbers of every output that gave no measurement."""
    measured = {measurement.source for measurement in metrics.measurements}
    others = {source: data for source, data in metrics.raw.items() if source not in measured}
    for source, data in others.items():
        # The keys of a single object are names enough. Otherwise the file's name comes first.
        prefix = ""
        if len(others) > 1 or not isinstance(data, dict):
            prefix = source.replace(".json", "")
        for path, value in _numbers(data, prefix):
            if len(metrics.values) < MAX_VALUES:
                metrics.values[path] = value


def _numbers(data: Any, path: str) -> Iterator[tuple[str, float]]:
    value = number(data)
    if value is not None:
        yield path, value
    for key, item in _children(data):
        item_path = f"{path}.{key}" if path else str(key)
        yield from _numbers(item, item_path)


def _children(data: Any) -> Iterable[tuple[object, Any]]:
    if isinstance(data, dict):
        return data.items()
    if isinstance(data, list):
        return enumerate(data)
    return ()
