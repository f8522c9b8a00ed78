"""The process that stands for a job on each of its nodes, and the stand-ins through which the job calls it."""

from __future__ import annotations

import contextlib
import json
import sys
import typing
from collections.abc import Callable
from typing import Any

import msgspec

from imagebuilder.common.errors import Unavailable
from imagebuilder.run.job import JobFailure
from imagebuilder.run.machine import Machine
from imagebuilder.run.runtimes.runtime import Runtime
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools import signals
from imagebuilder.tools.channel import ANSWER, Channel

_PARTS: dict[str, type] = {"machine": Machine, "runtime": Runtime}
_ANSWER_SECONDS = 900


class Remote:
    """Has the methods of the agent's `machine` or `runtime`."""

    def __init__(self, channel: Channel, part: str) -> None:
        self._channel, self._part = channel, part

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: object) -> Any:
            # These grow with the image, and the agent's own calls to the engine have their limits.
            timeout = None if method in ("prepare", "taints") else _ANSWER_SECONDS
            line = self._channel.ask(_encode([self._part, method, arguments]), timeout)
            if line is None:
                raise Unavailable("\n  ".join(["the node stopped answering", *self._channel.said]))
            failure, value = json.loads(line)
            if failure:
                raise msgspec.convert(failure, JobFailure).error()
            return msgspec.convert(value, _types(self._part, method)["return"])

        return call


def _encode(value: object) -> bytes:
    """The standard library's JSON, which can carry an argument that is not UTF-8."""
    return json.dumps(msgspec.to_builtins(value)).encode()


def _types(part: str, method: str) -> dict[str, Any]:
    return typing.get_type_hints(getattr(_PARTS[part], method))


def serve(run: str) -> None:
    from imagebuilder.run.runtimes.docker import DockerRuntime

    signals.unwind_on_termination()
    with Workspace.open() as workspace, contextlib.closing(DockerRuntime(workspace, run)) as runtime:
        parts = {"machine": Machine(run), "runtime": runtime}
        for line in sys.stdin.buffer:
            part, method, arguments = json.loads(line)
            try:
                typed = map(msgspec.convert, arguments, _types(part, method).values())
                answer = [None, getattr(parts[part], method)(*typed)]
            except Exception as error:
                answer = [JobFailure.of(error), None]
            sys.stdout.buffer.write(ANSWER + _encode(answer) + b"\n")
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
