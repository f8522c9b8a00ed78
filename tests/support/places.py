"""The ways in which a site can run one recipe: each runtime, as the user and under the scheduler that suit it."""

import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.programs import tool_path


@dataclass(frozen=True)
class Place:
    runtime: str
    slurm: bool = False
    as_root: bool = False


PLACES = {
    "docker": Place("docker", as_root=True),
    "enroot": Place("enroot", slurm=True),
    "apptainer": Place("apptainer"),
    "apptainer-slurm": Place("apptainer", slurm=True),
    # Root can use /dev/fuse, and so has the squashfs mounted in place.
    "apptainer-root": Place("apptainer", as_root=True),
}


def only(*places):
    """Mark a test to run in these places alone."""
    return pytest.mark.parametrize("placed", places, indirect=True)


def path_with_apptainer(path=None):
    """It comes last, because its folder has squashfs tools of its own."""
    return f"{path or os.environ['PATH']}:{tool_path('apptainer', 'apptainer').parent}"


def processes_with(word):
    """Return the IDs of the live processes that have the word among their arguments."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if word.encode() in (process / "cmdline").read_bytes():
                found.append(int(process.name))
        except OSError:
            continue
    return found
