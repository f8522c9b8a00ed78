"""An engine that a benchmark may empty."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from benchmarks.speed.timing import keep_bytecode
from tests.support.engine import PrivateEngine


@contextlib.contextmanager
def private_engine(name: str, store: str) -> Iterator[None]:
    """Point this process and its children at a new engine, and delete that afterwards."""
    engine = PrivateEngine(name, store)
    for variable, value in engine.env.items():
        if value is None:
            os.environ.pop(variable, None)
        else:
            os.environ[variable] = value
    os.environ |= {"BUILDX_GIT_INFO": "0", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}  # As imagebuilder sets for itself.
    keep_bytecode()
    try:
        yield
    finally:
        engine.remove()
