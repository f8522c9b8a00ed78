"""What a caller says about a comparison."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from imagebuilder.build.options import BuildOptions
from imagebuilder.model.lock import Lock
from imagebuilder.noise.decision import DEFAULT_MOST_RUNS


@dataclass(frozen=True)
class Contender:
    """A lock of the recipe's target, whose image is to be measured."""

    lock: Lock | Path | None = None
    """The lock or its file. By default the project's own, which must not be stale."""
    built_image: str | None = None
    """The image that the caller has just built from it. By default one is found, or else built."""


@dataclass(frozen=True, kw_only=True)
class CompareOptions:
    """All of it holds for every side alike."""

    site_file: Path | None = None
    env: Sequence[str] = ()
    only: Sequence[str] = ()
    variables: Sequence[str] = ()
    most_runs: int = DEFAULT_MOST_RUNS
    """Of each cell, in both images together."""
    restart: bool = False
    """Start afresh, even if the same comparison was cut short."""
    build: BuildOptions = field(default_factory=BuildOptions)
    command: Sequence[str] = ()
    """The command line, for the record."""
