"""An image, wherever it is. What reads layers is imported late, as a repeated verify reads none."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, BinaryIO, cast

from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import NotFound, Unavailable
from imagebuilder.image.config import parse_config
from imagebuilder.image.oci import require_known_layers
from imagebuilder.image.sources.engine import EngineSource, engine_ids
from imagebuilder.image.sources.source import ImageSource
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.reference import Reference, with_lower_case_digest
from imagebuilder.store.records import Record
from imagebuilder.store.workspace import Workspace

if TYPE_CHECKING:
    from imagebuilder.image.index.layers import Layers
    from imagebuilder.image.index.view import View

PUSHED = Record("pushed", Reference)
"""The kind of record that says where this machine last pushed an image."""


class Image:
    def __init__(self, workspace: Workspace, name: str, source: ImageSource) -> None:
        self._workspace, self._source = workspace, source
        self._views: dict[int, View] = {}
        self.name = name
        self.config_bytes = source.config_bytes
        self.id = digest_of(self.config_bytes)
        self.config = parse_config(self.config_bytes)
        self.engine_id = source.engine_id
        """What this engine takes to run or tag exactly this image."""
        self.registry_reference = source.registry_reference or PUSHED.recall(workspace.store, self.id)
        """From Docker's classic store, the digest may be that of a multi-platform index."""
        self.descriptors = source.descriptors
        """The layers' blobs, where the source has a manifest."""
        require_known_layers(name, self.descriptors)
        if source.layer_count not in (None, len(self.config.diff_ids)):
            raise Unavailable(
                f"{name} has {source.layer_count} layers, and its config lists {len(self.config.diff_ids)}"
            )
        if workspace.store.read_if_intact(self.id) is None:
            workspace.store.add(self.config_bytes)

    def view(self, layers: int | None = None) -> View:
        """The files after the first so many layers, or after all."""
        from imagebuilder.image.index.view import View

        count = len(self.config.diff_ids[:layers])
        if count not in self._views:
            self._views[count] = View(self._layers.indexes(count), lambda view, path: self._read(view, [path])[path])
        return self._views[count]

    def confirm_layers(self, *, in_registry_too: bool = False) -> None:
        """Make sure that the source's blobs are the layers that the config lists, before trusting a cached result.

        Docker checks that as it pulls, so a registry's blobs are left unread unless asked for. enroot does not check.
        """
        if not self.engine_id:
            self._layers.confirm(len(self.config.diff_ids), in_registry_too or not self._source.trusts_index)

    def read_files(self, paths: Iterable[str]) -> dict[str, bytes]:
        """The bytes of a few files, their hashes checked. A path that is not a file is left out."""
        return self._read(self.view(), paths)

    @contextlib.contextmanager
    def open_layer(self, position: int) -> Iterator[BinaryIO]:
        """The uncompressed tar. The block ends well only if it had the right diff ID."""
        from imagebuilder.image.streams import ChunkReader, drain

        reader = ChunkReader(self._layers.plain(position))
        yield cast(BinaryIO, reader)
        drain(reader.rest())

    @cached_property
    def _layers(self) -> Layers:
        from imagebuilder.image.index.layers import Layers

        return Layers(self._workspace, self.name, self._source, self.config.diff_ids)

    def _read(self, view: View, paths: Iterable[str]) -> dict[str, bytes]:
        from imagebuilder.image import tar
        from imagebuilder.image.index.entry import Kind
        from imagebuilder.image.streams import ChunkReader

        store = self._workspace.store
        files = {path: entry for path in paths if (entry := view.stat(path)) and entry.kind is Kind.FILE}
        wanted: dict[int, dict[str, int]] = {}
        for path, entry in files.items():
            if store.read_if_intact(entry.digest) is None:
                real = view.resolve(path)
                data = self._source.copy_out(real)
                if data is None or store.add(data) != entry.digest:
                    position = max(position for position, layer in enumerate(view.layers) if layer.has(real))
                    wanted.setdefault(position, {})[entry.digest] = entry.size
        for position, sizes in wanted.items():
            for member in tar.members(ChunkReader(self._layers.plain(position))):
                if member.type == tar.FILE and member.size in sizes.values():
                    data = b"".join(member.content)
                    if sizes.pop(digest_of(data), None) is not None:
                        store.add(data)
                if not sizes:
                    break
            if sizes:
                raise Unavailable(f"layer {position + 1} of {self.name} lacks a file that its index lists")
        return {path: store.read(entry.digest, path) for path, entry in files.items()}


def open_image(workspace: Workspace, ref: ImageRef | str, platform: str | None = None) -> Image:
    """Open an image where it is, without pulling it.

    `platform` chooses among an index's images. A single image opens whatever its platform is.
    """
    if isinstance(ref, str):
        ref = ImageRef(ref)
    if ref.in_registry:
        from imagebuilder.image.sources.registry import RegistrySource

        return Image(workspace, ref.text, RegistrySource(workspace, ref.reference(), platform))
    if ref.in_files:
        from imagebuilder.image.sources.files import open_files

        return Image(workspace, ref.text, open_files(workspace, ref.text, platform))
    return _open_in_engine(workspace, ref.text, platform)


def _open_in_engine(workspace: Workspace, ref: str, platform: str | None) -> Image:
    ref = with_lower_case_digest(ref)
    reference = Reference.parse(ref)
    is_id = re.fullmatch(r"(sha256:)?([0-9a-f]{64})", ref)
    if is_id and (image := find_in_engine(workspace, f"sha256:{is_id[2]}")):
        return image
    # The containerd store does not find a name that has both a tag and a digest.
    details = workspace.engine.inspect(str(reference.at(reference.digest)) if reference.digest else ref)
    if details is None:
        raise NotFound(
            f"the engine at {workspace.engine.address} has no image {ref}",
            hint=None if is_id else f"build or pull it, or read it in its registry as {ImageRef.remote(ref)}",
        )
    return Image(workspace, ref, EngineSource(workspace, ref, details, platform))


def find_in_engine(workspace: Workspace, image_id: str) -> Image | None:
    """By our ID. The containerd store has IDs of its own, so there it finds an image that we have opened or loaded."""
    config = workspace.store.read_if_intact(image_id)
    for engine_id in dict.fromkeys([*engine_ids(workspace.store, image_id), image_id]):
        if details := workspace.engine.inspect(engine_id):
            platform = parse_config(config).platform if config and engine_id != image_id else None
            image = Image(workspace, image_id, EngineSource(workspace, image_id, details, platform))
            if image.id == image_id:
                return image
    return None


def indexed_view(workspace: Workspace, diff_ids: Sequence[str]) -> View | None:
    """From the index alone."""
    from imagebuilder.image.index.layer_index import load_index
    from imagebuilder.image.index.view import View

    layers = []
    for diff_id in diff_ids:
        layer = load_index(workspace.store, diff_id)
        if layer is None:
            return None
        layers.append(layer)
    return View(layers)
