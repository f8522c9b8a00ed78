"""Holding a container's command back until the node has seen the container, which may end with it."""

from __future__ import annotations

from imagebuilder.run.observe.in_container import FOLDER

UNSEEN = "unseen"
"""A file in the observer's folder, which the watcher removes at its first sight of the container."""

# It gives up after some seconds, since a node's /proc may not show the container at all.
_WAIT = f"""\
tries=500
while [ -e {FOLDER}/{UNSEEN} ] && [ $((tries -= 1)) -gt 0 ] && command -p sleep 0.01; do :; done 2>/dev/null
exec "$@"
"""


def after_first_look(argv: list[str]) -> list[str]:
    """Return a command that becomes `argv` once its container has been seen, or at once if it is not observed."""
    return ["/bin/sh", "-c", _WAIT, "sh", *argv]
