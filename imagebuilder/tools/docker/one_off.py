"""Containers for one short job, such as reading a file or trying an import."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from imagebuilder.common.credentials import redact
from imagebuilder.common.errors import Unavailable
from imagebuilder.tools.docker import container_calls
from imagebuilder.tools.docker.attachment import STDERR, STDOUT, Attachment
from imagebuilder.tools.docker.connection import CHUNK_BYTES, Declined, message_in
from imagebuilder.tools.docker.engine import CannotRun, Engine
from imagebuilder.tools.host import reservations
from imagebuilder.tools.process import Finished

_MAKER_LABEL = "dev.imagebuilder.maker"
# The statuses of a process that SIGKILL or SIGTERM ended.
_STOPPED_FROM_OUTSIDE = (137, 143)


@contextlib.contextmanager
def container(
    engine: Engine, engine_id: str, argv: Sequence[str], *, platform: str, config: Mapping[str, Any] = {}
) -> Iterator[str]:
    """Create a container without starting it, yield its name, and remove it afterwards."""
    # Named by us, so that it can be removed even if the answer to `create` never comes.
    name = f"imagebuilder-{os.urandom(8).hex()}"
    labels = {_MAKER_LABEL: reservations.this_process()}
    whole_config = {"Image": engine_id, "Entrypoint": [""], "Cmd": list(argv), "Labels": labels, **config}
    # One that was never started cannot notice that the command which made it was killed.
    with contextlib.suppress(Declined):
        container_calls.remove_ownerless(engine, _MAKER_LABEL)
    try:
        container_calls.create(engine, "create a container", whole_config, name=name, platform=platform)
        yield name
    finally:
        with contextlib.suppress(Unavailable):
            container_calls.remove(engine, name)


def attached_config(env: Mapping[str, str], network: str, **host_config: Any) -> dict[str, Any]:
    """Return the config of a container whose streams are read, and whose input ends with its reader."""
    return {
        "HostConfig": {"NetworkMode": network, "LogConfig": {"Type": "none"}, **host_config},
        "Env": [f"{name}={value}" for name, value in env.items()],
        **dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr"), True),
    }


def run_captured(
    engine: Engine,
    engine_id: str,
    argv: Sequence[str],
    *,
    platform: str,
    network: str = "none",
    env: Mapping[str, str] = {},
    user: str | None = None,
    files: Path | None = None,
    timeout: float,
) -> Finished:
    """Run one program in an image, to its end. One that cannot be started gives status 127.

    Its input ends when this process does, however that happens. A program that may take long
    should stop then. `files` is a tar, which is unpacked at the container's root first.
    """
    config = attached_config(env, network, AutoRemove=True) | {"User": user}
    operation = f"run {argv[0]} in {engine_id[:19]}"
    with container(engine, engine_id, argv, platform=platform, config=config) as name, engine.call(operation):
        if files:
            _unpack(engine, operation, name, files)
        try:
            finished = _run_attached(engine, operation, name, timeout)
        except Declined as error:
            if "exec" not in error.cause:
                raise
            finished = Finished(127, b"", error.cause)
    if finished.status in _STOPPED_FROM_OUTSIDE:
        cause = f"its container was stopped, with status {finished.status}"
        hint = "did the engine restart, or run out of memory? Run the command again"
        raise engine.error(operation, cause, hint)
    if finished.status and not finished.stdout and "exec format error" in finished.stderr:
        raise CannotRun(
            f"the engine at {engine.address} is {engine.platform}, and cannot run {argv[0]} of a {platform} image",
            hint="use an engine of that platform, or install an emulator (qemu-user-static)",
        )
    return finished


def _unpack(engine: Engine, operation: str, container: str, files: Path) -> None:
    with files.open("rb") as tar:
        chunks = iter(partial(tar.read, CHUNK_BYTES), b"")
        with engine.open("PUT", f"/containers/{container}/archive?path=/", engine.timeout, chunks) as answer:
            if answer.status != 200:
                raise engine.error(operation, message_in(answer.read(CHUNK_BYTES)))


def _run_attached(engine: Engine, operation: str, container: str, timeout: float) -> Finished:
    """Start a container, and return its status and output once it is gone."""
    attachment = Attachment(engine, container)
    output = {STDOUT: bytearray(), STDERR: bytearray()}
    read_to_the_end = threading.Event()

    def read() -> None:
        with contextlib.suppress(OSError):
            for stream, data in attachment.output():
                output[stream] += data
            read_to_the_end.set()

    reader = threading.Thread(target=read, daemon=True)
    with contextlib.closing(attachment):
        # Asked before the start, as a quick program's container would be gone too soon.
        with engine.open("POST", f"/containers/{container}/wait?condition=removed", timeout) as ended:
            container_calls.start(engine, operation, container)
            reader.start()
            answer = ended.read(CHUNK_BYTES)
        reader.join(engine.timeout)
        status = json.loads(answer).get("StatusCode")
        if status is None or not read_to_the_end.is_set():
            raise ConnectionError("the connection to its container broke off")
    return Finished(status, bytes(output[STDOUT]), redact(output[STDERR].decode(errors="replace")).strip())
