"""Reads what an image says about itself. None of it is trusted until it is compared with the lock."""

from __future__ import annotations

from dataclasses import dataclass, field

import msgspec

from imagebuilder.common.files import decode
from imagebuilder.compose.composition import part_names
from imagebuilder.compose.planned_tree import entry_of_bytes
from imagebuilder.image.index.entry import Entry
from imagebuilder.image.index.view import View
from imagebuilder.model import manifest
from imagebuilder.model.lock import Lock
from imagebuilder.model.manifest import Part
from imagebuilder.model.verdict import Finding


@dataclass
class ImageManifest:
    """An image's versions.txt, its copy of the base's config, and each part's list of files."""

    files: dict[str, Entry] = field(default_factory=dict)
    """The manifest's files that should be there and are."""
    base_config: bytes | None = None
    versions: list[tuple[str, str]] | None = None
    parts: dict[str, Part] = field(default_factory=dict)
    problems: list[Finding] = field(default_factory=list)


def read_manifest(view: View, lock: Lock) -> ImageManifest:
    """Read the manifest that an image of this lock should have. A prebuilt image has none."""
    found = ImageManifest()
    if lock.prebuilt:
        return found
    versions = _read_file(view, found, manifest.VERSIONS, None)
    if versions is not None:
        found.versions = manifest.parse_versions(decode(versions, "replace"))
    found.base_config = _read_file(view, found, manifest.BASE_CONFIG, None)
    for name in part_names(lock):
        _read_part(view, found, name)
    return found


def _read_part(view: View, found: ImageManifest, name: str) -> None:
    path = manifest.part_path(name)
    owner = name.partition(".")[0]  # A part's bytecode is a part too, named after it.
    content = _read_file(view, found, path, owner)
    if content is None:
        return
    try:
        found.parts[name] = msgspec.json.decode(content, type=Part)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        message = f"cannot be read: {error}"
        found.problems.append(Finding(check="manifest", component=owner, path=path, message=message))


def _read_file(view: View, found: ImageManifest, path: str, owner: str | None) -> bytes | None:
    """Return one of the manifest's files and note in `found` that it is there, or that it is missing."""
    content = view.read(path)
    if content is None:
        hint = "the image was not built from this lock; to guard an image made elsewhere, use `init --from-image`"
        missing = Finding(check="manifest", component=owner, path=path, message="is missing", hint=hint)
        found.problems.append(missing)
    else:
        found.files[path] = entry_of_bytes(content)
    return content
