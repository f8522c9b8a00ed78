"""All that can be found out before anything compiles, for all components at once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping

from imagebuilder.build.assemble.layers import require_room_for_layers
from imagebuilder.build.assemble.parts import published_part
from imagebuilder.build.compile import resources
from imagebuilder.build.compile.base_changes import development_packages
from imagebuilder.build.compile.buildkit import Compiler
from imagebuilder.build.steps import BuildStep
from imagebuilder.common.errors import ImagebuilderError, Unavailable, together
from imagebuilder.compose.base_patches import patch_base_package
from imagebuilder.fetch.inputs import Input, component_inputs, deb_inputs, fetch_missing, package_input
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.image_config import environment
from imagebuilder.model.lock import Lock
from imagebuilder.model.manifest import DEPENDENCIES, SYSTEM
from imagebuilder.store.records import Record
from imagebuilder.store.store import Corrupt
from imagebuilder.tools.parallel import each

# A layer is in the store once and in the engine once, at about three times the size of its compressed wheels.
_EXPANSION = 3
_LAST_INPUTS = Record("last-inputs", list[str])


def gather_inputs(compiler: Compiler, upstream: Upstream, steps: list[BuildStep]) -> list[str]:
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
    new = blobs - set(_LAST_INPUTS.recall(store, compiler.lock.target) or ())
    size = _EXPANSION * sum(store.blob_path(blob).stat().st_size for blob in new)
    resources.require_room(store.root, engine, base.in_engine(), size)
    return sorted(blobs)


def _refuse_downloading_builds(lock: Lock, missing: set[str]) -> None:
    failures = []
    for name, pin in lock.components.items():
        if name in missing and pin.build and pin.build.network:
            hint = "build once with a network, which keeps it in the store, or list its downloads under `inputs`"
            failures.append(Unavailable(f"{name} cannot be built offline: {pin.build.network}", hint=hint))
    if failures:
        raise together(failures)


def remember_inputs(compiler: Compiler, blobs: list[str]) -> None:
    _LAST_INPUTS.remember(compiler.workspace.store, compiler.lock.target, blobs)


def _needed_inputs(compiler: Compiler, upstream: Upstream, missing: set[str]) -> Iterator[Input]:
    lock = compiler.lock
    for name, pin in lock.components.items():
        if name in missing or not pin.build:
            yield from component_inputs(upstream, name, pin, compiler.base.apt_roots)
    yield from (package_input(upstream, package) for package in lock.packages)
    # A component's build may install them too, where they change the base's headers.
    if SYSTEM in missing or (missing and development_packages(lock)):
        yield from deb_inputs(upstream, lock.debs, compiler.base.apt_roots)


def check_all(compiler: Compiler, checks: Mapping[str, Callable[[], object]]) -> None:
    """`checks` are those of the components to build. What assembly would find afterwards is looked for too."""
    lock, store = compiler.lock, compiler.workspace.store
    named: list[tuple[str | None, Callable[[], object]]] = [*checks.items()]
    named.append((None, functools.partial(environment, lock, compiler.base.config.env)))
    named.append((None, functools.partial(published_part, store, DEPENDENCIES, lock.packages)))
    for name, pin in lock.components.items():
        if pin.wheel:
            named.append((name, functools.partial(published_part, store, name, [pin.wheel], pin.patches)))
        elif not all(map(store.has, pin.patched_files.values())):
            named.append((name, functools.partial(patch_base_package, store, compiler.base, name, pin)))

    def failures_of(check: tuple[str | None, Callable[[], object]]) -> list[ImagebuilderError]:
        try:
            check[1]()
        except Corrupt:
            raise
        except ImagebuilderError as error:
            for failure in error.failures:
                failure.component = check[0]
            return error.failures
        return []

    with compiler.workspace.progress.task("checking the sources"):
        failures = [failure for found in each(failures_of, named, workers=4) for failure in found]
    if failures:
        raise together(failures)
