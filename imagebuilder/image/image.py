"""An image, wherever it is. What reads layers is imported late, as a repeated verify reads none."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, BinaryIO, cast

from imagebuilder.common.digests import digest_of, short
from imagebuilder.common.errors import NotFound, Unavailable
from imagebuilder.image.config import parse_config
from imagebuilder.image.oci import require_known_layers
from imagebuilder.image.sources.engine import EngineSource, engine_ids
from imagebuilder.image.sources.source import ImageSource
from imagebuilder.image.sources.stored import StoreSource
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.reference import Reference, with_lower_case_digest
from imagebuilder.store.images import IMAGE_NAMES, name_key, whole_image
from imagebuilder.store.records import Record
from imagebuilder.store.workspace import Workspace

if TYPE_CHECKING:
    from imagebuilder.image.extent import Extent
    from imagebuilder.image.index.entry import Entry
    from imagebuilder.image.index.layers import Layers
    from imagebuilder.image.index.view import View

PUSHED = Record("pushed", Reference)
"""The kind of record that says where this machine last pushed an image."""
FILES_READ = Record("files-read", list[str])
"""By diff ID: the digests of the files that were needed of a layer, beyond what its index keeps."""


class Image:
    """An image's config, and the way to its files. `open_image` makes one."""

    def __init__(self, workspace: Workspace, name: str, source: ImageSource) -> None:
        self._workspace = workspace
        self.source = source
        self._views: dict[int, View] = {}
        self.name = name
        self.config_bytes = source.config_bytes
        self.id = digest_of(self.config_bytes)
        self.config = parse_config(self.config_bytes)
        self.engine_id = source.engine_id
        """What this engine takes to run or tag exactly this image."""
        self.registry_reference = source.registry_reference or PUSHED.recall(workspace.store, self.id)
        """Where a registry has it. From Docker's classic store, the digest may be that of a multi-platform index."""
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
        """Return the files as they are after the first so many layers, or after all."""
        from imagebuilder.image.index.view import View

        count = len(self.config.diff_ids[:layers])
        if count not in self._views:
            self._views[count] = View(self._layers.indexes(count), self._read_one)
        return self._views[count]

    def confirm_layers(self, *, in_registry_too: bool = False) -> None:
        """Make sure that the source's blobs are the layers that the config lists, before trusting a cached result.

        Docker checks that as it pulls, so a registry's blobs are left unread unless asked for. enroot does not check.
        """
        # The store names its layers by their diff IDs.
        if not self.engine_id and not isinstance(self.source, StoreSource):
            every = in_registry_too or not self.source.trusts_index
            self._layers.confirm(len(self.config.diff_ids), every)

    def read_files(self, paths: Iterable[str]) -> dict[str, bytes]:
        """Return the bytes of a few files, their hashes checked. A path that is not a file is left out."""
        return self._read(self.view(), paths)

    @contextlib.contextmanager
    def open_layer(self, position: int) -> Iterator[BinaryIO]:
        """Open a layer's uncompressed tar. Leaving the block raises if it had the wrong diff ID."""
        from imagebuilder.image.streams import ChunkReader, drain

        reader = ChunkReader(self._layers.plain(position))
        yield cast(BinaryIO, reader)
        drain(reader.rest())

    def layer_chunks(self, position: int, *, checked: bool) -> Iterator[bytes]:
        """Yield a layer's uncompressed tar. If it is not `checked`, the caller must check what it makes of it."""
        if checked:
            return self._layers.plain(position)
        return self._layers.unchecked(position)

    def layer_extent(self, position: int) -> Extent | None:
        """Return a layer's uncompressed tar, unchecked, if it lies in a file on this machine."""
        return self._layers.extent(position)

    def fetch_layers(self, positions: Iterable[int]) -> None:
        """Download these layers side by side, for `layer_chunks` to give them unchecked."""
        self._layers.fetch(positions)

    @cached_property
    def _layers(self) -> Layers:
        from imagebuilder.image.index.layers import Layers

        return Layers(self._workspace, self.name, self.source, self.config.diff_ids)

    def _read_one(self, view: View, path: str) -> bytes:
        return self._read(view, [path])[path]

    def _read(self, view: View, paths: Iterable[str]) -> dict[str, bytes]:
        """Read files through the store, which checks their hashes and keeps them for the next time."""
        from imagebuilder.image.index.entry import Kind

        store = self._workspace.store
        files = {}
        for path in paths:
            entry = view.stat(path)
            if entry and entry.kind is Kind.FILE:
                files[path] = entry

        wanted_by_layer: dict[int, dict[str, int]] = {}
        for path, entry in files.items():
            real = view.resolve(path)
            top = max(position for position, layer in enumerate(view.layers) if layer.has(real))
            if not self._get_without_layer(self.config.diff_ids[top], real, entry):
                wanted_by_layer.setdefault(top, {})[entry.digest] = entry.size
        for position, wanted in wanted_by_layer.items():
            self._extract_to_store(position, wanted)
        return {path: store.read(entry.digest, path) for path, entry in files.items()}

    def _get_without_layer(self, diff_id: str, path: str, entry: Entry) -> bool:
        """Try the quick ways to one file of a layer. Return whether the store now has the right bytes."""
        store = self._workspace.store
        read = FILES_READ.recall(store, diff_id) or []
        if entry.digest not in read:
            FILES_READ.remember(store, diff_id, [*read, entry.digest])
        if store.read_if_intact(entry.digest) is not None or store.loans.fetch([diff_id], entry.digest, entry.size):
            return True
        data = self.source.copy_out(path)
        return data is not None and store.add(data) == entry.digest

    def _extract_to_store(self, position: int, sizes: dict[str, int]) -> None:
        """Read a layer until it has given each wanted file. `sizes` has their sizes, by digest.

        They are recognised by content, as a hard link's bytes are stored under another name.
        """
        from imagebuilder.image import tar
        from imagebuilder.image.streams import ChunkReader

        missing = dict(sizes)
        for member in tar.members(ChunkReader(self._layers.plain(position))):
            if member.type == tar.FILE and member.size in missing.values():
                data = b"".join(member.content)
                if missing.pop(digest_of(data), None) is not None:
                    self._workspace.store.add(data)
            if not missing:
                return
        raise Unavailable(f"layer {position + 1} of {self.name} lacks a file that its index lists")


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
    return _open_on_this_machine(workspace, ref.text, platform)


