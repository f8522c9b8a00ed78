"""A container on the user's own input and output."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence

from imagebuilder.tools import process
from imagebuilder.tools.docker import one_off
from imagebuilder.tools.docker.engine import Engine


def attach(engine: Engine, image: str, argv: Sequence[str], platform: str, env: Mapping[str, str], network: str) -> int:
    """Run a container to its end, with a terminal if our input is one, and return its status."""
    config = one_off.attached_config(env, network) | {"Tty": sys.stdin.isatty()}
    with one_off.container(engine, image, argv, platform=platform, config=config) as name:
        command = ["docker", "start", "--attach", "--interactive", name]
        with process.started(command, env=engine.cli_env, stdin=None) as child:
            return child.wait()
