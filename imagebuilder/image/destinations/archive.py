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
from imagebuilder.common.progress import Progress, Task
from imagebuilder.image import oci, tar
from imagebuilder.image.image import Image
from imagebuilder.image.sources.layout import LAYOUT_VERSION, blob_file
from imagebuilder.image.streams import ChunkReader, Damaged, Hashed, chunks_of, counted, drain
from imagebuilder.model.reference import Reference


def write_archive(progress: Progress, image: Image, name: str, path: Path) -> None:
    """Write an image to a file. The same image and name give the same bytes.

    Each layer is checked against its diff ID on the way, and the file gets its name only once it has been read back.
    """
    reference = Reference.parse(name)
    with atomic_file(path) as file, progress.task(f"writing {path.name}") as task:
        layers = _add_layers(file, image, task)
        documents = _documents(image, layers, name, reference)
        for member, content in documents.items():
            _add(file, member, [content])
        file.write(bytes(2 * tarfile.BLOCKSIZE))

        expected = {blob_file(layer.digest): layer.digest for layer in layers}
        expected |= {member: digest_of(content) for member, content in documents.items()}
        task.status("reading it back")
        _read_back(file, expected, path)


def _add_layers(file: BinaryIO, image: Image, task: Task) -> list[oci.Descriptor]:
    """Write each distinct layer once, uncompressed, and return the descriptors of all."""
    diff_ids = image.config.diff_ids
    sizes = {}
    for diff_id in dict.fromkeys(diff_ids):
        with image.open_layer(diff_ids.index(diff_id)) as layer:
            sizes[diff_id] = _add(file, blob_file(diff_id), counted(chunks_of(layer), task))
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


def _read_back(file: BinaryIO, expected: dict[str, str], path: Path) -> None:
    """Raise unless the file holds exactly the expected members. `expected` has each one's digest."""
    flush_to_disk(file)
    file.seek(0)
    failure = f"{path} did not come back as it was written"
    hint = "check that disk"
    found = {}
    try:
        for member in tar.members(ChunkReader(chunks_of(file))):
            content = Hashed(member.content)
            drain(content)
            found[member.name] = content.digest
    except Damaged as error:
        raise Unavailable(f"{failure}: {error.message}", hint=hint) from None
    differing = [name for name in expected | found if expected.get(name) != found.get(name)]
    if differing:
        raise Unavailable(f"{failure}: {min(differing)} differs", hint=hint)


def _add(file: BinaryIO, name: str, chunks: Iterable[bytes]) -> int:
    """Write a member, and return its size.

    The size is known only afterwards, so a block is left for the header. GNU's, unlike pax's, is always one block.
    """
    header = tarfile.TarInfo(name)
    start = file.tell()
    file.write(bytes(tarfile.BLOCKSIZE))
    header.size = sum(map(file.write, chunks))
    file.write(bytes(-header.size % tarfile.BLOCKSIZE))
    end = file.tell()
    file.seek(start)
    file.write(header.tobuf(tarfile.GNU_FORMAT))
    file.seek(end)
    return header.size
