"""Making the artefacts that the store lacks, side by side."""

from __future__ import annotations

import contextlib
import shutil
import time
from collections.abc import Callable, Iterable

from imagebuilder.build import resources
from imagebuilder.build.base_changes import ChangeFinder
from imagebuilder.build.compiler import Compiler
from imagebuilder.build.component import ComponentBuild
from imagebuilder.build.preflight import check_all
from imagebuilder.build.scheduling import Task, expected_seconds, remember_seconds, run_tasks
from imagebuilder.build.steps import Step, needed_artefacts, remember_step, reusable_for
from imagebuilder.build.system_packages import build_system
from imagebuilder.model.errors import ImagebuilderError, together
from imagebuilder.model.manifest import SYSTEM
from imagebuilder.model.target import Component, Target
from imagebuilder.store.artefacts import Artefact, keep_artefact
from imagebuilder.store.store import Corrupt
from imagebuilder.store.upstream import Upstream


def make_missing(compiler: Compiler, upstream: Upstream, target: Target | None, steps: list[Step]) -> None:
    """Fills in each step's artefact. Each is kept as soon as it is made, whatever becomes of the others."""
    todo = {step.name: step for step in steps if step.artefact is None}
    if not todo:
        return
    lock, store, progress = compiler.lock, upstream.store, compiler.workspace.progress
    at_once, jobs = share_the_engine(compiler, target, todo)
    finder = ChangeFinder(store, compiler.base, lock, target)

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
        tasks = {SYSTEM: Task(0, ())} if SYSTEM in todo else {}
        for name, build in builds.items():
            tasks[name] = Task(expected_seconds(store, name, build.pin, build.job.src), lock.all_needs(name))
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
