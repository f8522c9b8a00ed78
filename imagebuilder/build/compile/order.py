"""Runs builds in threads: the short ones first, and each after those that it needs."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from imagebuilder.common.errors import ImagebuilderError
from imagebuilder.model.lock import BuildPin
from imagebuilder.store.records import Record
from imagebuilder.store.store import Store
from imagebuilder.tools.parallel import stopping_on_interruption

# Rough seconds of one core for a file. Only the order that they give matters.
_SECONDS = {".c": 1, ".pyx": 5, ".rs": 1, ".cc": 6, ".cpp": 6, ".cxx": 6, ".f90": 1, ".cu": 60, ".hip": 60}
# Any other file counts a little, which orders sources that have nothing to compile.
_SECONDS_ANOTHER_FILE = 0.001
_SECONDS_A_CRATE = 4
_SECONDS_A_DEB = 0.5
_DURATIONS = Record("build-seconds", float)


class ScheduledBuild(NamedTuple):
    """How long a build is expected to take, and which others must end first."""

    seconds: float
    needs: Collection[str]


def expected_seconds(store: Store, name: str, build: BuildPin, source: Path) -> float:
    """Return how long the component's last build took or, for a first one, a guess from what there is to compile."""
    last = _DURATIONS.recall(store, name)
    if last is not None:
        return last
    suffixes = (os.path.splitext(file)[1] for _, _, files in os.walk(source) for file in files)
    compiling = sum(_SECONDS.get(suffix, _SECONDS_ANOTHER_FILE) for suffix in suffixes)
    return compiling + _SECONDS_A_CRATE * len(build.crates) + _SECONDS_A_DEB * len(build.debs)


def remember_seconds(store: Store, name: str, seconds: float) -> None:
    """Keep how long a build took, for the order of the next ones."""
    _DURATIONS.remember(store, name, seconds)


def run_in_order(
    builds: Mapping[str, ScheduledBuild],
    work: Callable[[str], None],
    at_once: int,
    on_failure: Callable[[str, ImagebuilderError], None],
) -> tuple[dict[str, ImagebuilderError], list[str]]:
    """Call `work` for each build. Return the failures, and the builds that were left because they need one of those.

    `on_failure` hears of a failure at once if other work goes on, which may take hours.
    After an unexpected exception nothing more is started, and it is raised when the running builds have ended.
    """
    waiting = sorted(builds, key=lambda name: builds[name].seconds)
    unfinished = set(builds)
    running: list[threading.Thread] = []
    ended: queue.SimpleQueue[tuple[threading.Thread, BaseException | None]] = queue.SimpleQueue()
    failures: dict[str, ImagebuilderError] = {}
    unexpected: BaseException | None = None

    def run(name: str) -> None:
        try:
            work(name)
        except BaseException as error:
            ended.put((threading.current_thread(), error))
        else:
            ended.put((threading.current_thread(), None))

    def ready() -> list[str]:
        if unexpected:
            return []
        return [name for name in waiting if unfinished.isdisjoint(builds[name].needs)]

    with stopping_on_interruption(running):
        while running or ready():
            for name in ready()[: at_once - len(running)]:
                waiting.remove(name)
                thread = threading.Thread(target=run, args=(name,), name=name, daemon=True)
                running.append(thread)
                thread.start()
            thread, error = ended.get()
            running.remove(thread)
            if error is None:
                unfinished.remove(thread.name)
            elif isinstance(error, ImagebuilderError):
                failures[thread.name] = error
                if running or ready():
                    on_failure(thread.name, error)
            elif unexpected is None:
                unexpected = error
    if unexpected:
        raise unexpected
    return {name: failures[name] for name in builds if name in failures}, waiting
