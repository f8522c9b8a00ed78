"""An engine that a benchmark may empty."""

from __future__ import annotations

import compileall
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import imagebuilder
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
    compileall.compile_dir(Path(imagebuilder.__file__).parent, quiet=1)  # As an installer does.
    try:
        yield
    finally:
        engine.remove()
