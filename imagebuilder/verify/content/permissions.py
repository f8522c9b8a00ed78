"""Checks that the user whom `run` starts can open what the image needs.

That user is the caller, so this is decided afresh each time, from the barriers that were found once.
"""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from imagebuilder.model.verdict import Finding, Severity
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.docker.container_user import ROOT, User, caller, user_in

NAME = "permissions"
READ = 4
EXECUTE = 1


class Barrier(msgspec.Struct):
    """A file or folder that is closed to all but its owner or group."""

    path: str
    needed: str
    """What lies behind it, or the path itself."""
    part: str | None
    mode: int
    uid: int
    gid: int
    access: int
    """What other users lack, as the bits READ and EXECUTE."""
    alike: int = 0
    """How many more of the part's paths are closed in the same way."""

    def stops(self, user: User) -> bool:
        """Return whether this user is kept out."""
        if user.uid == 0:
            return False
        if user.uid == self.uid:
            return bool(self.access & ~(self.mode >> 6))
        return user.gid != self.gid or bool(self.access & ~(self.mode >> 3))


def check_for_caller(workspace: Workspace, barriers: list[Barrier]) -> Iterator[Finding]:
    """Yield a finding for each barrier.

    What stops only other users is a warning: their own verify, in front of each run, will fail.
    """
    user = _running_user(workspace, barriers)
    for barrier in barriers:
        severity: Severity = "warning"
        who = "other users under Docker"
        if barrier.stops(user):
            severity = "error"
            who = f"user {user}, as whom `run` starts containers,"
        what = "it" if barrier.needed == barrier.path else barrier.needed
        message = f"has mode {barrier.mode:o} and owner {barrier.uid}:{barrier.gid}, so {who} cannot use {what}"
        if barrier.alike:
            message += f"; {barrier.alike} more paths are closed in the same way"
        yield Finding(
            check=NAME,
            severity=severity,
            component=barrier.part,
            path=barrier.path,
            message=message,
            hint="open it with `chmod o+rX` where it is made: in the base, or in the component's Dockerfile",
        )


def stop_the_caller(barriers: list[Barrier]) -> bool:
    """Return whether any of the barriers keeps out the user who runs this command."""
    return any(barrier.stops(caller()) for barrier in barriers)


def _running_user(workspace: Workspace, barriers: list[Barrier]) -> User:
    """The engine is asked only where its answer matters."""
    if workspace.for_enroot:
        return ROOT
    if stop_the_caller(barriers) and workspace.engine.reachable():
        return user_in(workspace.engine)
    return caller()
