"""An image as one file that is both an OCI layout and what `docker load` reads."""

from __future__ import annotations

import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import msgspec

from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import Unavailable
from imagebuilder.common.files import atomic_file, flush_to_disk
from imagebuilder.common.flushing import flushing
from imagebuilder.common.progress import Progress, Task
from imagebuilder.image import oci
from imagebuilder.image.destinations.archive_reading import ArchiveReading
from imagebuilder.image.image import Image
from imagebuilder.image.sources.layout import LAYOUT_VERSION, blob_file
from imagebuilder.image.streams import Damaged, counted, read_ahead
from imagebuilder.model.reference import Reference


class _CameBackWrong(Unavailable):
    """A new archive does not hold what it should."""


def write_archive(progress: Progress, image: Image, name: str, path: Path) -> None:
    """Write an image to a file. The same image and name give the same bytes.

    The file gets its name only once it has been read back, which compares each layer with its diff ID.
    """
    try:
        _write(progress, image, name, path, checked=False)
    except (Damaged, _CameBackWrong):
        # Hashing the layers on the way gets round a damaged copy in the store, or else names the cause.
        _write(progress, image, name, path, checked=True)


def _write(progress: Progress, image: Image, name: str, path: Path, *, checked: bool) -> None:
    reference = Reference.parse(name)
    with atomic_file(path) as file, progress.task(f"writing {path.name}") as task:
        reading = ArchiveReading(file)
        with flushing(Path(file.name)) as flushed, reading.following(flushed):
            layers = _add_layers(file, reading, image, task, checked)
        documents = _documents(image, layers, name, reference)
        for member, content in documents.items():
            _add(file, reading, member, [content])
        file.write(bytes(2 * tarfile.BLOCKSIZE))

        expected = {blob_file(layer.digest): layer.digest for layer in layers}
        expected |= {member: digest_of(content) for member, content in documents.items()}
        task.status("reading it back")
        flush_to_disk(file)
        if fault := reading.first_fault(expected):
            raise _CameBackWrong(f"{path} did not come back as it was written: {fault}", hint="check that disk")


def _add_layers(
    file: BinaryIO, reading: ArchiveReading, image: Image, task: Task, checked: bool
) -> list[oci.Descriptor]:
    """Write each distinct layer once, uncompressed, and return the descriptors of all."""
    diff_ids = image.config.diff_ids
    positions = {diff_id: diff_ids.index(diff_id) for diff_id in diff_ids}
    if not checked:
        image.fetch_layers(positions.values())
    sizes = {}
    for diff_id, position in positions.items():
        chunks = read_ahead(image.layer_chunks(position, checked=checked))
        sizes[diff_id] = _add(file, reading, blob_file(diff_id), counted(chunks, task))
    return [oci.Descriptor(oci.PLAIN_LAYER_TYPE, diff_id, sizes[diff_id]) for diff_id in diff_ids]


def _documents(image: Image, layers: list[oci.Descriptor], name: str, reference: Reference) -> dict[str, bytes]:
    """Return every file of the archive but the layers, by path."""
    encode = msgspec.json.encode
    config = oci.Descriptor(oci.CONFIG_TYPE, image.id, len(image.config_bytes))
    manifest = encode(oci.Document(2, oci.MANIFEST_TYPE, config=config, layers=layers))
    names = {"io.containerd.image.name": str(reference), "org.opencontainers.image.ref.name": str(reference.tag)}
    listed = oci.Descriptor(oci.MANIFEST_TYPE, digest_of(manifest), len(manifest), annotations=names)
    layer_files = [blob_file(layer.digest) for layer in layers]
    for_docker = {"Config": blob_file(image.id), "RepoTags": [name], "Layers": layer_files}
    return {
        blob_file(image.id): image.config_bytes,
        blob_file(listed.digest): manifest,
        "index.json": encode(oci.Document(2, oci.INDEX_TYPE, [listed])),
        "manifest.json": encode([for_docker]),
        "oci-layout": LAYOUT_VERSION,
    }


def _add(file: BinaryIO, reading: ArchiveReading, name: str, chunks: Iterable[bytes]) -> int:
    """Write a member, and return its size.

    The size is known only afterwards, so a block is left for the header. GNU's, unlike pax's, is always one block.
    """
    header = tarfile.TarInfo(name)
    start = file.tell()
    file.write(bytes(tarfile.BLOCKSIZE))
    content = reading.expect(file.tell())
    header.size = sum(map(file.write, chunks))
    content.end = file.tell()
    file.write(bytes(-header.size % tarfile.BLOCKSIZE))
    end = file.tell()
    file.seek(start)
    file.write(header.tobuf(tarfile.GNU_FORMAT))
    file.seek(end)
    return header.size
