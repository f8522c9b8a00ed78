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


def ask_briefly(address: str, method: str, path: str, timeout: float) -> tuple[int, bytes]:
    """Send a request that has no body, and return the status and the whole answer.

    This avoids http.client, whose import of `ssl` and `email` would slow a repeated verify.
    An answer in HTTP/1.0 has no chunks, and ends when the connection does.
    """
    request = f"{method} {path} HTTP/1.0\r\nHost: docker\r\nContent-Length: 0\r\n\r\n"
    with _connected(address, timeout) as connection, connection.makefile("rb") as stream:
        connection.sendall(request.encode())
        head, end_of_head, body = stream.read().partition(b"\r\n\r\n")
    status = re.match(rb"HTTP/1\.[01] (\d{3})", head)
    if not status or not end_of_head:
        raise ConnectionError("it closed the connection without an answer")
    return int(status[1]), body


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
