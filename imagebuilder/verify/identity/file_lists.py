"""Checks that the lists of files which the image carries are the ones that the lock stands for."""

from __future__ import annotations

import re
from collections.abc import Iterator

from imagebuilder.model.artefact_keys import bytecode_key, component_keys, system_key
from imagebuilder.model.lock import Lock, PackagePin
from imagebuilder.model.manifest import DEPENDENCIES, SYSTEM, Part
from imagebuilder.model.verdict import WORKING_TREE, Finding
from imagebuilder.verify.checks.manifest import ImageManifest


def is_built(lock: Lock, part_name: str) -> bool:
    """Return whether a part came out of BuildKit, so that the lock proves its inputs and not its bytes."""
    pin = lock.components.get(part_name)
    is_wheel = pin is not None and pin.wheel is not None
    return part_name != DEPENDENCIES and not is_wheel


def check(lock: Lock, image_manifest: ImageManifest) -> Iterator[Finding]:
    """Yield a finding for each part whose list is not that of the locked wheels or the locked build."""
    keys = component_keys(lock) | {SYSTEM: system_key(lock)}
    parts = image_manifest.parts
    for name, part in parts.items():
        owner = name.partition(".")[0]
        pin = lock.components.get(name)
        if name == DEPENDENCIES:
            yield from _published(part, {package.name: package for package in lock.packages}, name)
        elif pin and pin.wheel:
            yield from _published(part, {name: pin.wheel}, name)
        elif name == owner:
            yield from _built(lock, name, part, keys[name])
        elif owner in parts:  # This is its bytecode. If it is absent, that has been reported.
            yield from _built(lock, name, part, bytecode_key(lock, parts[owner].listing.digest))
            yield from _only_bytecode(part, owner)


def _only_bytecode(part: Part, owner: str) -> Iterator[Finding]:
    strays = []
    for file in part.listing.files:
        if file.kind != "file" or not re.search(r"/__pycache__/[^/]+\.pyc$", file.path):
            strays.append(file.path)
    strays += (wheel.dist_info for wheel in part.listing.wheels)
    for path in strays:
        yield Finding(check="manifest", component=owner, path=path, message="is listed as bytecode, and is none")


def _published(part: Part, pins: dict[str, PackagePin], part_name: str) -> Iterator[Finding]:
    """Compare a part with the published wheels that it should consist of."""
    file_list = part.listing
    listed = {wheel.name: wheel for wheel in file_list.wheels}
    for owner, pin in pins.items():
        found = "not listed"
        if pin.name in listed:
            found = listed[pin.name].digest
        if found != pin.contents:
            message = f"the files that the image lists for it are not those of the locked {pin.filename}"
            yield Finding(check="wheel", component=owner, message=message, expected=pin.contents, found=found)
    for name in sorted(listed.keys() - {pin.name for pin in pins.values()}):
        message = f"{listed[name].version} is installed, and the lock does not have it"
        yield Finding(check="wheel", component=name, message=message)
    tells_of_a_build = part != Part(listing=file_list)
    has_a_wheel_twice = len(listed) != len(file_list.wheels)
    if tells_of_a_build or has_a_wheel_twice or file_list.files or file_list.removed:
        yield Finding(check="manifest", component=part_name, message="its list holds more than the locked wheels")


def _built(lock: Lock, name: str, part: Part, key: str) -> Iterator[Finding]:
    """Compare what a compiled part was built from with what the lock gives."""
    owner = name.partition(".")[0]
    if part.working_tree:
        message = "was built from a working tree, not from the lock"
        hint = "such an image runs only with --unverified"
        yield Finding(check=WORKING_TREE, component=owner, message=message, hint=hint)
        return
    if part.key != key:
        message = "was built from other sources, settings or tools than the lock gives"
        yield Finding(check="artefact", component=owner, message=message, expected=key, found=part.key or "no key")
    pin = lock.components.get(name)
    commit = None
    if pin and pin.git:
        commit = pin.git.commit
    if part.commit != commit:
        yield Finding(
            check="commit",
            component=owner,
            message="another commit was checked out",
            expected=commit or "none",
            found=part.commit or "none",
        )
    if part.listing.removed and name != SYSTEM:
        message = "its list removes files, which only system packages do"
        yield Finding(check="manifest", component=owner, message=message)
