"""Reading what the image says about itself. None of it is trusted until a check has held it to the lock."""

from __future__ import annotations

from dataclasses import dataclass, field

import msgspec

from imagebuilder.common.files import decode
from imagebuilder.compose.composition import part_names
from imagebuilder.image.index.view import View
from imagebuilder.model import manifest
from imagebuilder.model.lock import Lock
from imagebuilder.model.manifest import Part
from imagebuilder.model.verdict import Finding


@dataclass
class ImageManifest:
    files: dict[str, bytes] = field(default_factory=dict)
    """The manifest's files that should be there and are."""
    versions: list[tuple[str, str]] | None = None
    parts: dict[str, Part] = field(default_factory=dict)
    problems: list[Finding] = field(default_factory=list)


def read_manifest(view: View, lock: Lock) -> ImageManifest:
    claims = ImageManifest()
    if lock.prebuilt:
        return claims
    names = {manifest.part_path(name): name for name in part_names(lock)}
    for path in (manifest.VERSIONS, manifest.BASE_CONFIG, *names):
        owner = names[path].partition(".")[0] if path in names else None
        content = view.read(path)
        if content is None:
            hint = "the image was not built from this lock; to guard an image made elsewhere, use `init --from-image`"
            claims.problems.append(
                Finding(check="manifest", component=owner, path=path, message="is missing", hint=hint)
            )
            continue
        claims.files[path] = content
        if path == manifest.VERSIONS:
            claims.versions = manifest.parse_versions(decode(content, "replace"))
        elif path in names:
            try:
                claims.parts[names[path]] = msgspec.json.decode(content, type=Part)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                claims.problems.append(
                    Finding(check="manifest", component=owner, path=path, message=f"cannot be read: {error}")
                )
    return claims
