"""Names that one process on this machine holds at a time, for all users, until it lets go or ends."""

from __future__ import annotations

import socket
import time

_TURN_SECONDS = 10


def claim(name: str) -> socket.socket | None:
    """An abstract Unix socket, so that not even kill -9 leaves it behind. None if the name is taken."""
    held = socket.socket(socket.AF_UNIX)
    try:
        held.bind(f"\0imagebuilder-{name}")
    except OSError:
        held.close()
        return None
    return held


def claim_some(kind: str, names: list[str], count: int) -> dict[str, socket.socket]:
    """The first `count` that are free, or none. Claimants take turns, or two could each take half and both give up."""
    deadline = time.monotonic() + _TURN_SECONDS
    while (turn := claim(kind)) is None and time.monotonic() < deadline:
        time.sleep(0.01)
    taken: dict[str, socket.socket] = {}
    for name in names:
        if len(taken) < count and (held := claim(f"{kind}-{name}")):
            taken[name] = held
    while len(taken) < count and taken:
        taken.popitem()[1].close()
    if turn:
        turn.close()
    return taken
