"""Artefact keys. Each comes from the lock alone, and names all that can change what a build makes.

Addresses, refs and the target's name are left out, so that targets share their work.
"""

from __future__ import annotations

from collections.abc import Mapping

from imagebuilder.common.digests import digest_of_value
from imagebuilder.model.lock import Lock, SourcePin


def component_keys(lock: Lock, working_trees: Mapping[str, str] | None = None) -> dict[str, str]:
    """For every component. Only those with a `build` have an artefact; the others' keys feed their dependents'."""
    return {name: digest_of_value(parts) for name, parts in key_parts(lock, working_trees).items()}


def key_parts(lock: Lock, working_trees: Mapping[str, str] | None = None) -> dict[str, dict[str, object]]:
    """What goes into each key. `working_trees` has the digest of each folder that stands in for a source."""
    all_parts: dict[str, dict[str, object]] = {}
    for name in lock.build_order():
        pin = lock.components[name]
        parts: dict[str, object] = {
            "source": pin.download.sha256 if pin.download else _identity(pin),
            "patches": [patch.sha256 for patch in pin.patches],
        }
        if build := pin.build:
            parts |= {
                "base": lock.base.id,
                "gpu": lock.gpu_arch,
                "version": pin.version,
                "dockerfile": build.dockerfile.sha256,
                "subdir": build.subdir,
                "args": build.args,
                "network": bool(build.network),
                "needs": {other: digest_of_value(all_parts[other]) for other in build.needs},
                "inputs": {input_name: _identity(source) for input_name, source in build.inputs.items()},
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
        if working_trees and name in working_trees:
            parts["working tree"] = working_trees[name]
        all_parts[name] = parts
    return all_parts


def system_key(lock: Lock) -> str:
    return digest_of_value({"base": lock.base.id, "system": sorted(deb.sha256 for deb in lock.debs)})


def bytecode_key(lock: Lock, listing_digest: str) -> str:
    return digest_of_value({"base": lock.base.id, "bytecode": listing_digest})


def _identity(source: SourcePin) -> object:
    if source.git:
        commits = [source.git.commit, {submodule.path: submodule.commit for submodule in source.git.submodules}]
        return [*commits, source.git.lfs] if source.git.lfs else commits
    return source.file.sha256 if source.file else None
