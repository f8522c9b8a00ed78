"""Refusing an environment under which code from a mount is certain to run in place of the image's.

A mount that is only on a search path may never be used. `run/observe` sees whether it was.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from imagebuilder.common.errors import Refused
from imagebuilder.common.files import within
from imagebuilder.image.index.view import View
from imagebuilder.model.plan import RESULTS_FOLDER, Process, shown
from imagebuilder.run.job import JobImage


def check_search_paths(process: Process, image: JobImage, view: View) -> None:
    """Refuse a process that would preload a library, or take Python's own files, from a mount."""
    own_env = {name: shown(variable.value) for name, variable in process.env.items()}
    mounts = [view.resolve(mount.destination) for mount in process.mounts]
    for variable, entry in _forced_paths(image.env | own_env):
        real = view.resolve(posixpath.join(process.workdir or RESULTS_FOLDER, entry))
        for mount in mounts:
            if within(real, mount) or within(mount, posixpath.join(real, "lib")):
                raise Refused(
                    f"{process.name}: {variable} names {entry}, "
                    f"so unverified code would load from the mount at {mount}",
                    hint="put it into the target, or under the site's `host-libraries`, whose hashes are recorded",
                )


def _forced_paths(env: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each variable that forces code on a program, once with each of its paths."""
    for variable in ("LD_PRELOAD", "LD_AUDIT", "PYTHONHOME"):
        for entry in re.split("[: ]", env.get(variable, "")):
            # The bare name of a library is no path.
            if "/" in entry:
                yield variable, entry
