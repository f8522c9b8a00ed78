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
from imagebuilder.common.progress import Progress
from imagebuilder.image import oci, tar
from imagebuilder.image.image import Image
from imagebuilder.image.sources.layout import blob_file
from imagebuilder.image.streams import CHUNK_BYTES, ChunkReader, Damaged, Hashed, counted, drain
from imagebuilder.model.reference import Reference


def write_archive(progress: Progress, image: Image, name: str, path: Path) -> None:
    """The same image and name give the same bytes. Each layer is checked against its diff ID on the way.

    The file gets its name only once it has been read back.
    """
    encode, diff_ids, reference = msgspec.json.encode, image.config.diff_ids, Reference.parse(name)
    with atomic_file(path) as file, progress.task(f"writing {path.name}") as task:
        sizes = {}
        for diff_id in dict.fromkeys(diff_ids):
            with image.open_layer(diff_ids.index(diff_id)) as layer:
                chunks = counted(iter(lambda: layer.read(CHUNK_BYTES), b""), task)
                sizes[diff_id] = _add(file, blob_file(diff_id), chunks)
        layers = [oci.Descriptor(oci.PLAIN_LAYER_TYPE, diff_id, sizes[diff_id]) for diff_id in diff_ids]
        config = oci.Descriptor(oci.CONFIG_TYPE, image.id, len(image.config_bytes))
        manifest = encode(oci.Document(2, oci.MANIFEST_TYPE, config=config, layers=layers))
        names = {"io.containerd.image.name": str(reference), "org.opencontainers.image.ref.name": str(reference.tag)}
        listed = oci.Descriptor(oci.MANIFEST_TYPE, digest_of(manifest), len(manifest), annotations=names)
        for_docker = {"Config": blob_file(image.id), "RepoTags": [name], "Layers": list(map(blob_file, diff_ids))}
        documents = {
            blob_file(image.id): image.config_bytes,
            blob_file(listed.digest): manifest,
            "index.json": encode(oci.Document(2, oci.INDEX_TYPE, [listed])),
            "manifest.json": encode([for_docker]),
            "oci-layout": b'{"imageLayoutVersion":"1.0.0"}',
        }
        for member, content in documents.items():
            _add(file, member, [content])
        file.write(bytes(2 * tarfile.BLOCKSIZE))
        expected = {blob_file(diff_id): diff_id for diff_id in diff_ids}
        expected |= {member: digest_of(content) for member, content in documents.items()}
        task.status("reading it back")
        _read_back(file, expected, path)


def _read_back(file: BinaryIO, expected: dict[str, str], path: Path) -> None:
    """`expected` has each member's digest."""
    flush_to_disk(file)
    file.seek(0)
    failure, hint = f"{path} did not come back as it was written", "check that disk"
    found = {}
    try:
        for member in tar.members(ChunkReader(iter(lambda: file.read(CHUNK_BYTES), b""))):
            content = Hashed(member.content)
            drain(content)
            found[member.name] = content.digest
    except Damaged as error:
        raise Unavailable(f"{failure}: {error.message}", hint=hint) from None
    if differing := sorted(name for name, _ in expected.items() ^ found.items()):
        raise Unavailable(f"{failure}: {differing[0]} differs", hint=hint)


def _add(file: BinaryIO, name: str, chunks: Iterable[bytes]) -> int:
    """The size is known only afterwards. GNU's header, unlike pax's, is one block whatever the size."""
    header, start = tarfile.TarInfo(name), file.tell()
    file.write(bytes(tarfile.BLOCKSIZE))
    header.size = sum(map(file.write, chunks))
    file.write(bytes(-header.size % tarfile.BLOCKSIZE))
    end = file.tell()
    file.seek(start)
    file.write(header.tobuf(tarfile.GNU_FORMAT))
    file.seek(end)
    return header.size
