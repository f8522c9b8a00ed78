"""Copying shipped targets into a project."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import read_bytes, read_text, write_atomically
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.lock import BasePin
from imagebuilder.model.lock_file import lock_text
from imagebuilder.model.pending import BASE_PARTS, PendingPart
from imagebuilder.model.project import Project
from imagebuilder.model.target import BUILT_KINDS, target_checksum
from imagebuilder.model.target_file import target_files

# The comment above the line goes with it, as it gives the reason for the old base.
_BASE_LINE = re.compile(r"(?m)(^#.*\n)*^base\s*=.*")


def target_contents(shipped: Project, name: str, base: str | None) -> Iterator[tuple[Path, bytes]]:
    """Yield the path and content of the target, its lock, and every file that they name.

    With another `base`, the target and the lock are yielded a second time, and the later one counts.
    """
    target = shipped.target(name)
    paths = [*target_files(shipped.target_path(name)), shipped.lock_path(name)]
    for component_name, component in target.components.items():
        paths += [shipped.root / patch for patch in component.patches]
        if component.kind in BUILT_KINDS:
            paths.append(shipped.root / shipped.dockerfile_of(component_name, component))
    for path in paths:
        if path.exists():
            yield path, read_bytes(path)
    if base and base != target.base:
        yield from _on_another_base(shipped, name, base)


def _on_another_base(shipped: Project, name: str, base: str) -> Iterator[tuple[Path, bytes]]:
    """Yield the target and its lock with the base replaced.

    The base is pending, and other pins stay.
    """
    ImageRef(base).reference()  # Refuses what is no image reference.
    target_path = shipped.target_path(name)
    yield target_path, _with_base(read_text(target_path), base).encode()

    target = shipped.target(name)
    lock = shipped.lock(name)
    if lock is None:
        return
    target.base = base
    lock.base = BasePin(reference=base)
    lock.target_checksum = target_checksum(target)
    other_parts = set(lock.pending) - {part.entry() for part in BASE_PARTS}
    lock.pending = sorted({*other_parts, PendingPart.BASE.entry()})
    yield shipped.lock_path(name), lock_text(lock).encode()


def _with_base(target_text: str, base: str) -> str:
    line = f"base = {json.dumps(base)}"
    if _BASE_LINE.search(target_text):
        return _BASE_LINE.sub(lambda _: line, target_text, count=1)
    return f"{line}\n{target_text}"


def copy_into(
    project: Project,
    shipped: Project,
    contents: Iterable[tuple[Path, bytes]],
    new_targets: list[str],
) -> tuple[list[str], list[str]]:
    """Write the files into the project, and never overwrite one.

    Returns the files written, and those left alone because the project has its own.
    """
    root = shipped.root.resolve()
    wanted = {str(path.resolve().relative_to(root)): content for path, content in contents}
    existing = [path for path in wanted if (project.root / path).exists()]
    differing = [path for path in existing if read_bytes(project.root / path) != wanted[path]]
    for name in new_targets:
        if f"locks/{name}.toml" in differing:
            raise BadInput(
                f"{project.target_path(name)} exists already, and differs",
                hint="edit it, or move it away first",
            )
    written = sorted(wanted.keys() - existing)
    for path in written:
        write_atomically(project.root / path, wanted[path])
    return written, differing
