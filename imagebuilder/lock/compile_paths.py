"""Pinning the files that a component's `compile-paths` names."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from imagebuilder.common.errors import BadInput
from imagebuilder.common.progress import Progress
from imagebuilder.fetch.compile_files import compile_files, digest_of_files
from imagebuilder.model.target import pattern_names_path

_HINT = "write paths or patterns from the folder that is built, such as csrc or cmake/*.cmake"


def pin_compile_files(progress: Progress, name: str, source: Path, patterns: Sequence[str]) -> str:
    """Return the digest of the files that the patterns name in the patched source."""
    paths = compile_files(source, patterns)
    if not paths:
        raise BadInput(f"`compile-paths` of {name} names no file of its source", hint=_HINT)
    for pattern in patterns:
        # No error, since a file may come and go in the history that nightly and bisect walk.
        if not any(pattern_names_path(pattern, path) for path in paths):
            progress.warn(f"`compile-paths` of {name} has {pattern}, which names no file of its source")
    return digest_of_files(source, paths)
