"""Clean-up that happens however this process ends.

When a job is cancelled, srun kills its step outright, so no `finally` of ours can be relied on.
"""

from __future__ import annotations

import contextlib
import subprocess

from imagebuilder.tools import process

# The outer shell ends at once, so that the inner one is nobody's descendant. A line on its input
# means an orderly end. Without one, a container may still be writing, so it cleans up twice.
# Descriptor 4 stays open until it is done.
_WAIT_THEN_CLEAN = """\
trap '' HUP INT TERM
exec 3<&0 4>&1 </dev/null >/dev/null 2>&1
cd /
clean() {{
{script}
}}
{{ read -r _ <&3 || {{ clean "$@"; sleep 3; }}; clean "$@"; }} &
"""


class Janitor:
    """A shell that runs a script at `close`, or as soon as this process has died."""

    def __init__(self, script: str, arguments: list[str], env: process.Environment | None = None) -> None:
        argv = ["/bin/sh", "-c", _WAIT_THEN_CLEAN.format(script=script), "imagebuilder-janitor", *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._stack = contextlib.ExitStack()
        self._shell = self._stack.enter_context(process.started(argv, env=env, start_new_session=True, **pipes))
        self._shell.wait()

    def close(self) -> None:
        """Run the script now, and wait for its end. A second call does nothing."""
        assert self._shell.stdin
        with self._stack:
            if not self._shell.stdin.closed:
                self._shell.communicate(b"\n")
