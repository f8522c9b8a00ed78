"""The user as whom containers start."""

from __future__ import annotations

import getpass
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from imagebuilder.tools.docker.engine import Engine


class User(NamedTuple):
    uid: int
    gid: int

    def __str__(self) -> str:
        return f"{self.uid}:{self.gid}"


ROOT = User(0, 0)


def caller() -> User:
    return User(os.getuid(), os.getgid())


def is_rootless(engine: Engine) -> bool:
    return "name=rootless" in (engine.info.get("SecurityOptions") or [])


def remaps_users(engine: Engine) -> bool:
    return "name=userns" in (engine.info.get("SecurityOptions") or [])


def user_in(engine: Engine) -> User:
    """What a container writes must belong to the caller. In a rootless engine, that is its root."""
    return ROOT if is_rootless(engine) else caller()


def user_variables(image_env: Mapping[str, str]) -> dict[str, str]:
    """The caller has no home and no name in the image, and torch asks for both."""
    return {name: value for name, value in {"HOME": "/tmp", "USER": _name()}.items() if name not in image_env}


def _name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "user"
