"""TCP ports of this machine: reserving them for a run, and finding out who answers on one."""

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
_LISTENING = "0A"  # A socket's state in /proc/net/tcp.
_SIOCGIFADDR = 0x8915  # Linux's ioctl for an interface's address.


class PortReservations:
    """The ports that one run has reserved.

    A server may take many minutes to open its port, so it is not enough that the port is free now.
    """

    def __init__(self) -> None:
        self._held: dict[int, socket.socket] = {}

    def take(self, ports: list[int]) -> bool:
        """Reserve all of these ports or none, and return whether that could be done."""
        taken: dict[int, socket.socket] = {}
        for port in ports:
            held = _reserve(port)
            if held is None:
                for earlier in taken.values():
                    earlier.close()
                return False
            taken[port] = held
        self._held.update(taken)
        return True

    def release(self, ports: list[int]) -> None:
        """Give up those of these ports that are reserved."""
        for port in self._held.keys() & ports:
            self._held.pop(port).close()


def _reserve(port: int) -> socket.socket | None:
    if not _is_free(port):
        return None
    return claim(f"port-{port}")


def _is_free(port: int) -> bool:
    for family in (socket.AF_INET, socket.AF_INET6):
        try:
            with socket.socket(family) as trial:
                trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                trial.bind(("", port))
        except OSError as error:
            # These two mean only that the machine lacks that family of addresses.
            if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                return False
    return True


def listeners(port: int) -> dict[int, int]:
    """Return the sockets that listen on a port: each one's user ID, by its inode."""
    found = {}
    for table in ("tcp", "tcp6"):
        try:
            rows = Path("/proc/net", table).read_text().splitlines()[1:]
        except FileNotFoundError:
            continue
        for row in rows:
            _, local_address, _, state, _, _, _, uid, _, inode, *_ = row.split()
            if state == _LISTENING and int(local_address.rpartition(":")[2], 16) == port:
                found[int(inode)] = int(uid)
    return found


def holders(inode: int) -> Iterator[Path]:
    """Yield the /proc folder of each process that has a socket open, among those that we may see."""
    for process in Path("/proc").glob("[0-9]*"):
        if _has_open(process, f"socket:[{inode}]"):
            yield process


def _has_open(process: Path, target: str) -> bool:
    try:
        descriptors = os.listdir(process / "fd")
    except OSError:  # It is another user's, or has ended.
        return False
    for descriptor in descriptors:
        with contextlib.suppress(OSError):
            if os.readlink(f"{process}/fd/{descriptor}") == target:
                return True
    return False


def accepts(port: int) -> bool:
    """Return whether something accepts connections on a port of loopback."""
    try:
        socket.create_connection(("127.0.0.1", port), _PROBE_SECONDS).close()
    except OSError:
        return False
    return True


def get(port: int, path: str) -> tuple[int, str]:
    """Return the status and body of a GET on loopback, whatever proxy is set.

    The status is 0 if nothing answered.
    """
    import http.client

    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=_PROBE_SECONDS)) as connection:
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read(_MAX_BODY_BYTES).decode(errors="replace")
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            return 0, str(error)


def address_of_interface(name: str) -> str:
    """Return the IPv4 address of a network interface."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        try:
            ifreq = fcntl.ioctl(handle, _SIOCGIFADDR, struct.pack("256s", name.encode()))
        except OSError as error:
            known = ", ".join(known for _, known in socket.if_nameindex())
            hint = f"correct `interface` in the site file; this node has {known}"
            raise Unavailable(f"the interface {name} has no IPv4 address: {error.strerror}", hint=hint) from error
    # The address follows 16 bytes of name, and two each of family and port.
    return socket.inet_ntoa(ifreq[20:24])


def address_towards(peer: str) -> str:
    """Return our address on the route to another node. Nothing is sent."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        try:
            handle.connect((peer, 9))
        except OSError as error:
            raise Unavailable(f"no route to {peer}: {error}", hint="set `interface` in the site file") from error
        return str(handle.getsockname()[0])
