"""Getting an image's layers into a repository while sending, compressing and saving as little as can be."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from imagebuilder.common.digests import short
from imagebuilder.common.errors import ImagebuilderError, Refused, Unavailable
from imagebuilder.image import oci
from imagebuilder.image.image import Image, open_image
from imagebuilder.image.sources.source import DIFF_ID_OF_BLOB
from imagebuilder.image.streams import CHUNK_BYTES, Hashed, counted, decompressed, drain
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.lock import BasePin
from imagebuilder.model.reference import Reference
from imagebuilder.store.records import Record
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import each
from imagebuilder.tools.registry.client import Registry, UnsupportedType
from imagebuilder.tools.registry.writer import RegistryWriter

_READ_BACK = Record("read-back", bool)
"""By repository and digest: True once the blob came back whole, False from its upload until then."""
_GZIP_LAYER_TYPE = f"{oci.PLAIN_LAYER_TYPE}+gzip"
_COPIES_REMEMBERED = 8
_WORKERS = 3

_BASE_BLOBS = Record("base-blobs", list[oci.Descriptor])


class Copy(NamedTuple):
    """A blob that unpacks to a layer, and a repository that had it."""

    blob: oci.Descriptor
    repository: str


_COPIES = Record("layer-copies", list[Copy])


class Sender:
    """For one image and one repository. `sent` lists the layers whose bytes had to travel."""

    def __init__(self, workspace: Workspace, image: Image, base: BasePin, repository: Reference) -> None:
        self._workspace, self._store, self._image = workspace, workspace.store, image
        self._diff_ids = image.config.diff_ids
        self._from_base = _base_copies(workspace, base, image.config.platform)
        self._saving = threading.Lock()
        places = [Reference.parse(copy.repository) for diff_id in self._diff_ids for copy in self._copies(diff_id)]
        self.registry = RegistryWriter(repository, (p.repository for p in places if p.registry == repository.registry))
        self.sent: list[oci.Descriptor] = []

    def send(self) -> bytes:
        """The manifest, which the registry now has under its digest."""
        image, distinct = self._image, list(dict.fromkeys(self._diff_ids))
        # First, so that a registry that refuses us does so before anything is compressed.
        config = oci.Descriptor(oci.CONFIG_TYPE, self.registry.put_blob(image.config_bytes), len(image.config_bytes))
        blobs = dict(zip(distinct, each(self._place, distinct, _WORKERS), strict=True))
        layers = [blobs[diff_id] for diff_id in self._diff_ids]
        try:
            return self._put(_in_dockers_format(config, layers))
        except UnsupportedType:  # zot takes OCI's alone.
            return self._put(oci.Document(2, oci.MANIFEST_TYPE, config=config, layers=layers))

    def _put(self, manifest: oci.Document) -> bytes:
        body = msgspec.json.encode(manifest)
        self.registry.put_manifest(body, manifest.media_type)
        return body

    def require_same(self, manifest: bytes, what: str) -> None:
        """A manifest that the registry has already is taken as this image only if every blob is the right layer."""
        document, name = oci.parse_document(manifest, what), self.registry.reference.name
        found, layers = document.config.digest if document.config else "an index", document.layers or []
        hint = "the tag never moves; if someone overwrote it, delete it in the registry and push again"
        if found != self._image.id or len(layers) != len(self._diff_ids):
            raise Refused(f"{what} is another image: expected {self._image.id}, found {found}", hint=hint)
        self.registry.put_blob(self._image.config_bytes)
        for diff_id, blob in zip(self._diff_ids, layers, strict=True):
            if not self._holds(diff_id, blob) and self._place(diff_id).digest != blob.digest:
                raise Refused(f"{what} has lost its blob {blob.digest}", hint=hint)
            if all(copy.blob.digest != blob.digest for copy in self._copies(diff_id)):
                with self._workspace.progress.task(f"checking {short(blob.digest)} of {name}", blob.size) as task:
                    plain = Hashed(decompressed(counted(self.registry.blob(blob.digest), task)))
                    drain(plain)
                if plain.digest != diff_id:
                    raise Refused(f"{what} has another layer: expected {diff_id}, found {plain.digest}", hint=hint)
                self._remember(diff_id, blob)

    def _copies(self, diff_id: str) -> list[Copy]:
        from_base = [self._from_base[diff_id]] if diff_id in self._from_base else []
        return [*from_base, *(_COPIES.recall(self._store, diff_id) or ())]

    def _remember(self, diff_id: str, blob: oci.Descriptor) -> None:
        described = oci.Descriptor(_oci_type(blob.media_type), blob.digest, blob.size)
        new = Copy(described, self.registry.reference.name)
        known = _COPIES.recall(self._store, diff_id) or []
        if new not in known:
            _COPIES.remember(self._store, diff_id, [new, *known][:_COPIES_REMEMBERED])

    def _place(self, diff_id: str) -> oci.Descriptor:
        blob = self._already_there(diff_id) or self._copy_from_base(diff_id) or self._compress(diff_id)
        self._remember(diff_id, blob)
        return blob

    def _holds(self, diff_id: str, blob: oci.Descriptor) -> bool:
        """Whether the repository has the blob, whole. Each is read once; a vendor's only if we sent it."""
        key = self._key(blob)
        read_back = _READ_BACK.recall(self._store, key)
        is_vendors = diff_id in self._from_base and self._from_base[diff_id].blob.digest == blob.digest
        if read_back or (read_back is None and is_vendors):
            return self.registry.has_blob(blob.digest)
        with self._workspace.progress.task(f"reading back {short(blob.digest)}", blob.size) as task:
            whole = self.registry.serves_blob(blob.digest, task)
        if whole:
            _READ_BACK.remember(self._store, key, True)
        return whole

    def _key(self, blob: oci.Descriptor) -> str:
        return f"{self.registry.reference.name}@{blob.digest}"

    def _already_there(self, diff_id: str) -> oci.Descriptor | None:
        copies = [copy for copy in self._copies(diff_id) if copy.blob.media_type == _GZIP_LAYER_TYPE]
        for blob in {copy.blob.digest: copy.blob for copy in copies}.values():
            if self._holds(diff_id, blob):
                return blob
        here = self.registry.reference
        for blob, name in copies:
            there = Reference.parse(name)
            is_neighbour = there.registry == here.registry and there != here
            if is_neighbour and self.registry.mount(blob.digest, there.repository) and self._holds(diff_id, blob):
                return blob
        return None

    def _copy_from_base(self, diff_id: str) -> oci.Descriptor | None:
        """The vendor's own blobs, which nodes may have already. It also spares a `docker save`."""
        if diff_id not in self._from_base:
            return None
        blob, name = self._from_base[diff_id]
        if blob.media_type != _GZIP_LAYER_TYPE:  # Docker's format has no other kind, and enroot 3 reads no zstd.
            return None
        with self._store.scratch() as folder:
            try:
                with self._workspace.progress.task(f"copying {short(blob.digest)} of the base", blob.size) as task:
                    found = _write(folder / "blob", counted(Registry(Reference.parse(name)).blob(blob.digest), task))
                if found != blob.digest:
                    raise Unavailable(f"asked for {blob.digest}, {name} sent {found}")
            except Unavailable as error:
                self._workspace.progress.warn(f"{error.message}; sending this machine's copy of the layer")
                return None
            return self._upload(blob, folder / "blob")

    def _compress(self, diff_id: str) -> oci.Descriptor:
        position = self._diff_ids.index(diff_id)
        # The engine hands out all layers in one save, which the first reader starts and the others share.
        alone = contextlib.nullcontext() if self._store.has(diff_id) else self._saving
        with self._store.scratch() as folder:
            title = f"compressing layer {position + 1}"
            with alone, self._workspace.progress.task(title) as task, self._image.open_layer(position) as layer:
                digest = _write(folder / "blob", _gzipped(counted(iter(lambda: layer.read(CHUNK_BYTES), b""), task)))
            _require_layer(folder / "blob", diff_id)
            DIFF_ID_OF_BLOB.remember(self._store, digest, diff_id)
            blob = oci.Descriptor(_GZIP_LAYER_TYPE, digest, (folder / "blob").stat().st_size)
            return blob if self._holds(diff_id, blob) else self._upload(blob, folder / "blob")

    def _upload(self, blob: oci.Descriptor, path: Path) -> oci.Descriptor:
        _READ_BACK.remember(self._store, self._key(blob), False)
        title = f"sending and reading back {short(blob.digest)}"
        with self._workspace.progress.task(title, 2 * blob.size) as task, path.open("rb") as file:
            self.registry.upload(blob.digest, file, task)
        _READ_BACK.remember(self._store, self._key(blob), True)
        self.sent.append(blob)
        return blob


