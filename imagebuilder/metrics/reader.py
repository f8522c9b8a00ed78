"""What a reader of a client's output is given, and what it must do."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from imagebuilder.model.result import Metrics


class ClientOutput(NamedTuple):
    """One JSON value that a benchmark wrote."""

    source: str
    """Its file's path in the folder. `NAME#2` is the second value of a file that was appended to."""
    data: Any
    """It may have any shape. values.py has the functions that take it apart safely."""
    folder: Path
    """The benchmark's output folder."""


class RequestLimits(NamedTuple):
    """What the recipe demands of a benchmark's requests."""

    max_failed: float
    """The share of them that may fail."""
    least_tokens: int | None
    """The least that the server was told to put into any answer, if it was told."""


MetricsReader = Callable[[Metrics, ClientOutput, RequestLimits], bool]
"""Adds one output to the metrics and returns True, or returns False if it is of another kind.

A reader keeps what it has read in `Metrics.raw`. Bad output goes into `Metrics.problems`, which
fails the cell, and is never raised.
"""
