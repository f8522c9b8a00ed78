"""Getting an image's layers into a repository while sending, compressing and saving as little as can be."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from imagebuilder.common.digests import short
from imagebuilder.common.errors import ImagebuilderError, Refused, Unavailable
from imagebuilder.image import oci
from imagebuilder.image.destinations.gzipping import GZIPPED, write_gzipped
from imagebuilder.image.image import Image, open_image
from imagebuilder.image.sources.source import DIFF_ID_OF_BLOB
from imagebuilder.image.streams import Hashed, chunks_of, counted, diff_id_of
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.lock import BasePin
from imagebuilder.model.reference import Reference
from imagebuilder.store.records import Record
from imagebuilder.store.store import Corrupt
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
"""By diff ID: where the layer was last sent."""


class Sender:
    """Sends one image to one repository. `sent` lists the layers whose bytes had to travel."""

    def __init__(self, workspace: Workspace, image: Image, base: BasePin, repository: Reference) -> None:
        self._workspace = workspace
        self._store = workspace.store
        self._image = image
        self._diff_ids = image.config.diff_ids
        self._from_base = _base_copies(workspace, base, image.config.platform)
        self._saving = threading.Lock()
        self.registry = RegistryWriter(repository, self._known_repositories(repository.registry))
        self.sent: list[oci.Descriptor] = []

    def send(self) -> bytes:
        """Send the image, and return its manifest, which the registry now has under its digest."""
        config_bytes = self._image.config_bytes
        # First, so that a registry that refuses us does so before anything is compressed.
        config = oci.Descriptor(oci.CONFIG_TYPE, self.registry.put_blob(config_bytes), len(config_bytes))
        distinct = list(dict.fromkeys(self._diff_ids))
        blobs = dict(zip(distinct, each(self._place, distinct, _WORKERS), strict=True))
        layers = [blobs[diff_id] for diff_id in self._diff_ids]
        try:
            return self._put(_in_dockers_format(config, layers))
        except UnsupportedType:  # zot takes OCI's alone.
            return self._put(oci.Document(2, oci.MANIFEST_TYPE, config=config, layers=layers))

    def require_same(self, manifest: bytes, what: str) -> None:
        """Refuse a manifest that the registry has already, unless its config and every layer are this image's."""
        document = oci.parse_document(manifest, what)
        layers = document.layers or []
        found = "an index"
        if document.config:
            found = document.config.digest
        hint = "the tag never moves; if someone overwrote it, delete it in the registry and push again"
        if found != self._image.id or len(layers) != len(self._diff_ids):
            raise Refused(f"{what} is another image: expected {self._image.id}, found {found}", hint=hint)
        self.registry.put_blob(self._image.config_bytes)
        pairs = list(zip(self._diff_ids, layers, strict=True))
        held = each(lambda pair: self._holds(*pair), pairs, _WORKERS)
        for (diff_id, blob), is_held in zip(pairs, held, strict=True):
            if not is_held and self._place(diff_id).digest != blob.digest:
                raise Refused(f"{what} has lost its blob {blob.digest}", hint=hint)
            if all(copy.blob.digest != blob.digest for copy in self._copies(diff_id)):
                found = self._download_diff_id(blob)
                if found != diff_id:
                    raise Refused(f"{what} has another layer: expected {diff_id}, found {found}", hint=hint)
                self._remember(diff_id, blob)

    def _put(self, manifest: oci.Document) -> bytes:
        body = msgspec.json.encode(manifest)
        self.registry.put_manifest(body, manifest.media_type)
        return body

    def _download_diff_id(self, blob: oci.Descriptor) -> str:
        """Download a blob of the repository, and return the diff ID that it unpacks to."""
        title = f"checking {short(blob.digest)} of {self.registry.reference.name}"
        with self._workspace.progress.task(title, blob.size) as task:
            return diff_id_of(counted(self.registry.blob(blob.digest), task))

    def _known_repositories(self, registry: str) -> list[str]:
        """Return the repositories on a registry that had one of the layers, and so may be mounted from."""
        repositories = []
        for diff_id in self._diff_ids:
            for copy in self._copies(diff_id):
                reference = Reference.parse(copy.repository)
                if reference.registry == registry:
                    repositories.append(reference.repository)
        return repositories

    def _copies(self, diff_id: str) -> list[Copy]:
        """Return the blobs that are known to unpack to a layer."""
        copies = _COPIES.recall(self._store, diff_id) or []
        if diff_id in self._from_base:
            return [self._from_base[diff_id], *copies]
        return copies

    def _remember(self, diff_id: str, blob: oci.Descriptor) -> None:
        """Record that this repository has a blob that unpacks to a layer."""
        described = oci.Descriptor(_oci_type(blob.media_type), blob.digest, blob.size)
        new = Copy(described, self.registry.reference.name)
        known = _COPIES.recall(self._store, diff_id) or []
        if new not in known:
            _COPIES.remember(self._store, diff_id, [new, *known][:_COPIES_REMEMBERED])

    def _place(self, diff_id: str) -> oci.Descriptor:
        """Get a layer into the repository in the cheapest way that works, and return its blob."""
        blob = (
            self._already_there(diff_id)
            or self._copy_from_base(diff_id)
            or self._send_stored(diff_id)
            or self._compress(diff_id)
        )
        self._remember(diff_id, blob)
        return blob

    def _holds(self, diff_id: str, blob: oci.Descriptor) -> bool:
        """Return whether the repository has the blob, whole. Each is read once; a vendor's only if we sent it."""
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
        """Return a blob of the layer that the repository has, or can mount from another on the same registry."""
        copies = [copy for copy in self._copies(diff_id) if copy.blob.media_type == _GZIP_LAYER_TYPE]
        distinct = {copy.blob.digest: copy.blob for copy in copies}
        for blob in distinct.values():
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
        """Send the vendor's own blob, which nodes may have already. That also spares a `docker save`."""
        if diff_id not in self._from_base:
            return None
        blob, name = self._from_base[diff_id]
        if blob.media_type != _GZIP_LAYER_TYPE:  # Docker's format has no other kind, and enroot 3 reads no zstd.
            return None
        with self._store.scratch() as folder:
            try:
                with self._workspace.progress.task(f"copying {short(blob.digest)} of the base", blob.size) as task:
                    chunks = Registry(Reference.parse(name)).blob(blob.digest)
                    found = _write(folder / "blob", counted(chunks, task))
                if found != blob.digest:
                    raise Unavailable(f"asked for {blob.digest}, {name} sent {found}")
            except Unavailable as error:
                self._workspace.progress.warn(f"{error.message}; sending this machine's copy of the layer")
                return None
            return self._upload(blob, folder / "blob")

    def _send_stored(self, diff_id: str) -> oci.Descriptor | None:
        """Send the blob that the build made of a layer, if the store still has it."""
        digest = GZIPPED.recall(self._store, diff_id)
        if digest is None or not self._store.has(digest):
            return None
        try:
            path = self._store.path(digest)
        except Corrupt:
            return None
        return self._send_gzipped(diff_id, digest, path)

    def _compress(self, diff_id: str) -> oci.Descriptor:
        """Send this machine's copy of a layer, compressed."""
        position = self._diff_ids.index(diff_id)
        turn: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
        if not self._store.has(diff_id):
            # The engine hands out all layers in one save, which the first reader starts and the others share.
            turn = self._saving
        with self._store.scratch() as folder:
            path = folder / "blob"
            title = f"compressing layer {position + 1}"
            with turn, self._workspace.progress.task(title) as task, self._image.open_layer(position) as layer:
                digest = write_gzipped(counted(chunks_of(layer), task), diff_id, path)
            return self._send_gzipped(diff_id, digest, path)

    def _send_gzipped(self, diff_id: str, digest: str, path: Path) -> oci.Descriptor:
        """Send a file that was seen to unpack to a layer, unless the repository has it."""
        DIFF_ID_OF_BLOB.remember(self._store, digest, diff_id)
        blob = oci.Descriptor(_GZIP_LAYER_TYPE, digest, path.stat().st_size)
        if self._holds(diff_id, blob):
            return blob
        return self._upload(blob, path)

    def _upload(self, blob: oci.Descriptor, path: Path) -> oci.Descriptor:
        """Upload a blob, which the registry client reads back."""
        _READ_BACK.remember(self._store, self._key(blob), False)
        title = f"sending and reading back {short(blob.digest)}"
        with self._workspace.progress.task(title, 2 * blob.size) as task, path.open("rb") as file:
            self.registry.upload(blob.digest, file, task)
        _READ_BACK.remember(self._store, self._key(blob), True)
        self.sent.append(blob)
        return blob


