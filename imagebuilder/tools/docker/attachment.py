"""A connection to a container's standard streams."""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import docker

# The engine's numbers for the two output streams.
STDOUT = 1
STDERR = 2


class Attachment:
    """A container's input and output. Attach before it starts, so that no output is missed."""

    def __init__(self, api: docker.APIClient, container: str) -> None:
        streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        connection: Any = api.attach_socket(container, streams)
        if isinstance(connection, socket.SocketIO):
            # Over TLS or ssh docker-py returns a socket. Otherwise it returns a read-only file
            # on one, through which we could neither write nor shut the connection down.
            connection = socket.socket(fileno=os.dup(connection.fileno()))
        self._socket: socket.socket = connection
        self._socket.settimeout(None)
        self._closed = False

    def output(self) -> Iterator[tuple[int, bytes]]:
        """Yield the container's output as it comes, each chunk with its stream's number."""
        from docker.utils.socket import frames_iter

        try:
            yield from frames_iter(self._socket, False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError):
            if not self._closed:  # Another thread may close the socket while we read.
                raise

    def send(self, data: bytes) -> None:
        """Write to the container's input."""
        self._socket.sendall(data)

    def close(self) -> None:
        """End the connection, which also wakes a thread that waits in `output`."""
        self._closed = True
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
