"""Makes the artefacts that the store lacks, side by side, and each only once."""

from __future__ import annotations

import contextlib
import functools
import shutil
import time
from collections.abc import Callable, Iterable, Mapping

from imagebuilder.build.compile.base_changes import BaseChanges, ChangeFinder
from imagebuilder.build.compile.base_stage import stand_in_for_compile
from imagebuilder.build.compile.buildkit import Compiler
from imagebuilder.build.compile.compile_stage import CompileStageBuild
from imagebuilder.build.compile.component import ComponentBuild
from imagebuilder.build.compile.order import ScheduledBuild, expected_seconds, remember_seconds, run_in_order
from imagebuilder.build.compile.shares import share_the_builder
from imagebuilder.build.compile.system_packages import build_system
from imagebuilder.build.failures.preflight import check_all
from imagebuilder.build.steps import BuildStep, needed_artefacts, remember_step, reusable_artefact
from imagebuilder.common.errors import ImagebuilderError, together
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.compile_stage import stage_name
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.manifest import SYSTEM
from imagebuilder.store.artefacts import Artefact, keep_artefact
from imagebuilder.store.store import Corrupt


def make_missing(compiler: Compiler, upstream: Upstream, locked: LockedTarget, steps: list[BuildStep]) -> None:
    """Fill in each step's artefact. Each is kept as soon as it is made, whatever becomes of the others."""
    if any(step.artefact is None for step in steps):
        _Maker(compiler, upstream, locked, steps).make_all()


class _Maker:
    """Builds the steps that have no artefact."""

    def __init__(self, compiler: Compiler, upstream: Upstream, locked: LockedTarget, steps: list[BuildStep]) -> None:
        self._compiler = compiler
        self._upstream = upstream
        self._store = upstream.store
        self._lock = locked.lock
        self._steps = steps
        self._missing = {step.name: step for step in steps if step.artefact is None}
        self._shares = share_the_builder(compiler, locked, self._missing)
        self._finder = ChangeFinder(self._store, compiler.base, locked)
        self._components: dict[str, ComponentBuild] = {}

    def make_all(self) -> None:
        with contextlib.ExitStack() as folders:
            for name in self._missing:
                if name != SYSTEM:
                    job = folders.enter_context(self._compiler.job())
                    self._components[name] = ComponentBuild(self._compiler, self._upstream, name, job)
            check_all(self._compiler, {name: build.check for name, build in self._components.items()})
            scheduled = self._schedule()
            failures, left = run_in_order(scheduled, self._make, self._shares.at_once, self._warn)
        for name, failure in failures.items():
            if isinstance(failure, Corrupt):
                raise failure  # The pipeline gets the file again, and starts over.
            failure.component = name
            failure.blocks = [other for other in left if name in scheduled[other].needs]
        if failures:
            raise together(list(failures.values()))

    def _schedule(self) -> dict[str, ScheduledBuild]:
        scheduled = {}
        if SYSTEM in self._missing:
            scheduled[SYSTEM] = ScheduledBuild(seconds=0, needs=())
        for name, build in self._components.items():
            seconds = expected_seconds(self._store, name, build.pin, build.job.src)
            scheduled[name] = ScheduledBuild(seconds, self._lock.all_needs(name))
        return scheduled

    def _make(self, name: str) -> None:
        step = self._missing[name]
        if name == SYSTEM:
            step.artefact = build_once(self._compiler, name, step.key, lambda: build_system(self._compiler, step.key))
        else:
            step.artefact = self._make_component(step)
        remember_step(self._store, self._lock, step)

    def _make_component(self, step: BuildStep) -> Artefact:
        name = step.name
        component = self._components[name]
        needed = needed_artefacts(self._lock, self._steps, name)
        changes = self._finder.changes(name, needed)
        jobs = self._shares.jobs[name]
        started = time.monotonic()
        inputs = list(needed.values())
        if component.pin.compile_paths:
            stage = CompileStageBuild(component, step.key_parts)
            inputs.append(make_compile_stage(stage, component, needed, changes, jobs))

        def build() -> Artefact:
            artefact = component.run(step.key, needed, changes, jobs)
            remember_seconds(self._store, name, time.monotonic() - started)
            return artefact

        artefact = build_once(self._compiler, name, step.key, build, inputs, changes.digest)
        # Free its sources and output now, as the other builds may go on for hours.
        shutil.rmtree(component.job.folder, ignore_errors=True)
        return artefact

    def _warn(self, name: str, error: ImagebuilderError) -> None:
        lines = (error.message, error.hint, f"builds that do not need {name} go on")
        self._compiler.workspace.progress.warn("\n".join(filter(None, lines)))


def make_compile_stage(
    stage: CompileStageBuild,
    component: ComponentBuild,
    needed: Mapping[str, Artefact | None],
    changes: BaseChanges,
    jobs: int,
) -> Artefact:
    """Find or build the artefact of a component's stage `compile`, and hand it to the component's build."""
    compiler = stage.compiler
    build = functools.partial(stage.run, stage.key, needed, changes, jobs)
    compiled = build_once(compiler, stage_name(stage.name), stage.key, build, needed.values(), changes.digest)
    if not stage.job.output.exists():
        compiler.workspace.progress.say(f"{stage.name} is not compiled again: nothing in its compile-paths is new")
    stand_in_for_compile(compiler, component.job, component.name, compiled)
    return compiled


def build_once(
    compiler: Compiler,
    name: str,
    key: str,
    build: Callable[[], Artefact],
    inputs: Iterable[Artefact | None] = (),
    base_changes: str | None = None,
) -> Artefact:
    """Return the key's artefact from the store, from the shared store, or else by calling `build`.

    Of several commands that want one key, one builds and the others wait. `inputs` are the builds that it reads.
    """
    store = compiler.workspace.store
    shared = compiler.workspace.shared
    options = compiler.options
    vouchers = options.vouchers
    with store.exclusive(key):
        artefact = reusable_artefact(store, key, base_changes, options)
        if artefact is None and shared and not options.no_cache:
            artefact = shared.take_artefact(name, key, vouchers)
        if artefact is None or artefact.base_changes != base_changes:
            artefact = build()
            if all(vouchers.vouch_for(store, other) for other in inputs if other):
                keep_artefact(store, artefact, "built here")
            else:
                # What was compiled against a self-reported part is no better than that part.
                keep_artefact(store, artefact, "shared")
            options.rebuilt.add(key)
        if shared and not options.sources and vouchers.vouch_for(store, artefact):
            shared.offer_artefact(name, artefact)
        return artefact
