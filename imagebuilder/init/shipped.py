"""Copying shipped targets into a project."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import read_bytes, read_text, write_atomically
from imagebuilder.model.lock import BasePin, lock_text
from imagebuilder.model.project import Project
from imagebuilder.model.reference import Reference
from imagebuilder.model.target import BUILT_KINDS, target_checksum
from imagebuilder.model.target_file import target_files


def target_contents(shipped: Project, name: str, base: str | None) -> Iterator[tuple[Path, bytes]]:
    """The target, its lock, and every file that they name."""
    target = shipped.target(name)
    paths = [*target_files(shipped.target_path(name)), shipped.lock_path(name)]
    for component_name, component in target.components.items():
        built = component.kind in BUILT_KINDS
        named = [*component.patches, *([shipped.dockerfile_of(component_name, component)] if built else [])]
        paths += [shipped.root / path for path in named]
    yield from ((path, read_bytes(path)) for path in paths if path.exists())
    if base and base != target.base:
        yield from _on_another_base(shipped, name, base)


def _on_another_base(shipped: Project, name: str, base: str) -> Iterator[tuple[Path, bytes]]:
    """What followed from the old base becomes pending, and every other pin stays."""
    Reference.parse(base.removeprefix("docker://"))
    line, text = f"base = {json.dumps(base)}", read_text(shipped.target_path(name))
    # The comment above the line gives the reason for the old base.
    text, replaced = re.subn(r"(?m)(^#.*\n)*^base\s*=.*", lambda _: line, text, count=1)
    yield shipped.target_path(name), (text if replaced else f"{line}\n{text}").encode()
    target, lock = shipped.target(name), shipped.lock(name)
    if lock:
        target.base = base
        lock.base, lock.target_checksum = BasePin(reference=base), target_checksum(target)
        lock.pending = sorted({part for part in lock.pending if "base" not in part} | {"the base's digest and layers"})
        yield shipped.lock_path(name), lock_text(lock).encode()


def copy_into(
    project: Project, shipped: Project, contents: Iterable[tuple[Path, bytes]], new_targets: list[str]
) -> tuple[list[str], list[str]]:
    """The files written, and those left alone because the project has its own. Nothing is ever overwritten."""
    wanted = {str(path.resolve().relative_to(shipped.root.resolve())): content for path, content in contents}
    own = [
        path for path in wanted if (project.root / path).exists() and read_bytes(project.root / path) != wanted[path]
    ]
    for name in (name for name in new_targets if f"locks/{name}.toml" in own):
        raise BadInput(
            f"{project.target_path(name)} exists already, and differs", hint="edit it, or move it away first"
        )
    written = sorted(path for path in wanted if not (project.root / path).exists())
    for path in written:
        write_atomically(project.root / path, wanted[path])
    return written, own
