"""Keeps `locks/T.built` up to date with what was built."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from pathlib import Path

from imagebuilder.build.steps import BuildStep
from imagebuilder.model.artefact_keys import bytecode_key, compile_keys, component_keys, system_key
from imagebuilder.model.built_file import RecordedBuild, built_path, read_built, write_built
from imagebuilder.model.compile_stage import stage_name
from imagebuilder.model.lock import Lock
from imagebuilder.model.manifest import SYSTEM
from imagebuilder.model.verdict import Verdict
from imagebuilder.store.artefacts import installed_digest, stored_artefact
from imagebuilder.store.store import Store
from imagebuilder.store.vouchers import Vouchers
from imagebuilder.verify.evidence import vouched_builds


def builds_to_record(
    store: Store, vouchers: Vouchers, steps: Iterable[BuildStep], verdict: Verdict
) -> set[RecordedBuild]:
    """Return the image's compiled parts, and those built only for other builds, but none that is self-reported."""
    builds = vouched_builds(verdict)
    for step in steps:
        artefacts = {step.name: step.artefact}
        if step.compile_key:
            artefacts[stage_name(step.name)] = stored_artefact(store, step.compile_key)
        for name, artefact in artefacts.items():
            if artefact and vouchers.vouch_for(store, artefact):
                builds.add(RecordedBuild(name, artefact.key, installed_digest(store, artefact)))
    return builds


def record_builds(
    store: Store, lock_path: Path, lock: Lock, builds: Collection[RecordedBuild], *, shed: bool = True
) -> bool:
    """Add the builds to the lock's file, and return whether it changed. `shed` drops keys that the lock has left."""
    path = built_path(lock_path)
    with store.exclusive(f"record {path}"):
        listed = read_built(path)
        wanted = listed | set(builds)
        if shed:
            wanted = _still_locked(wanted, lock, builds)
        if wanted != listed:
            write_built(path, wanted)
    return wanted != listed


def lacks_a_record(vouchers: Vouchers, lock: Lock) -> bool:
    """Return whether the lock has something to compile of which no build is listed."""
    listed = {build.key for build in vouchers.recorded} - {lock.base.id}
    if lock.bytecode and not listed:
        return True
    return not listed.issuperset(_compiled_keys(lock).values())


def _compiled_keys(lock: Lock) -> dict[str, str]:
    keys = {name: key for name, key in component_keys(lock).items() if lock.components[name].build}
    if lock.debs:
        keys[SYSTEM] = system_key(lock)
    return keys


def _still_locked(listed: set[RecordedBuild], lock: Lock, current: Collection[RecordedBuild]) -> set[RecordedBuild]:
    keys = {*_compiled_keys(lock).values(), *compile_keys(lock).values()}
    keys |= {build.key for build in current}
    keys.add(str(lock.base.id))  # The key of the base's index.
    if lock.bytecode:
        # The key of a part's bytecode follows what the part installed, so each of its builds has its own.
        keys |= {bytecode_key(lock, build.installed) for build in listed if build.key in keys}
    return {build for build in listed if build.key in keys}
