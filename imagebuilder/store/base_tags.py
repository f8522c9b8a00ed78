"""The tags that hold bases in an engine for BuildKit.

bases/<image ID>-<engine>   a note for each tag that this store gave, so that `prune` removes no
                            other store's. It holds the base's digest in its registry, if it has one.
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
_NOTE_NAME = re.compile(r"(?P<image>[0-9a-f]{64})-[0-9a-f]{16}")


@dataclass
class Untagged:
    """The tags that were removed, and why others were not."""

    names: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def tag_base(workspace: Workspace, base_id: str, engine_id: str, registry_digest: str | None) -> str:
    """Tag a base with a name made of its ID, as the user's own tag may move, and return the name.

    `registry_digest` is None for a base that only the engine has.
    """
    note = workspace.store.root / "bases" / f"{hex_of(base_id)}-{_mark(workspace.engine)}"
    is_noted = workspace.store.lease(note)
    if not is_noted or (registry_digest and not _can_be_pulled(note)):
        write_atomically(note, registry_digest or "")
    name = f"{_REPOSITORY}:{hex_of(base_id)}"
    workspace.engine.tag(engine_id, name)
    return name


def untag_bases(root: Path, needed: Collection[str | None], leased: Collection[Path], *, dry_run: bool) -> Untagged:
    """Remove this store's tags from the current engine, but for those of the `needed` image IDs.

    The engine is not asked unless there is something to remove.
    """
    done = Untagged()
    for note in sorted(root.glob("bases/*")):
        found = _NOTE_NAME.fullmatch(note.name)
        if not found or note in leased or f"sha256:{found['image']}" in needed:
            continue
        name = f"{_REPOSITORY}:{found['image']}"
        try:
            _untag(note, name, done, dry_run=dry_run)
        except ImagebuilderError as error:
            done.problems.append(f"{name} stays for now: {error.message}")
    return done


def _untag(note: Path, name: str, done: Untagged, *, dry_run: bool) -> None:
    engine = Engine()
    if not note.name.endswith(_mark(engine)):
        return
    details = engine.inspect(name)
    # The engine deletes an image with its last tag.
    is_last_tag = details is not None and set(details.get("RepoTags") or ()) <= {name}
    if is_last_tag and not _can_be_pulled(note):
        done.problems.append(
            f"{name} stays, as it may be the only copy of that base: `docker rmi {name}` deletes it for good"
        )
        return
    if not dry_run:
        engine.untag(name)
        note.unlink()
    if details:
        done.names.append(name)


def _can_be_pulled(note: Path) -> bool:
    return note.stat().st_size > 0


def _mark(engine: Engine) -> str:
    """Return a short name for the engine, as one store may be used with several."""
    return hex_of(digest_of(engine.address.encode(errors="surrogateescape")))[:16]
