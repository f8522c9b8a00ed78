"""Making the artefacts that the store lacks, side by side.

The order of builds: the short ones first, and each after those that it needs.
"""

from __future__ import annotations

import contextlib
import os
import queue
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from imagebuilder.build.compile import resources
from imagebuilder.build.compile.base_changes import ChangeFinder
from imagebuilder.build.compile.buildkit import Compiler
from imagebuilder.build.compile.component import ComponentBuild
from imagebuilder.build.compile.system_packages import build_system
from imagebuilder.build.failures.preflight import check_all
from imagebuilder.build.steps import BuildStep, needed_artefacts, remember_step, reusable_for
from imagebuilder.common.errors import ImagebuilderError, together
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.lock import BuildPin
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.manifest import SYSTEM
from imagebuilder.model.target import Component, Target
from imagebuilder.store.artefacts import Artefact, keep_artefact
from imagebuilder.store.records import Record
from imagebuilder.store.store import Corrupt, Store
from imagebuilder.tools.parallel import stopping_on_interruption


def make_missing(compiler: Compiler, upstream: Upstream, target: Target | None, steps: list[BuildStep]) -> None:
    """Fills in each step's artefact. Each is kept as soon as it is made, whatever becomes of the others."""
    todo = {step.name: step for step in steps if step.artefact is None}
    if not todo:
        return
    lock, store, progress = compiler.lock, upstream.store, compiler.workspace.progress
    at_once, jobs = share_the_engine(compiler, target, todo)
    finder = ChangeFinder(store, compiler.base, LockedTarget(lock, target))

    def make(name: str) -> None:
        step = todo[name]
        if name == SYSTEM:
            step.artefact = once(compiler, name, step.key, lambda: build_system(compiler, step.key))
        else:
            needed = needed_artefacts(lock, steps, name)
            changes = finder.changes(name, needed)

            def build() -> Artefact:
                started = time.monotonic()
                artefact = builds[name].run(step.key, needed, changes, jobs[name])
                remember_seconds(store, name, time.monotonic() - started)
                return artefact

            step.artefact = once(compiler, name, step.key, build, needed.values(), changes.digest)
            shutil.rmtree(builds[name].job.folder, ignore_errors=True)
        remember_step(store, lock, step)

    def tell(name: str, error: ImagebuilderError) -> None:
        progress.warn("\n".join(filter(None, (error.message, error.hint, f"builds that do not need {name} go on"))))

    with contextlib.ExitStack() as folders:
        builds = {
            name: ComponentBuild(compiler, upstream, name, folders.enter_context(compiler.job()))
            for name in todo
            if name != SYSTEM
        }
        check_all(compiler, {name: build.check for name, build in builds.items()})
        tasks = {SYSTEM: ScheduledBuild(0, ())} if SYSTEM in todo else {}
        for name, build in builds.items():
            tasks[name] = ScheduledBuild(expected_seconds(store, name, build.pin, build.job.src), lock.all_needs(name))
        failures, left = run_tasks(tasks, make, at_once, tell)
    for name, failure in failures.items():
        if isinstance(failure, Corrupt):
            raise failure
        failure.component = name
        failure.blocks = [other for other in left if name in tasks[other].needs]
    if failures:
        raise together(list(failures.values()))


def share_the_engine(compiler: Compiler, target: Target | None, names: Iterable[str]) -> tuple[int, dict[str, int]]:
    """How many of these builds run at once, and the JOBS of each."""
    engine, components = compiler.workspace.engine, target.components if target else {}
    memory = {name: components.get(name, Component()).memory_per_job for name in names}
    at_once = resources.builds_at_once(engine.cpus, engine.memory_bytes, list(memory.values()))
    jobs = {}
    for name, gib in memory.items():
        if gib * resources.GIB > engine.memory_bytes:
            have = engine.memory_bytes / resources.GIB
            compiler.workspace.progress.warn(f"one job of {name} may need {gib:g} GiB; the engine has {have:.1f}")
        jobs[name] = compiler.options.jobs or resources.job_count(engine.cpus, engine.memory_bytes, gib, at_once)
    return at_once, jobs


def once(
    compiler: Compiler,
    name: str,
    key: str,
    build: Callable[[], Artefact],
    inputs: Iterable[Artefact | None] = (),
    base_changes: str | None = None,
) -> Artefact:
    """Of several commands that want one key, one builds and the others wait. `inputs` are the builds that it reads."""
    store, shared, vouchers = compiler.workspace.store, compiler.workspace.shared, compiler.options.vouchers
    with store.exclusive(key):
        artefact = reusable_for(store, key, base_changes, compiler.options)
        if artefact is None and shared and not compiler.options.no_cache:
            artefact = shared.take_artefact(name, key, vouchers)
        if artefact is None or artefact.base_changes != base_changes:
            artefact = build()
            # What was compiled against a self-reported part is no better than that part.
            sound = all(vouchers.vouch_for(store, other) for other in inputs if other)
            keep_artefact(store, artefact, "built here" if sound else "shared")
            compiler.options.rebuilt.add(key)
        if shared and not compiler.options.sources and vouchers.vouch_for(store, artefact):
            shared.offer_artefact(name, artefact)
        return artefact


# Rough seconds of one core for a file. Only the order that they give matters.
_SECONDS = {".c": 1, ".pyx": 5, ".rs": 1, ".cc": 6, ".cpp": 6, ".cxx": 6, ".f90": 1, ".cu": 60, ".hip": 60}
_SECONDS_A_CRATE = 4
_SECONDS_A_DEB = 0.5
_DURATIONS = Record("build-seconds", float)


class ScheduledBuild(NamedTuple):
    seconds: float
    needs: Collection[str]


def expected_seconds(store: Store, name: str, build: BuildPin, source: Path) -> float:
    """As long as its last build took. For a first build, by what there is to compile."""
    last = _DURATIONS.recall(store, name)
    if last is not None:
        return last
    names = (file for _, _, files in os.walk(source) for file in files)
    # Any other file counts a little, which orders sources that have nothing to compile.
    compiling = sum(_SECONDS.get(os.path.splitext(file)[1], 0.001) for file in names)
    return compiling + _SECONDS_A_CRATE * len(build.crates) + _SECONDS_A_DEB * len(build.debs)


def remember_seconds(store: Store, name: str, seconds: float) -> None:
    _DURATIONS.remember(store, name, seconds)


def run_tasks(
    tasks: Mapping[str, ScheduledBuild],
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
