"""An image in the local engine.

The engine gives out a config or a layer only inside a whole `docker save`. So the first sight of an image takes one
save, which also indexes its layers. What it showed is remembered under the engine's ID, a hash of the content.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from imagebuilder.common.errors import BadInput, Unavailable
from imagebuilder.image.config import parse_config
from imagebuilder.image.oci import choose_platform
from imagebuilder.image.sources.layout import ListedImage
from imagebuilder.image.sources.source import PARTIAL_IMAGE_HINT, ImageSource
from imagebuilder.model.reference import Reference
from imagebuilder.store.records import Record
from imagebuilder.store.store import Store
from imagebuilder.store.workspace import Workspace

if TYPE_CHECKING:
    from imagebuilder.image.extent import Extent

_CONTENTS = Record("engine-image", list[ListedImage])
"""By an engine's ID: the images under it."""
_ENGINE_IDS = Record("engine-ids", list[str])
"""By an ID of ours: what engines have called the image."""


class EngineSource(ImageSource):
    """The engine's image. `details` is what `docker inspect` says of it."""

    engine_id: str

    def __init__(self, workspace: Workspace, name: str, details: dict[str, Any], platform: str | None) -> None:
        self._workspace = workspace
        self._name = name
        self._details = details
        self.engine_id = details["Id"]
        found = self._recall(platform)
        if found is None:
            with workspace.store.exclusive(f"save {self.engine_id}"):
                # Another process may have saved it while we waited.
                found = self._recall(platform) or self._choose(self._save(), platform)
        if found is None:
            raise Unavailable(f"the engine's copy of {name} has no config")
        self._listed, self.config_bytes = found
        self.descriptors = self._listed.descriptors
        self.registry_reference = self._origin()

    def blob(self, position: int) -> Iterator[bytes]:
        """Yield a layer, from a copy on disk of the whole `docker save`."""
        return self._archive.blob(position)

    def blob_extent(self, position: int) -> Extent | None:
        """Return where a layer lies in that copy."""
        return self._archive.blob_extent(position)

    def index_at_once(self, diff_ids: Sequence[str]) -> bool:
        """Index these layers from one `docker save`, and return True."""
        from imagebuilder.image.index.layer_index import is_indexed

        def missing() -> list[str]:
            return [diff_id for diff_id in diff_ids if not is_indexed(self._workspace.store, diff_id)]

        with self._workspace.store.exclusive(f"save {self.engine_id}"):
            if missing():
                self._save()
        lacking = missing()
        if lacking:
            hint = None
            if self._workspace.engine.uses_containerd:
                hint = PARTIAL_IMAGE_HINT
            raise Unavailable(f"the engine's copy of {self._name} has no layer that hashes to {lacking[0]}", hint=hint)
        return True

    def copy_out(self, path: str) -> bytes | None:
        """Return one file from a container that is never started, which spares a whole `docker save`."""
        from imagebuilder.image import tar
        from imagebuilder.image.streams import ChunkReader
        from imagebuilder.tools.docker import container_calls, one_off

        engine = self._workspace.engine
        container = one_off.container(engine, self.engine_id, ["-"], platform=self._listed.platform)
        with contextlib.suppress(Unavailable), container as name:
            source = ChunkReader(container_calls.tar_of(engine, name, path))
            # The whole answer is read, though it holds one file.
            contents = [b"".join(member.content) for member in tar.members(source)]
            return contents[0]
        return None

    @cached_property
    def _archive(self) -> ImageSource:
        """The saved image, copied to disk on first use."""
        from imagebuilder.image.sources.files import FileSource, spooled

        archive = spooled(self._workspace, self._workspace.engine.save(self.engine_id), self._name, self.engine_id)
        return FileSource(archive, self._name, self._listed.id, None)

    def _recall(self, platform: str | None) -> tuple[ListedImage, bytes] | None:
        """Return the image and its config from the store alone, if they were seen before."""
        store = self._workspace.store
        images = _CONTENTS.recall(store, self.engine_id)
        if images is None:
            # Docker's classic store calls an image by its config's digest, as we do.
            with contextlib.suppress(Unavailable):
                if config := store.read_if_intact(self.engine_id):
                    return ListedImage(self.engine_id, parse_config(config).platform), config
            return None
        if platform and images[0].in_index and all(image.platform != platform for image in images):
            return None  # It may have been pulled since.
        return self._choose(images, platform)

    def _choose(self, images: list[ListedImage], platform: str | None) -> tuple[ListedImage, bytes] | None:
        """Return the platform's image and its config, or None if the store has lost the config."""
        image = images[0]
        if image.in_index:
            offered = [listed.platform for listed in images]
            engines_choice = f"{self._details.get('Os')}/{self._details.get('Architecture')}"
            wanted = platform or None
            if wanted is None and engines_choice in offered:
                wanted = engines_choice
            image = images[offered.index(choose_platform(self._name, offered, wanted))]
        config = self._workspace.store.read_if_intact(image.id)
        if config is None:
            return None
        return image, config

    def _save(self) -> list[ListedImage]:
        """Read `docker save`, and remember which images it held."""
        from imagebuilder.image.sources.engine_save import read_save

        images = read_save(self._workspace, self._name, self.engine_id, self._details.get("Size"))
        remember_images(self._workspace.store, self.engine_id, images)
        return images

    def _origin(self) -> Reference | None:
        """Return where a registry has this image, if the engine knows. The name that was asked for comes first."""
        candidates = []
        for text in self._details.get("RepoDigests") or ():
            with contextlib.suppress(BadInput):
                candidates.append(Reference.parse(text))
        asked = Reference.parse(self._name)
        if self.engine_id != self._listed.id:
            # The containerd store lists a digest for every name, pushed or not. Docker 29.2 records a pull.
            pulls = (self._details.get("Identity") or {}).get("Pull") or ()
            pulled_from = {pull.get("Repository") for pull in pulls}
            if asked.digest:
                pulled_from.add(asked.name)
            digest = self._listed.manifest_digest or self.engine_id
            candidates = [reference.at(digest) for reference in candidates if reference.name in pulled_from]
        return min(candidates, key=lambda found: (found.name != asked.name, found.digest != asked.digest), default=None)


def remember_images(store: Store, engine_id: str, images: list[ListedImage]) -> None:
    """Record the images under an engine's ID, and that ID for each of them."""
    _CONTENTS.remember(store, engine_id, images)
    for image in images:
        with store.exclusive(f"{_ENGINE_IDS} {image.id}"):
            newest_first = dict.fromkeys([engine_id, *engine_ids(store, image.id)])
            _ENGINE_IDS.remember(store, image.id, list(newest_first))


def engine_ids(store: Store, image_id: str) -> list[str]:
    """Return what an engine may call the image that has this ID of ours."""
    return _ENGINE_IDS.recall(store, image_id) or [image_id]
