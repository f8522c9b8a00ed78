"""Artefact keys. Each comes from the lock alone, and names all that can change what a build makes.

Addresses, refs and the target's name are left out, so that targets share their work.
"""

from __future__ import annotations

from collections.abc import Mapping

from imagebuilder.common.digests import digest_of_value
from imagebuilder.model.lock import BuildPin, ComponentPin, Lock, SourcePin

# The parts of a component's key that say nothing of what its stage `compile` is given.
_UNSEEN_BY_COMPILE = ("source", "patches", "version", "working tree", "compile paths")


def component_keys(lock: Lock, working_trees: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return the key of every component.

    Only those with a `build` have an artefact. The others' keys go into the keys of those that need
    them.
    """
    return {name: digest_of_value(parts) for name, parts in key_parts(lock, working_trees).items()}


def key_parts(lock: Lock, working_trees: Mapping[str, str] | None = None) -> dict[str, dict[str, object]]:
    """Return what goes into each component's key.

    `working_trees` has the digest of each folder that stands in for a source.
    """
    all_parts: dict[str, dict[str, object]] = {}
    for name in lock.build_order():
        pin = lock.components[name]
        parts: dict[str, object] = {
            "source": _component_source(pin),
            "patches": [patch.sha256 for patch in pin.patches],
        }
        if pin.build:
            needs = {other: digest_of_value(all_parts[other]) for other in pin.build.needs}
            parts |= _build_parts(lock, pin.version, pin.build, needs)
        if working_trees and name in working_trees:
            parts["working tree"] = working_trees[name]
        all_parts[name] = parts
    return all_parts


def _build_parts(lock: Lock, version: str | None, build: BuildPin, needs: dict[str, str]) -> dict[str, object]:
    parts: dict[str, object] = {
        "base": lock.base.id,
        "gpu": lock.gpu_arch,
        "version": version,
        "dockerfile": build.dockerfile.sha256,
        "subdir": build.subdir,
        "args": build.args,
        "network": bool(build.network),
        "needs": needs,
        "inputs": {name: _identity(source) for name, source in build.inputs.items()},
        "crates": build.crates,
        "packages": sorted(str(package.sha256) for package in build.packages),
        "debs": sorted(deb.sha256 for deb in build.debs),
    }
    # Left out where empty, so that a key does not depend on which release computes it.
    if build.git_crates:
        parts["git crates"] = [[pin.source, pin.crates, _identity(pin)] for pin in build.git_crates]
    if build.rust:
        parts["Rust"] = [file.sha256 for file in build.rust]
    if build.args_order:
        parts["args order"] = build.args_order
    if build.compile_paths:
        parts["compile paths"] = build.compile_paths
    return parts


def compile_key(component_parts: Mapping[str, object], files_digest: str) -> str:
    """Return the key of a component's stage `compile`: the component's own, with these files for its source."""
    seen = {part: value for part, value in component_parts.items() if part not in _UNSEEN_BY_COMPILE}
    return digest_of_value(seen | {"compile files": files_digest})


def compile_keys(lock: Lock) -> dict[str, str]:
    """Return the key of the stage `compile` of each component that has `compile-paths`."""
    keys = {}
    for name, parts in key_parts(lock).items():
        build = lock.components[name].build
        if build and build.compile_digest:
            keys[name] = compile_key(parts, build.compile_digest)
    return keys


def system_key(lock: Lock) -> str:
    """Return the key of the lock's system packages, as installed on its base."""
    return digest_of_value({"base": lock.base.id, "system": sorted(deb.sha256 for deb in lock.debs)})


def bytecode_key(lock: Lock, file_list_digest: str) -> str:
    """Return the key of the bytecode that the base's Python makes of a list of files."""
    return digest_of_value({"base": lock.base.id, "bytecode": file_list_digest})


def _component_source(pin: ComponentPin) -> object:
    if pin.download:
        return pin.download.sha256
    return _identity(pin)


def _identity(source: SourcePin) -> object:
    """Return the hashes that fix a source's bytes, wherever it is fetched from."""
    if source.git:
        submodules = {submodule.path: submodule.commit for submodule in source.git.submodules}
        if source.git.lfs:
            return [source.git.commit, submodules, source.git.lfs]
        return [source.git.commit, submodules]
    if source.file:
        return source.file.sha256
    return None
