"""Listing and removing the containers that pyxis has unpacked on this node."""

from __future__ import annotations

from pathlib import Path

from imagebuilder.common.errors import Unavailable
from imagebuilder.tools import process
from imagebuilder.tools.host.mounters import END_MOUNTERS
from imagebuilder.tools.janitor import Janitor
from imagebuilder.tools.pyxis import enroot_environment

# pyxis puts `pyxis_`, and on some clusters the job's number, before a container's name.
_REMOVE = 'for name in $(enroot list); do case $name in pyxis_*"$1"*) enroot remove --force "$name";; esac; done'


def version() -> str:
    """Return the version of this node's enroot."""
    return _ask("version")


def containers() -> list[str]:
    """Return the names of this user's unpacked containers on this node."""
    return _ask("list").split()


def remove(container: str) -> None:
    """Remove an unpacked container, if that is possible. Another job may be doing the same."""
    process.run(["enroot", "remove", "--force", container], env=enroot_environment())


def janitor_of(part_of_name: str, scratch: Path) -> Janitor:
    """Return a janitor that removes each container of pyxis's whose name has this text.

    It first ends their processes, since the removal takes away the mounts from `scratch` that they are known by.
    """
    return Janitor(f"{END_MOUNTERS}shift\n{_REMOVE}", [str(scratch), part_of_name], enroot_environment())


def _ask(command: str) -> str:
    done = process.run(["enroot", command], env=enroot_environment())
    if done.status:
        raise Unavailable(f"`enroot {command}` failed: {done.stderr}")
    return done.text
