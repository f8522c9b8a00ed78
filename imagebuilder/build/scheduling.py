"""The order of builds: the short ones first, and each after those that it needs."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from imagebuilder.model.errors import ImagebuilderError
from imagebuilder.model.lock import BuildPin
from imagebuilder.store.store import Store
from imagebuilder.tools.parallel import stopping_on_interruption

# Rough seconds of one core for a file. Only the order that they give matters.
_SECONDS = {".c": 1, ".pyx": 5, ".rs": 1, ".cc": 6, ".cpp": 6, ".cxx": 6, ".f90": 1, ".cu": 60, ".hip": 60}
_SECONDS_A_CRATE = 4
_SECONDS_A_DEB = 0.5
_DURATIONS = "build-seconds"


class Task(NamedTuple):
    seconds: float
    needs: Collection[str]


def expected_seconds(store: Store, name: str, build: BuildPin, source: Path) -> float:
    """As long as its last build took. For a first build, by what there is to compile."""
    last = store.recall(_DURATIONS, name, float)
    if last is not None:
        return last
    names = (file for _, _, files in os.walk(source) for file in files)
    # Any other file counts a little, which orders sources that have nothing to compile.
    compiling = sum(_SECONDS.get(os.path.splitext(file)[1], 0.001) for file in names)
    return compiling + _SECONDS_A_CRATE * len(build.crates) + _SECONDS_A_DEB * len(build.debs)


def remember_seconds(store: Store, name: str, seconds: float) -> None:
    store.remember(_DURATIONS, name, seconds)


def run_tasks(
    tasks: Mapping[str, Task],
    work: Callable[[str], None],
    at_once: int,
    on_failure: Callable[[str, ImagebuilderError], None],
) -> tuple[dict[str, ImagebuilderError], list[str]]:
    """Returns the failures, and the tasks that were left because they need one of those.

    `on_failure` hears of a failure at once if other work goes on, which may take hours.
    """
    waiting = sorted(tasks, key=lambda name: tasks[name].seconds)
    unfinished = set(tasks)
    running: list[threading.Thread] = []
    ended: queue.SimpleQueue[tuple[threading.Thread, BaseException | None]] = queue.SimpleQueue()
    failures: dict[str, ImagebuilderError] = {}
    surprise: BaseException | None = None

    def run(name: str) -> None:
        try:
            work(name)
        except BaseException as error:
            ended.put((threading.current_thread(), error))
        else:
            ended.put((threading.current_thread(), None))

    def ready() -> list[str]:
        return [] if surprise else [name for name in waiting if unfinished.isdisjoint(tasks[name].needs)]

    with stopping_on_interruption(running):
        while running or ready():
            for name in ready()[: at_once - len(running)]:
                waiting.remove(name)
                running.append(threading.Thread(target=run, args=(name,), name=name, daemon=True))
                running[-1].start()
            thread, error = ended.get()
            running.remove(thread)
            if error is None:
                unfinished.remove(thread.name)
            elif isinstance(error, ImagebuilderError):
                failures[thread.name] = error
                if running or ready():
                    on_failure(thread.name, error)
            else:
                surprise = surprise or error
    if surprise:
        raise surprise
    return {name: failures[name] for name in tasks if name in failures}, waiting
