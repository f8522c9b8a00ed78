"""The logins in enroot's credentials file, which a cluster's users have in place of Docker's."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from imagebuilder.common.errors import Unavailable
from imagebuilder.common.files import read_text
from imagebuilder.model.reference import DOCKER_HUB, DOCKER_HUB_API
from imagebuilder.tools import process
from imagebuilder.tools.docker.config import Login, find_login
from imagebuilder.tools.registry.client import Logins

# netrc's form. A password that starts with `$` is for the shell, and runs to the end of its line.
_ENTRY = re.compile(r"\bmachine\s+(\S+)\s+login\s+(\S+)\s+password\s+(\$.*|\S+)")
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_SHELL_SECONDS = 60
# enroot's users list a registry's token service. Any registry could name one, so only these count.
_OTHER_HOSTS = {DOCKER_HUB: ["auth.docker.io", DOCKER_HUB_API], "nvcr.io": ["authn.nvidia.com"]}


class _Machine(NamedTuple):
    host: str
    user: str
    password: str


def credentials_file() -> Path:
    """Return where enroot looks for this user's logins."""
    config_home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return Path(os.environ.get("ENROOT_CONFIG_PATH") or Path(config_home, "enroot"), ".credentials")


def with_enroots_logins(user: str | None) -> Logins:
    """Return a way to find a login in enroot's file, and else among Docker's. `user` admits only that name."""

    def find(registry: str) -> Login | None:
        hosts = [registry, re.sub(r":\d+\Z", "", registry), *_OTHER_HOSTS.get(registry, ())]
        login = _enroot_login(hosts, user) or find_login(registry)
        if user and (login is None or login.username != user):
            raise Unavailable(
                f"there is no password for that user of {registry}",
                hint=f"add `machine {hosts[1]} login USER password PASSWORD` to {credentials_file()}",
            )
        return login

    return find


def _enroot_login(hosts: Sequence[str], user: str | None) -> Login | None:
    """Return the first login for the first of these hosts that has one."""
    machines = list(_machines())
    for host in hosts:
        for machine in machines:
            if machine.host == host and user in (None, machine.user):
                return Login(machine.user, _evaluated(machine))
    return None


def _machines() -> Iterator[_Machine]:
    path = credentials_file()
    if os.path.isfile(path):
        for found in _ENTRY.finditer(_COMMENT.sub("", read_text(path))):
            yield _Machine(*found.groups())


def _evaluated(machine: _Machine) -> str:
    """enroot lets a password be `$NAME` or `$(COMMAND)`, which is how short-lived tokens are given."""
    if not machine.password.startswith("$"):
        return machine.password
    # On stdin, so that no other user sees it among the processes.
    done = process.run(["sh"], stdin=f"set -f; printf %s {machine.password}\n".encode(), timeout=_SHELL_SECONDS)
    if done.status or not done.text:
        raise Unavailable(
            f"the password for {machine.host} in {credentials_file()} comes out empty",
            hint="set its variable, or check its command",
        )
    return done.text
