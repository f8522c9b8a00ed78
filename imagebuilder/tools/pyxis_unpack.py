"""Having pyxis unpack a squashfs, and finding what the cluster's hooks do to the copy."""

from __future__ import annotations

import os
from typing import NamedTuple

from imagebuilder.common.errors import Unavailable
from imagebuilder.tools import process
from imagebuilder.tools.pyxis import ISOLATED, NO_GPUS, enroot_environment

# enroot touches its lock file after it has unpacked the image, and before it runs the hooks. A
# changed folder is printed as FOLDER/., and each name in it as FOLDER/./NAME. The hooks run
# ldconfig, whose links lead to a library beside them and are left out. Where times are whole
# seconds, as on Lustre, a quick hook leaves no trace, so nothing is known.
_LIST_CHANGES = """\
PATH=/usr/bin:/bin; lock=/.enroot.lock; [ -e $lock ] || lock=/.lock
case $(find $lock -printf %T@ 2>/dev/null) in *.*[1-9]*) printf '\\0';; *) exit 0;; esac
find / -xdev -cnewer $lock '(' -type l -name 'lib*.so*' -lname 'lib*.so*' ! -lname '*/*' \
    -o ! -type d -print0 -o -exec find {}/. -maxdepth 1 -print0 ';' ')' 2>/dev/null
exit 0
"""


class HookTraces(NamedTuple):
    """What has changed in an unpacked image since a step's hooks began."""

    is_known: bool
    """False if the image has no `find` that can tell, or the file system's times are too coarse."""
    written: list[str]
    folders: dict[str, list[str]]
    """The names that each changed folder now has."""


def unpack(srun: list[str], squashfs: str, container: str) -> HookTraces:
    """Unpack a squashfs as a container that stays. Return what the cluster's hooks did to it."""
    return _traces(srun, squashfs, f"{container}:create", NO_GPUS)


def try_hooks(srun: list[str], squashfs: str, container: str, for_hooks: dict[str, str]) -> HookTraces:
    """Return what the hooks do to an unpacked container when they get these variables.

    No other step of the container may be starting.
    """
    return _traces(srun, squashfs, f"{container}:no_exec", for_hooks)


def _traces(srun: list[str], squashfs: str, name: str, for_hooks: dict[str, str]) -> HookTraces:
    options = [f"--container-image={squashfs}", f"--container-name={name}", "--container-workdir=/", *ISOLATED]
    done = process.run([*srun, *options, "/bin/sh", "-c", _LIST_CHANGES], env=enroot_environment() | for_hooks)
    if done.status:
        said = done.stderr.splitlines()[-15:]
        raise Unavailable(
            "\n  ".join([f"pyxis could not start a container from {squashfs}:", *said]),
            hint="Slurm needs the plugin pyxis, 0.15 or newer, and an enroot that works for you; "
            "`runtime: apptainer` needs neither",
        )
    traces = HookTraces(b"\0" in done.stdout, [], {})
    # A site's task prologue may print lines before the empty name.
    for path in os.fsdecode(done.stdout).split("\0")[1:-1]:
        folder, separator, name = f"{path}/".partition("/./")
        if separator:
            traces.folders.setdefault(folder or "/", []).append(name.rstrip("/"))
        else:
            traces.written.append(path)
    return traces
