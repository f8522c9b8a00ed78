"""The user as whom containers start."""

from __future__ import annotations

import getpass
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from imagebuilder.tools.docker.engine import Engine


class User(NamedTuple):
    """A user and a group, by number. As text it is what `docker run --user` takes."""

    uid: int
    gid: int

    def __str__(self) -> str:
        return f"{self.uid}:{self.gid}"


ROOT = User(0, 0)


def caller() -> User:
    """Return the user who runs this process."""
    return User(os.getuid(), os.getgid())


def is_rootless(engine: Engine) -> bool:
    """Return whether the engine runs as an ordinary user."""
    return "name=rootless" in (engine.info.get("SecurityOptions") or []) or bool(engine.info.get("Rootless"))


def is_podman(engine: Engine) -> bool:
    """Return whether it is podman that answers on Docker's socket. It adds this field to Docker's."""
    return "Rootless" in engine.info


def remaps_users(engine: Engine) -> bool:
    """Return whether the engine maps its containers' users to others, as `userns-remap` does."""
    return "name=userns" in (engine.info.get("SecurityOptions") or [])


def user_in(engine: Engine) -> User:
    """Return the user to start containers as, so that what they write belongs to the caller."""
    if is_rootless(engine):
        return ROOT  # A rootless engine's root is the caller.
    return caller()


def user_variables(image_env: Mapping[str, str]) -> dict[str, str]:
    """Return HOME and USER, unless the image sets them.

    The caller has no home and no name in the image, and torch asks for both.
    """
    defaults = {"HOME": "/tmp", "USER": _name()}
    return {name: value for name, value in defaults.items() if name not in image_env}


def _name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "user"