def _in_dockers_format(config: oci.Descriptor, layers: Sequence[oci.Descriptor]) -> oci.Document:
    """enroot first asks with no Accept header, and Distribution answers 404 to that for a manifest in OCI's format."""
    return oci.Document(
        2,
        oci.DOCKER_MANIFEST_TYPE,
        config=oci.Descriptor(oci.DOCKER_CONFIG_TYPE, config.digest, config.size),
        layers=[oci.Descriptor(oci.DOCKER_LAYER_TYPE, layer.digest, layer.size) for layer in layers],
    )


def _require_layer(path: Path, diff_id: str) -> None:
    with path.open("rb") as file:
        plain = Hashed(decompressed(iter(lambda: file.read(CHUNK_BYTES), b"")))
        drain(plain)
    if plain.digest != diff_id:
        raise Unavailable(f"the layer {diff_id} was damaged as it was compressed", hint="check the store's disk")


def _base_copies(workspace: Workspace, pin: BasePin, platform: str) -> dict[str, Copy]:
    """By diff ID. The lock pins the base's manifest, so what that says of its blobs needs no second look."""
    if pin.digest is None:
        return {}
    reference = ImageRef(pin.reference).reference().at(pin.digest)
    blobs = _BASE_BLOBS.recall(workspace.store, pin.digest)
    if blobs is None:
        try:
            base = open_image(workspace, ImageRef.remote(reference), platform)
        except ImagebuilderError as error:
            workspace.progress.warn(f"the base: {error.message}; using this machine's copy")
            return {}
        blobs = [oci.Descriptor(_oci_type(blob.media_type), blob.digest, blob.size) for blob in base.descriptors]
        if base.config.diff_ids != pin.diff_ids:
            return {}
        _BASE_BLOBS.remember(workspace.store, pin.digest, blobs)
    name = workspace.settings.mirrored_image(reference).name
    return {diff_id: Copy(blob, name) for diff_id, blob in zip(pin.diff_ids, blobs, strict=False)}


def _oci_type(media_type: str) -> str:
    return oci.PLAIN_LAYER_TYPE + next((f"+{name}" for name in ("gzip", "zstd") if media_type.endswith(name)), "")


def _gzipped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """With no time or name in the header, so the same layer gives the same blob again."""
    from isal import isal_zlib

    compressor = isal_zlib.compressobj(isal_zlib.ISAL_DEFAULT_COMPRESSION, wbits=31)
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


def _write(path: Path, chunks: Iterable[bytes]) -> str:
    hashed = Hashed(chunks)
    with path.open("wb") as file:
        file.writelines(hashed)
    return hashed.digest
