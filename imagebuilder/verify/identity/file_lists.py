"""The lists of files that the image carries are the ones that the lock stands for."""

from __future__ import annotations

import re
from collections.abc import Iterator

from imagebuilder.model.artefact_keys import bytecode_key, component_keys, system_key
from imagebuilder.model.lock import Lock, PackagePin
from imagebuilder.model.manifest import DEPENDENCIES, SYSTEM, Part
from imagebuilder.model.verdict import WORKING_TREE, Finding
from imagebuilder.verify.checks.manifest import ImageManifest


def is_built(lock: Lock, part_name: str) -> bool:
    """Whether the part came out of BuildKit, so that the lock proves its inputs and not its bytes."""
    return part_name != DEPENDENCIES and not (part_name in lock.components and lock.components[part_name].wheel)


def check(lock: Lock, claims: ImageManifest) -> Iterator[Finding]:
    keys = component_keys(lock) | {SYSTEM: system_key(lock)}
    for name, part in claims.parts.items():
        owner = name.partition(".")[0]
        if name == DEPENDENCIES:
            yield from _published(part, {pin.name: pin for pin in lock.packages}, name)
        elif name in lock.components and (wheel := lock.components[name].wheel):
            yield from _published(part, {name: wheel}, name)
        elif name == owner:
            yield from _built(lock, name, part, keys[name])
        elif owner in claims.parts:
            yield from _built(lock, name, part, bytecode_key(lock, claims.parts[owner].listing.digest))
            stray = [
                f.path
                for f in part.listing.files
                if f.kind != "file" or not re.search(r"/__pycache__/[^/]+\.pyc$", f.path)
            ]
            for path in (*stray, *(wheel.dist_info for wheel in part.listing.wheels)):
                yield Finding(
                    check="manifest", component=owner, path=path, message="is listed as bytecode, and is none"
                )


def _published(part: Part, pins: dict[str, PackagePin], part_name: str) -> Iterator[Finding]:
    listed = {wheel.name: wheel for wheel in part.listing.wheels}
    for owner, pin in pins.items():
        found = listed[pin.name].digest if pin.name in listed else "not listed"
        if found != pin.contents:
            message = f"the files that the image lists for it are not those of the locked {pin.filename}"
            yield Finding(check="wheel", component=owner, message=message, expected=pin.contents, found=found)
    for name in sorted(listed.keys() - {pin.name for pin in pins.values()}):
        yield Finding(
            check="wheel", component=name, message=f"{listed[name].version} is installed, and the lock does not have it"
        )
    if (
        Part(listing=part.listing) != part
        or part.listing.files
        or part.listing.removed
        or len(listed) != len(part.listing.wheels)
    ):
        yield Finding(check="manifest", component=part_name, message="its list holds more than the locked wheels")


def _built(lock: Lock, name: str, part: Part, key: str) -> Iterator[Finding]:
    owner = name.partition(".")[0]
    if part.working_tree:
        hint = "such an image runs only with --unverified"
        yield Finding(
            check=WORKING_TREE, component=owner, message="was built from a working tree, not from the lock", hint=hint
        )
        return
    if part.key != key:
        message = "was built from other sources, settings or tools than the lock gives"
        yield Finding(check="artefact", component=owner, message=message, expected=key, found=part.key or "no key")
    pin = lock.components.get(name)
    commit = pin.git.commit if pin and pin.git else None
    if part.commit != commit:
        message = "another commit was checked out"
        yield Finding(
            check="commit", component=owner, message=message, expected=commit or "none", found=part.commit or "none"
        )
    if part.listing.removed and name != SYSTEM:
        yield Finding(
            check="manifest", component=owner, message="its list removes files, which only system packages do"
        )
