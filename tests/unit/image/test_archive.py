import os
import threading

import pytest

from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import Unavailable
from imagebuilder.common.flushing import Flushed
from imagebuilder.image.destinations.archive import write_archive
from imagebuilder.image.destinations.archive_reading import ArchiveReading
from imagebuilder.image.image import open_image
from imagebuilder.store.workspace import Workspace
from tests.support.images import TinyImage, make_tar

MIB = 2**20


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda descriptor: os.pwrite(descriptor, b"?", 1024), "blobs/sha256/.* differs"),
        (lambda descriptor: os.pwrite(descriptor, b"?", 0), "blobs/sha256/.* differs"),
        (lambda descriptor: os.ftruncate(descriptor, os.fstat(descriptor).st_size - 2048), "oci-layout differs"),
    ],
)
def test_an_archive_that_the_disk_changed_does_not_replace_the_old_one(tmp_path, monkeypatch, spoil, message):
    path = tmp_path / "out/image.tar"
    with Workspace.open() as workspace:
        image = open_image(workspace, TinyImage([{"/file": "x"}]).write_oci(tmp_path / "oci"))
        write_archive(workspace.progress, image, "t:latest", path)
        sound = path.read_bytes()
        monkeypatch.setattr(os, "fsync", spoil)
        with pytest.raises(Unavailable, match=message):
            write_archive(workspace.progress, image, "t:latest", path)
    assert os.listdir(path.parent) == ["image.tar"] and path.read_bytes() == sound


@pytest.mark.parametrize(
    ("early_damage", "late_damage"),
    [(None, None), (3 * MIB, None), (None, 1024), (None, 7 * MIB), (None, 6 * MIB - 1)],
    ids=["none", "in what is read early", "beside the header", "in the rest", "where the next header may be beside it"],
)
def test_what_is_read_back_early_joins_up_with_the_rest(tmp_path, monkeypatch, early_damage, late_damage):
    content = b"x" * 8 * MIB
    (tmp_path / "image.tar").write_bytes(make_tar({"layer": content}))
    offsets = []
    nearly_there = threading.Event()
    pread = os.pread

    def watched(descriptor, size, offset):
        offsets.append(offset)
        if offset + size >= 4 * MIB:
            nearly_there.set()
        return pread(descriptor, size, offset)

    monkeypatch.setattr(os, "pread", watched)
    with (tmp_path / "image.tar").open("rb+") as file:
        if early_damage:
            os.pwrite(file.fileno(), b"?", early_damage)
        reading = ArchiveReading(file)
        reading.expect(512)
        with reading.following(Flushed(6 * MIB)):
            nearly_there.wait()
        assert max(offsets) < 4 * MIB
        if late_damage:
            os.pwrite(file.fileno(), b"?", late_damage)
        fault = reading.first_fault({"layer": digest_of(content)})
    if early_damage or late_damage:
        assert fault == "layer differs"
    else:
        assert fault is None and offsets.count(512 + 2 * MIB) == 1
