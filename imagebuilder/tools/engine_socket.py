"""One request to an engine's Unix socket. Importing docker-py would take longer than a repeated verify does."""

from __future__ import annotations

import contextlib
import http.client
import socket
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple


class Answer(NamedTuple):
    status: int
    read: Callable[[int], bytes]


@contextlib.contextmanager
def ask_socket(address: str, method: str, path: str, timeout: float, body: Iterable[bytes] | None) -> Iterator[Answer]:
    with contextlib.closing(http.client.HTTPConnection("docker")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(timeout)
        connection.sock.connect(address)
        # An engine that refuses an upload stops reading it, and its answer says why.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            connection.request(method, path, body, {"Content-Type": "application/x-tar"} if body else {})
        with connection.getresponse() as response:
            yield Answer(response.status, response.read)