def _open_on_this_machine(workspace: Workspace, ref: str, platform: str | None) -> Image:
    """Open the image of this name or ID in the engine or the store."""
    ref = with_lower_case_digest(ref)
    as_id = re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})", ref)
    if as_id and (image := find_by_id(workspace, f"sha256:{as_id[1]}")):
        return image
    if image := find_by_name(workspace, ref, platform):
        return image
    engine = workspace.engine
    hint = None
    if not as_id:
        hint = f"build or pull it, or read it in its registry as {ImageRef.remote(ref)}"
    if engine.absence:
        raise Unavailable(f"the store has no image {ref}, and {engine.absence.message}", hint=engine.absence.hint)
    raise NotFound(f"the engine at {engine.address} has no image {ref}, nor has the store", hint=hint)


def find_by_name(workspace: Workspace, name: str, platform: str | None = None) -> Image | None:
    """Return the engine's image of this name, or else the store's.

    The store's comes first only if it got the name while the engine's had it, and so is the newer.
    """
    reference = Reference.parse(name)
    in_engine = name
    if reference.digest:
        # The containerd store does not find a name that has both a tag and a digest.
        in_engine = str(reference.at(reference.digest))
    details = workspace.engine.inspect_if_reachable(in_engine)
    named = IMAGE_NAMES.recall(workspace.store, name_key(name))
    if named and (details is None or details["Id"] == named.outdates):
        image = find_by_id(workspace, named.image_id)
        if image and details is None:
            image.name = name
            return image
        if image and details and image.engine_id != details["Id"]:
            # It goes by its ID, as `docker run` would take the name for the other one.
            workspace.progress.warn(f"using {short(image.id)}, which was built after the engine's {name}")
            return image
    if details is None:
        return None
    return Image(workspace, name, EngineSource(workspace, name, details, platform))


def find_by_id(workspace: Workspace, image_id: str) -> Image | None:
    """Return the image with this ID of ours: the engine's copy, which can be run, or else the store's."""
    return find_in_engine(workspace, image_id) or find_in_store(workspace, image_id)


def find_in_store(workspace: Workspace, image_id: str) -> Image | None:
    """Return the image with this ID, if it was assembled here and the store still has all of it."""
    stored = whole_image(workspace.store, image_id)
    config = workspace.store.read_if_intact(image_id)
    if stored is None or config is None:
        return None
    return Image(workspace, image_id, StoreSource(workspace, stored, config))


def find_in_engine(workspace: Workspace, image_id: str) -> Image | None:
    """Return the engine's image with this ID of ours, the digest of its config.

    The containerd store has IDs of its own, so there this finds only an image that we have opened or loaded.
    """
    config = workspace.store.read_if_intact(image_id)
    for engine_id in dict.fromkeys([*engine_ids(workspace.store, image_id), image_id]):
        details = workspace.engine.inspect_if_reachable(engine_id)
        if not details:
            continue
        platform = None
        if config and engine_id != image_id:  # The engine's ID may be that of an index of several platforms.
            platform = parse_config(config).platform
        image = Image(workspace, image_id, EngineSource(workspace, image_id, details, platform))
        if image.id == image_id:
            return image
    return None


def indexed_view(workspace: Workspace, diff_ids: Sequence[str]) -> View | None:
    """Return the files of these layers from the index alone, or None if one is not indexed."""
    from imagebuilder.image.index.layer_index import load_index
    from imagebuilder.image.index.view import View

    layers = []
    for diff_id in diff_ids:
        layer = load_index(workspace.store, diff_id)
        if layer is None:
            return None
        layers.append(layer)
    return View(layers)
