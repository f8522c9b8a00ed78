"""A squashfs whose /etc/rc gives pyxis no way past the entrypoint, as earlier releases wrote it."""

import json

import pytest

from imagebuilder.common.digests import digest_of
from imagebuilder.image.image import open_image
from imagebuilder.squashfs import export
from imagebuilder.squashfs.receipt import files_path, read_receipt, receipt_path, squashfs_path
from imagebuilder.store.workspace import Workspace
from tests.support.images import TinyImage


@pytest.mark.parametrize(("runtime", "reused"), [({}, True), ({"Entrypoint": ["serve"]}, False)])
def test_it_is_replaced_only_if_its_image_has_an_entrypoint(tmp_path, monkeypatch, runtime, reused):
    source, empty = TinyImage([{"/file": "x"}], runtime=runtime), digest_of(b"")
    path = squashfs_path(tmp_path, source.id)
    path.touch()
    files_path(path).touch()
    about = {"image_id": source.id, "platform": "linux/amd64", "env": {}, "python": None, "python_folders": []}
    receipt_path(path).write_text(json.dumps(dict(about, sha256=empty, size=0, files_sha256=empty, verdict=None)))
    monkeypatch.setattr(export, "_write", lambda *_: None)  # Packing takes sqfstar.
    monkeypatch.setattr(export, "read_back", lambda *_: None)
    with Workspace.open() as workspace:
        image = open_image(workspace, source.write_oci(tmp_path / "oci"))
        assert export.ensure_squashfs(workspace, image, None, tmp_path).reused == reused
    assert read_receipt(path).starts_without_entrypoint == reused
