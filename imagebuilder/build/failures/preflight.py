"""Finds out all that can be known before anything compiles, for all components at once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from imagebuilder.build.assemble.layers import require_few_base_layers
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
# The blobs of the inputs of each target's last image.
_LAST_INPUTS = Record("last-inputs", list[str])


def gather_inputs(compiler: Compiler, upstream: Upstream, steps: list[BuildStep]) -> list[str]:
    """Get the base and every input, check the builder and the disk, and return the inputs' blobs.

    Builds take hours, so none of these should first fail after one of them.
    """
    base = compiler.base
    missing = {step.name for step in steps if step.artefact is None}
    require_few_base_layers(compiler.lock)
    if compiler.workspace.offline:
        _refuse_downloading_builds(compiler.lock, missing)
    if compiler.options.load:
        base.image()
    if missing:
        compiler.ready(missing)
    inputs = list(_needed_inputs(compiler, upstream, missing))
    fetch_missing(upstream, inputs)
    blobs = set(filter(None, (item.blob(upstream) for item in inputs)))
    _require_disk(compiler, blobs)
    return sorted(blobs)


def remember_inputs(compiler: Compiler, blobs: list[str]) -> None:
    """Keep what an image was made of, so that the target's next build asks for disk only for what is new."""
    _LAST_INPUTS.remember(compiler.workspace.store, compiler.lock.target, blobs)


def _require_disk(compiler: Compiler, blobs: set[str]) -> None:
    store = compiler.workspace.store
    # What the target's last image was made of has its layers already.
    new = blobs.difference(_LAST_INPUTS.recall(store, compiler.lock.target) or ())
    compressed = sum(store.blob_path(blob).stat().st_size for blob in new)
    size = _EXPANSION * compressed
    if compiler.options.for_registry:
        size += compressed
    if compiler.options.load:
        resources.require_disk_for_layers(store.root, compiler.workspace.engine, compiler.base.in_engine(), size)
    else:
        resources.require_disk([(store.root, size)])


def _refuse_downloading_builds(lock: Lock, missing: set[str]) -> None:
    failures = []
    for name, pin in lock.components.items():
        if name in missing and pin.build and pin.build.network:
            hint = "build once with a network, which keeps it in the store, or list its downloads under `inputs`"
            failures.append(Unavailable(f"{name} cannot be built offline: {pin.build.network}", hint=hint))
    if failures:
        raise together(failures)


def _needed_inputs(compiler: Compiler, upstream: Upstream, missing: set[str]) -> Iterator[Input]:
    """Yield the lock's inputs, without those of the builds that the store has."""
    lock = compiler.lock
    for name, pin in lock.components.items():
        if name in missing or not pin.build:
            yield from component_inputs(upstream, name, pin, compiler.base.apt_roots)
    for package in lock.packages:
        yield package_input(upstream, package)
    # A component's build may install them too, where they change the base's headers.
    if SYSTEM in missing or (missing and development_packages(lock)):
        yield from deb_inputs(upstream, lock.debs, compiler.base.apt_roots)


class _EarlyCheck(NamedTuple):
    """A call that raises if something is wrong, and the component to blame for it."""

    component: str | None
    run: Callable[[], object]


def check_all(compiler: Compiler, checks: Mapping[str, Callable[[], object]]) -> None:
    """Run the checks of the components to build, and those of assembly. Raise all their failures together."""
    every = [_EarlyCheck(name, check) for name, check in checks.items()]
    every += _assembly_checks(compiler)
    with compiler.workspace.progress.task("checking the sources"):
        results = each(_failures_of, every, workers=4)
    failures = [failure for result in results for failure in result]
    if failures:
        raise together(failures)


def _assembly_checks(compiler: Compiler) -> Iterator[_EarlyCheck]:
    """Yield the calls with which assembly could fail after the builds: for `[env]`, wheels and patches."""
    lock = compiler.lock
    store = compiler.workspace.store
    yield _EarlyCheck(None, functools.partial(environment, lock, compiler.base.config.env))
    yield _EarlyCheck(None, functools.partial(published_part, store, DEPENDENCIES, lock.packages))
    for name, pin in lock.components.items():
        if pin.wheel:
            yield _EarlyCheck(name, functools.partial(published_part, store, name, [pin.wheel], pin.patches))
        elif not all(map(store.has, pin.patched_files.values())):
            yield _EarlyCheck(name, functools.partial(patch_base_package, store, compiler.base, name, pin))


def _failures_of(check: _EarlyCheck) -> list[ImagebuilderError]:
    try:
        check.run()
    except Corrupt:
        raise  # The pipeline gets the file again, and starts over.
    except ImagebuilderError as error:
        for failure in error.failures:
            failure.component = check.component
        return error.failures
    return []
