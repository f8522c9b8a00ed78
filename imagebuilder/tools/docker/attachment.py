"""A connection to a container's standard streams."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
from collections.abc import Iterator
from typing import Any, cast
from urllib.parse import urlencode

from imagebuilder.tools.docker.connection import Connection
from imagebuilder.tools.docker.engine_socket import upgraded

# The engine's numbers for the two output streams.
STDOUT = 1
STDERR = 2
# Before each chunk of output: its stream, and its size.
_HEADER = struct.Struct(">BxxxL")


class Attachment:
    """A container's input and output. Attach before it starts, so that no output is missed."""

    def __init__(self, engine: Connection, container: str) -> None:
        self._socket = _connect(engine, container)
        self._socket.settimeout(None)
        self._closed = False

    def output(self) -> Iterator[tuple[int, bytes]]:
        """Yield the container's output as it comes, each chunk with its stream's number."""
        while len(header := self._read(_HEADER.size)) == _HEADER.size:
            stream, size = _HEADER.unpack(header)
            yield stream, self._read(size)

    def _read(self, size: int) -> bytes:
        """Return that many bytes, or fewer at the end."""
        data = b""
        try:
            while len(data) < size and (more := self._socket.recv(size - len(data))):
                data += more
        except (OSError, ValueError):
            if not self._closed:  # Another thread may close the socket while we read.
                raise
        return data

    def send(self, data: bytes) -> None:
        """Write to the container's input."""
        self._socket.sendall(data)

    def close(self) -> None:
        """End the connection, which also wakes a thread that waits in `output`."""
        self._closed = True
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()


def _connect(engine: Connection, container: str) -> socket.socket:
    streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
    if engine.socket_path:
        return upgraded(engine.socket_path, f"/containers/{container}/attach?{urlencode(streams)}", engine.timeout)
    connection: Any = engine.api.attach_socket(container, streams)
    if isinstance(connection, socket.SocketIO):
        # Over TLS or ssh docker-py returns a socket. Otherwise it returns a read-only file
        # on one, through which we could neither write nor shut the connection down.
        return socket.socket(fileno=os.dup(connection.fileno()))
    return cast("socket.socket", connection)
