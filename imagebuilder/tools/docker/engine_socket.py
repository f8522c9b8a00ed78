"""Requests to an engine's Unix socket, without docker-py.

Importing docker-py would take longer than a repeated verify does.
"""

from __future__ import annotations

import contextlib
import re
import socket
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple


class Answer(NamedTuple):
    """An HTTP response whose body has yet to be read."""

    status: int
    read: Callable[[int], bytes]


def ask_briefly(address: str, method: str, path: str, timeout: float, body: bytes) -> tuple[int, bytes]:
    """Send a request, whose body is JSON or empty, and return the status and the whole answer.

    This avoids http.client, whose import of `ssl` and `email` would slow a repeated verify.
    An answer in HTTP/1.0 has no chunks, and ends when the connection does.
    """
    headers = f"Host: docker\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    with _connected(address, timeout) as connection, connection.makefile("rb") as stream:
        connection.sendall(f"{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n".encode() + body)
        return _read_head(stream), stream.read()


def upgraded(address: str, path: str, timeout: float) -> socket.socket:
    """Send a POST that turns its connection into a plain stream, and return that."""
    headers = "Host: docker\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Length: 0"
    # Unbuffered, so that nothing is read beyond the head.
    with _connected(address, timeout) as connection, connection.makefile("rb", buffering=0) as stream:
        connection.sendall(f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        status = _read_head(stream)
        if status >= 300:
            raise ConnectionError(f"it answered with status {status}")
        return connection.dup()


def _read_head(lines: Iterator[bytes]) -> int:
    """Read an answer as far as its body, and return its status."""
    status = re.match(rb"HTTP/1\.[01] (\d{3})", next(lines, b""))
    if not status or b"\r\n" not in lines:
        raise ConnectionError("it closed the connection without an answer")
    return int(status[1])


@contextlib.contextmanager
def ask_socket(address: str, method: str, path: str, timeout: float, body: Iterable[bytes] | None) -> Iterator[Answer]:
    """Send a request, with a tar as its body if one is given, and yield the answer as a stream."""
    import http.client

    headers = {}
    if body:
        headers["Content-Type"] = "application/x-tar"
    connection = http.client.HTTPConnection("docker")
    with _connected(address, timeout) as unix_socket, contextlib.closing(connection):
        connection.sock = unix_socket
        # An engine that refuses an upload stops reading it, and its answer says why.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            connection.request(method, path, body, headers)
        with connection.getresponse() as response:
            yield Answer(response.status, response.read)


@contextlib.contextmanager
def _connected(address: str, timeout: float) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        connection.connect(address)
        yield connection
