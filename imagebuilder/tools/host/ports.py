"""TCP ports of this machine: claiming them for a run, and finding out who answers on one."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from imagebuilder.common.errors import Unavailable
from imagebuilder.tools.host.reservations import claim

_PROBE_SECONDS = 3
_MAX_BODY_BYTES = 4 * 2**20
_LISTENING = "0A"
_SIOCGIFADDR = 0x8915


class PortReservations:
    """A server may take many minutes to open its port, so a free port is not enough: runs also claim it."""

    def __init__(self) -> None:
        self._held: dict[int, socket.socket] = {}

    def take(self, ports: list[int]) -> bool:
        """All of them, or none."""
        taken: dict[int, socket.socket] = {}
        for port in ports:
            held = claim(f"port-{port}") if _is_free(port) else None
            if held is None:
                for earlier in taken.values():
                    earlier.close()
                return False
            taken[port] = held
        self._held.update(taken)
        return True

    def release(self, ports: list[int]) -> None:
        for port in self._held.keys() & ports:
            self._held.pop(port).close()


def _is_free(port: int) -> bool:
    for family in (socket.AF_INET, socket.AF_INET6):
        try:
            with socket.socket(family) as trial:
                trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                trial.bind(("", port))
        except OSError as error:
            if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                return False
    return True


def listeners(port: int) -> dict[int, int]:
    """The sockets that listen on a port: each one's inode and user."""
    found = {}
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(FileNotFoundError):
            for line in Path("/proc/net", table).read_text().splitlines()[1:]:
                fields = line.split()
                if fields[3] == _LISTENING and int(fields[1].rpartition(":")[2], 16) == port:
                    found[int(fields[9])] = int(fields[7])
    return found


def holders(inode: int) -> Iterator[Path]:
    """The /proc folder of each process that has a socket open, among those that we may look at."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            for descriptor in os.listdir(process / "fd"):
                with contextlib.suppress(OSError):
                    if os.readlink(f"{process}/fd/{descriptor}") == f"socket:[{inode}]":
                        yield process
                        break


def accepts(port: int) -> bool:
    try:
        socket.create_connection(("127.0.0.1", port), _PROBE_SECONDS).close()
    except OSError:
        return False
    return True


def get(port: int, path: str) -> tuple[int, str]:
    """The status and body of a GET on loopback, past any proxy setting. The status is 0 if nothing answered."""
    import http.client

    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=_PROBE_SECONDS)) as connection:
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read(_MAX_BODY_BYTES).decode(errors="replace")
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            return 0, str(error)


def address_of_interface(name: str) -> str:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        try:
            return socket.inet_ntoa(fcntl.ioctl(handle, _SIOCGIFADDR, struct.pack("256s", name.encode()))[20:24])
        except OSError as error:
            known = ", ".join(known for _, known in socket.if_nameindex())
            hint = f"correct `interface` in the site file; this node has {known}"
            raise Unavailable(f"the interface {name} has no IPv4 address: {error.strerror}", hint=hint) from error


def address_towards(peer: str) -> str:
    """Our address on the route to another node. Nothing is sent."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        try:
            handle.connect((peer, 9))
        except OSError as error:
            raise Unavailable(f"no route to {peer}: {error}", hint="set `interface` in the site file") from error
        return str(handle.getsockname()[0])
