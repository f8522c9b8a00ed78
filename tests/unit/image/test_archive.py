import os

import pytest

from imagebuilder.common.errors import Unavailable
from imagebuilder.image.destinations.archive import write_archive
from imagebuilder.image.image import open_image
from imagebuilder.store.workspace import Workspace
from tests.support.images import TinyImage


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
