"""Making the artefacts that the store lacks, side by side."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from imagebuilder.build import resources
from imagebuilder.build.compiler import Compiler
from imagebuilder.build.component import build_component
from imagebuilder.build.stacking import require_room_for_layers
from imagebuilder.build.steps import Step, remember_step, reusable_artefact
from imagebuilder.build.system_packages import build_system
from imagebuilder.model.errors import Unavailable
from imagebuilder.model.lock import Lock
from imagebuilder.model.manifest import SYSTEM
from imagebuilder.model.target import Component, Target
from imagebuilder.store.artefacts import Artefact, keep_artefact
from imagebuilder.store.inputs import Input, component_inputs, deb_inputs, fetch_missing, package_input
from imagebuilder.store.upstream import Upstream
from imagebuilder.tools.parallel import each

# A layer is in the store once and in the engine once, at about three times the size of its compressed wheels.
_EXPANSION = 3
_LAST_INPUTS = "last-inputs"


def preflight(compiler: Compiler, upstream: Upstream, steps: list[Step]) -> list[str]:
    """Builds take hours, so the base, every source, the builder and the disk come first. Returns the inputs' blobs."""
    base, store, engine = compiler.base, upstream.store, compiler.workspace.engine
    missing = {step.name for step in steps if step.artefact is None}
    require_room_for_layers(compiler.lock)
    if compiler.workspace.offline:
        _refuse_downloading_builds(compiler.lock, missing)
    base.image()
    inputs = list(_needed_inputs(compiler, upstream, missing))
    fetch_missing(upstream, inputs)
    base.in_engine()
    if missing:
        compiler.ready()
    # What the target's last image was made of has its layers already.
    blobs = set(filter(None, (item.blob(upstream) for item in inputs)))
    new = blobs - set(store.recall(_LAST_INPUTS, compiler.lock.target, list[str]) or ())
    size = _EXPANSION * sum(store.blob_path(blob).stat().st_size for blob in new)
    resources.require_disk([(store.root, size), (Path(engine.root_folder), size)])
    return sorted(blobs)


def _refuse_downloading_builds(lock: Lock, missing: set[str]) -> None:
    for name, pin in lock.components.items():
        if name in missing and pin.build and pin.build.network:
            hint = "build once with a network, which keeps it in the store, or list its downloads under `inputs`"
            raise Unavailable(f"{name} cannot be built offline: {pin.build.network}", hint=hint)


def remember_inputs(compiler: Compiler, blobs: list[str]) -> None:
    compiler.workspace.store.remember(_LAST_INPUTS, compiler.lock.target, blobs)


def _needed_inputs(compiler: Compiler, upstream: Upstream, missing: set[str]) -> Iterator[Input]:
    lock = compiler.lock
    for name, pin in lock.components.items():
        if name in missing or not pin.build:
            yield from component_inputs(upstream, name, pin, compiler.base.apt_roots)
    yield from (package_input(upstream, package) for package in lock.packages)
    yield from deb_inputs(upstream, lock.debs if SYSTEM in missing else [], compiler.base.apt_roots)


def make_missing(compiler: Compiler, upstream: Upstream, target: Target | None, steps: list[Step]) -> None:
    """Fills in each step's artefact. Each is kept as soon as it is made, whatever becomes of the others."""
    todo = [step for step in steps if step.artefact is None]
    if not todo:
        return
    engine, lock = compiler.workspace.engine, compiler.lock
    components = target.components if target else {}
    memory = {step.name: components.get(step.name, Component()).memory_per_job for step in todo}
    at_once = resources.builds_at_once(engine.cpus, engine.memory_bytes, list(memory.values()))
    for name in (name for name, gib in memory.items() if gib * resources.GIB > engine.memory_bytes):
        have = engine.memory_bytes / resources.GIB
        compiler.workspace.progress.warn(f"one job of {name} may need {memory[name]:g} GiB; the engine has {have:.1f}")
    by_name = {step.name: step for step in steps}
    ended = {step.name: threading.Event() for step in todo}

    def build(step: Step) -> Artefact:
        if step.name == SYSTEM:
            return build_system(compiler, step.key)
        needed = {other: by_name[other].artefact if other in by_name else None for other in lock.all_needs(step.name)}
        jobs = compiler.options.jobs or resources.job_count(
            engine.cpus, engine.memory_bytes, memory[step.name], at_once
        )
        return build_component(compiler, upstream, step.name, step.key, needed, jobs)

    def make(step: Step) -> None:
        try:
            # Steps start in build order, so whatever this one waits for is under way.
            needs = lock.all_needs(step.name) if step.name != SYSTEM else []
            awaited = [other for other in needs if other in ended]
            if all(ended[other].wait() and by_name[other].artefact for other in awaited):
                inputs = [by_name[other].artefact for other in needs if other in by_name]
                step.artefact = once(compiler, step.name, step.key, lambda: build(step), inputs)
                remember_step(upstream.store, lock, step)
        finally:
            ended[step.name].set()

    each(make, todo, at_once)


def once(
    compiler: Compiler, name: str, key: str, build: Callable[[], Artefact], inputs: Iterable[Artefact | None] = ()
) -> Artefact:
    """Of several commands that want one key, one builds and the others wait. `inputs` are the builds that it reads."""
    store, shared, vouchers = compiler.workspace.store, compiler.workspace.shared, compiler.options.vouchers
    with store.exclusive(key):
        artefact = reusable_artefact(store, key, compiler.options)
        if artefact is None and shared and not compiler.options.no_cache:
            artefact = shared.take_artefact(name, key, vouchers)
        if artefact is None:
            artefact = build()
            # What was compiled against a self-reported part is no better than that part.
            sound = all(vouchers.vouch_for(store, other) for other in inputs if other)
            keep_artefact(store, artefact, "built here" if sound else "shared")
            compiler.options.rebuilt.add(key)
        if shared and not compiler.options.sources and vouchers.vouch_for(store, artefact):
            shared.offer_artefact(name, artefact)
        return artefact
