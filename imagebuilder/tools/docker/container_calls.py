"""The engine's calls for containers."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode

from imagebuilder.tools.docker.connection import Connection, Declined
from imagebuilder.tools.host import reservations

_BEING_REMOVED = 409


def create(engine: Connection, operation: str, config: dict[str, Any], **query: str) -> str:
    """Create a container, and return its ID. `query` has its name, and perhaps its platform."""
    config = {"Healthcheck": {"Test": ["NONE"]}, **config}
    return str(engine.ask(operation, "POST", f"/containers/create?{urlencode(query)}", config)["Id"])


def start(engine: Connection, operation: str, container: str) -> None:
    """Start a container."""
    engine.ask(operation, "POST", f"/containers/{container}/start")


def first_process(engine: Connection, container: str) -> int:
    """Return the ID of a container's first process on the engine's machine, or 0 if it has none."""
    details = engine.ask_if_there("inspect a container", "GET", f"/containers/{container}/json") or {}
    return int(details.get("State", {}).get("Pid", 0))


def labelled(engine: Connection, *labels: str) -> list[dict[str, Any]]:
    """Return the containers that have all these labels, each given as NAME or NAME=VALUE."""
    query = urlencode({"all": 1, "filters": json.dumps({"label": labels})})
    return list(engine.ask("list containers", "GET", f"/containers/json?{query}"))


def tar_of(engine: Connection, container: str, path: str) -> Iterator[bytes]:
    """Yield a tar of one path in a container."""
    address = f"/containers/{container}/archive?path={quote(path, errors='surrogateescape')}"
    return engine.download(f"read {path} from a container", address)


def remove_ownerless(engine: Connection, owner_label: str) -> list[dict[str, str]]:
    """Remove the containers whose label names a process that is certainly dead, and return the labels of each."""
    removed = []
    for found in labelled(engine, owner_label):
        if reservations.has_ended(found["Labels"][owner_label]):
            remove(engine, found["Id"])
            removed.append(found["Labels"])
    return removed


def remove(engine: Connection, container: str) -> None:
    """Remove a container, and return once it is gone."""
    deadline = time.monotonic() + 60
    while True:
        try:
            engine.ask_if_there("remove a container", "DELETE", f"/containers/{container}?force=1&v=1")
            return
        except Declined as error:
            if error.status != _BEING_REMOVED or time.monotonic() > deadline:
                raise
        time.sleep(0.005)