def _in_dockers_format(config: oci.Descriptor, layers: Sequence[oci.Descriptor]) -> oci.Document:
    """Return a manifest in Docker's format, which enroot needs.

    enroot first asks with no Accept header, and Distribution answers 404 to that for a manifest in OCI's format.
    """
    return oci.Document(
        2,
        oci.DOCKER_MANIFEST_TYPE,
        config=oci.Descriptor(oci.DOCKER_CONFIG_TYPE, config.digest, config.size),
        layers=[oci.Descriptor(oci.DOCKER_LAYER_TYPE, layer.digest, layer.size) for layer in layers],
    )


def _base_copies(workspace: Workspace, pin: BasePin, platform: str) -> dict[str, Copy]:
    """Return the blobs of the base in its own registry, by diff ID.

    The lock pins the base's manifest, so what that says of its blobs needs no second look.
    """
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
    """Return OCI's spelling of a layer's media type."""
    for compression in ("gzip", "zstd"):
        if media_type.endswith(compression):
            return f"{oci.PLAIN_LAYER_TYPE}+{compression}"
    return oci.PLAIN_LAYER_TYPE


def _write(path: Path, chunks: Iterable[bytes]) -> str:
    """Write a file, and return its digest."""
    hashed = Hashed(chunks)
    with path.open("wb") as file:
        file.writelines(hashed)
    return hashed.digest
