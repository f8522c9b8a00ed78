"""Requests to an engine's Unix socket. Importing docker-py would take longer than a repeated verify does."""

from __future__ import annotations

import contextlib
import re
import socket
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple


class Answer(NamedTuple):
    status: int
    read: Callable[[int], bytes]


def ask_briefly(address: str, method: str, path: str, timeout: float) -> tuple[int, bytes]:
    """The status and the whole of a short answer. HTTP/1.0 has no chunks, which spares importing http.client."""
    with _connected(address, timeout) as connection, connection.makefile("rb") as stream:
        connection.sendall(f"{method} {path} HTTP/1.0\r\nHost: docker\r\nContent-Length: 0\r\n\r\n".encode())
        head, ended, body = stream.read().partition(b"\r\n\r\n")
    status = re.match(rb"HTTP/1\.[01] (\d{3})", head)
    if not (status and ended):
        raise ConnectionError("it closed the connection without an answer")
    return int(status[1]), body


@contextlib.contextmanager
def ask_socket(address: str, method: str, path: str, timeout: float, body: Iterable[bytes] | None) -> Iterator[Answer]:
    import http.client

    with _connected(address, timeout) as own, contextlib.closing(http.client.HTTPConnection("docker")) as connection:
        connection.sock = own
        # An engine that refuses an upload stops reading it, and its answer says why.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            connection.request(method, path, body, {"Content-Type": "application/x-tar"} if body else {})
        with connection.getresponse() as response:
            yield Answer(response.status, response.read)


@contextlib.contextmanager
def _connected(address: str, timeout: float) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        connection.connect(address)
        yield connection
