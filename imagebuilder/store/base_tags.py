"""The tags that hold bases in an engine for BuildKit.

bases/<image ID>-<engine>   an empty file for each tag that this store gave, so that `prune` removes no other store's
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from imagebuilder.common.digests import digest_of, hex_of
from imagebuilder.common.errors import ImagebuilderError
from imagebuilder.common.files import write_atomically
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.docker.engine import Engine

# Under localhost, so that a miss asks no public registry.
_REPOSITORY = "localhost/imagebuilder/base"


@dataclass
class Untagged:
    names: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def tag_base(workspace: Workspace, base_id: str, engine_id: str) -> str:
    """A name made of the base's ID, as the user's own tag may move."""
    note = workspace.store.root / "bases" / f"{hex_of(base_id)}-{_mark(workspace.engine)}"
    if not workspace.store.lease(note):
        write_atomically(note, b"")
    name = f"{_REPOSITORY}:{hex_of(base_id)}"
    workspace.engine.tag(engine_id, name)
    return name


def untag_bases(root: Path, needed: Collection[str | None], leased: Collection[Path], *, dry_run: bool) -> Untagged:
    """In the current engine, which is not asked unless there is something to remove. `needed` holds image IDs."""
    notes = (note for note in sorted(root.glob("bases/*")) if re.fullmatch(r"[0-9a-f]{64}-[0-9a-f]{16}", note.name))
    done = Untagged()
    for note in (note for note in notes if note not in leased and f"sha256:{note.name[:64]}" not in needed):
        name = f"{_REPOSITORY}:{note.name[:64]}"
        try:
            engine = Engine()
            if note.name.endswith(_mark(engine)):
                present = engine.inspect(name) is not None
                if not dry_run:
                    engine.untag(name)
                    note.unlink()
                done.names += [name] if present else []
        except ImagebuilderError as error:
            done.problems.append(f"{name} stays for now: {error.message}")
    return done


def _mark(engine: Engine) -> str:
    return hex_of(digest_of(engine.address.encode(errors="surrogateescape")))[:16]
