"""The process that stands for a job on each of its nodes, and the proxy through which it is called.

A call is one line of JSON on the agent's input: `[part, method, arguments]`. The answer is one line
on its output: `[failure, value]`. Both sides convert the values by the method's type hints.
"""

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
from imagebuilder.run.runtimes.enroot_files import EnrootFiles
from imagebuilder.run.runtimes.known import runtime_named
from imagebuilder.run.runtimes.runtime import NodeRuntime
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools import signals
from imagebuilder.tools.channel import ANSWER, Channel

_PARTS: dict[str, type] = {"machine": Machine, "runtime": NodeRuntime, "files": EnrootFiles}
_ANSWER_SECONDS = 900
# These take longer the larger the image is, and the agent's own calls to the engine have limits.
_WITHOUT_TIMEOUT = (
    "pin_input",
    "watch_mount",
    "mount_use",
    "differing_files",
    "prepare",
    "accept",
    "require_intact",
    "claim_containers",
    "close",
    "find_model",
    "taints",
    "open_cache",
    "look_at_cache",
    "keep_cache",
)


class Remote:
    """A proxy with the methods of one of an agent's parts."""

    def __init__(self, channel: Channel, part: str) -> None:
        self._channel = channel
        self._part = part

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: self._call(method, arguments)

    def _call(self, method: str, arguments: tuple[object, ...]) -> Any:
        timeout = None if method in _WITHOUT_TIMEOUT else _ANSWER_SECONDS
        line = self._channel.ask(_encode([self._part, method, arguments]), timeout)
        if line is None:
            raise Unavailable("\n  ".join(["the node stopped answering", *self._channel.said]))
        failure, value = json.loads(line)
        if failure:
            raise msgspec.convert(failure, JobFailure).error()
        return msgspec.convert(value, _type_hints(self._part, method)["return"])


def serve(runtime_name: str, run: str) -> None:
    """Answer calls until the job closes our input, then remove the run's containers."""
    signals.unwind_on_termination()
    runtime = runtime_named(runtime_name)
    with Workspace.open() as workspace, contextlib.ExitStack() as stack:
        machine = stack.enter_context(contextlib.closing(Machine(run)))
        parts: dict[str, object] = {"machine": machine}
        if runtime.needs_slurm:
            parts["files"] = stack.enter_context(contextlib.closing(runtime.node_part()))
        else:
            containers = runtime.open_on_node(workspace, run)
            stack.callback(containers.close)
            parts["runtime"] = containers
        for line in sys.stdin.buffer:
            answer = _answer(parts, line)
            sys.stdout.buffer.write(ANSWER + _encode(answer) + b"\n")
            sys.stdout.buffer.flush()


def _answer(parts: dict[str, object], call: bytes) -> list[object]:
    """Carry out one call. Whatever it raises is sent back, to be raised in the job."""
    part, method, arguments = json.loads(call)
    try:
        typed_arguments = map(msgspec.convert, arguments, _type_hints(part, method).values())
        return [None, getattr(parts[part], method)(*typed_arguments)]
    except Exception as error:
        return [JobFailure.of(error), None]


def _encode(value: object) -> bytes:
    # The standard library's JSON can carry an argument that is not UTF-8.
    return json.dumps(msgspec.to_builtins(value)).encode()


def _type_hints(part: str, method: str) -> dict[str, Any]:
    return typing.get_type_hints(getattr(_PARTS[part], method))


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2])
