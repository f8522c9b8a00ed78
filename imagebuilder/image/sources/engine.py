"""An image in the local engine.

The engine gives out a config or a layer only inside a whole `docker save`. So the first sight of an image takes one
save, which also indexes its layers. What it showed is remembered under the engine's ID, a hash of the content.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from imagebuilder.common.errors import BadInput, Unavailable
from imagebuilder.image.config import parse_config
from imagebuilder.image.oci import choose_platform
from imagebuilder.image.sources.layout import Listed
from imagebuilder.image.sources.source import PARTIAL_IMAGE_HINT, ImageSource
from imagebuilder.model.reference import Reference
from imagebuilder.store.records import Record
from imagebuilder.store.store import Store
from imagebuilder.store.workspace import Workspace

_CONTENTS = Record("engine-image", list[Listed])
_ENGINE_IDS = Record("engine-ids", list[str])


class EngineSource(ImageSource):
    engine_id: str

    def __init__(self, workspace: Workspace, name: str, details: dict[str, Any], platform: str | None) -> None:
        self._workspace, self._name, self._details = workspace, name, details
        self.engine_id = details["Id"]
        found = self._recall(platform)
        if found is None:
            with workspace.store.exclusive(f"save {self.engine_id}"):
                found = self._recall(platform) or self._choose(self._save(), platform)
        if found is None:
            raise Unavailable(f"the engine's copy of {name} has no config")
        self._listed, self.config_bytes = found
        self.descriptors = self._listed.descriptors
        self.registry_reference = self._origin()

    def blob(self, position: int) -> Iterator[bytes]:
        return self._archive.blob(position)

    def index_at_once(self, diff_ids: Sequence[str]) -> bool:
        from imagebuilder.image.index.layer_index import is_indexed

        def missing() -> list[str]:
            return [diff_id for diff_id in diff_ids if not is_indexed(self._workspace.store, diff_id)]

        with self._workspace.store.exclusive(f"save {self.engine_id}"):
            if missing():
                self._save()
        if lacking := missing():
            raise Unavailable(
                f"the engine's copy of {self._name} has no layer that hashes to {lacking[0]}",
                hint=PARTIAL_IMAGE_HINT if self._workspace.engine.uses_containerd else None,
            )
        return True

    def copy_out(self, path: str) -> bytes | None:
        from urllib.parse import quote

        from imagebuilder.image import tar
        from imagebuilder.image.streams import ChunkReader

        engine = self._workspace.engine
        with contextlib.suppress(Unavailable), engine.container(self.engine_id, ["-"], platform=self._platform) as name:
            address = f"/containers/{name}/archive?path={quote(path, errors='surrogateescape')}"
            source = ChunkReader(engine.download(f"copy {path}", address))
            return [b"".join(member.content) for member in tar.members(source)][0]  # noqa: RUF015
        return None

    @property
    def _platform(self) -> str:
        return self._listed.platform

    @cached_property
    def _archive(self) -> ImageSource:
        from imagebuilder.image.sources.files import FileSource, spooled

        archive = spooled(self._workspace, self._workspace.engine.save(self.engine_id), self._name, self.engine_id)
        return FileSource(archive, self._name, self._listed.id, None)

    def _recall(self, platform: str | None) -> tuple[Listed, bytes] | None:
        store = self._workspace.store
        images = _CONTENTS.recall(store, self.engine_id)
        if images is None:
            # Docker's classic store calls an image by its config's digest, as we do.
            with contextlib.suppress(Unavailable):
                if config := store.read_if_intact(self.engine_id):
                    return Listed(self.engine_id, parse_config(config).platform), config
            return None
        if platform and images[0].in_index and all(image.platform != platform for image in images):
            return None  # It may have been pulled since.
        return self._choose(images, platform)

    def _choose(self, images: list[Listed], platform: str | None) -> tuple[Listed, bytes] | None:
        offered = [image.platform for image in images]
        own = f"{self._details.get('Os')}/{self._details.get('Architecture')}"
        wanted = platform or (own if own in offered else None)
        image = images[offered.index(choose_platform(self._name, offered, wanted)) if images[0].in_index else 0]
        config = self._workspace.store.read_if_intact(image.id)
        return None if config is None else (image, config)

    def _save(self) -> list[Listed]:
        from imagebuilder.image.sources.engine_save import read_save

        images = read_save(self._workspace, self._name, self.engine_id, self._details.get("Size"))
        remember_images(self._workspace.store, self.engine_id, images)
        return images

    def _origin(self) -> Reference | None:
        candidates = []
        for text in self._details.get("RepoDigests") or ():
            with contextlib.suppress(BadInput):
                candidates.append(Reference.parse(text))
        asked = Reference.parse(self._name)
        if self.engine_id != self._listed.id:
            # The containerd store lists a digest for every name, pushed or not. Docker 29.2 records a pull.
            pulls = (self._details.get("Identity") or {}).get("Pull") or ()
            real = {pull.get("Repository") for pull in pulls} | ({asked.name} if asked.digest else set())
            digest = self._listed.manifest_digest or self.engine_id
            candidates = [reference.at(digest) for reference in candidates if reference.name in real]
        candidates.sort(key=lambda found: (found.name != asked.name, found.digest != asked.digest))
        return candidates[0] if candidates else None


def remember_images(store: Store, engine_id: str, images: list[Listed]) -> None:
    _CONTENTS.remember(store, engine_id, images)
    for image in images:
        with store.exclusive(f"{_ENGINE_IDS} {image.id}"):
            _ENGINE_IDS.remember(store, image.id, list(dict.fromkeys([engine_id, *engine_ids(store, image.id)])))


def engine_ids(store: Store, image_id: str) -> list[str]:
    """What an engine may call the image that has this ID of ours."""
    return _ENGINE_IDS.recall(store, image_id) or [image_id]
