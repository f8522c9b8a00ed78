"""What lies beside an image in an archive or an index, and is no image."""

import json

import pytest

from imagebuilder.common.errors import Unavailable
from imagebuilder.image.image import open_image
from imagebuilder.image.sources.engine_save import read_save
from tests.support.cli import imagebuilder
from tests.support.images import INDEX_TYPE, MANIFEST_TYPE, TinyImage, descriptor, digest, make_tar, write_layout
from tests.support.mock_registry import MockRegistry

IMAGE = TinyImage([{"/file": "x"}], platform="linux/arm64")
BUNDLE = "application/vnd.dev.sigstore.bundle.v0.3+json"
EMPTY, IMAGE_CONFIG = "application/vnd.oci.empty.v1+json", "application/vnd.oci.image.config.v1+json"
# The config's type and bytes, the layer's type and bytes, and what the index says of it.
OTHERS = {
    "Docker 29's bundle": (EMPTY, b"{}", BUNDLE, b"{}", {"annotations": {"io.containerd.manifest.subject": IMAGE.id}}),
    "a bundle with no note": (EMPTY, b"{}", BUNDLE, b"{}", {}),
    "cosign's signature": (
        IMAGE_CONFIG,
        b'{"rootfs": {"type": "layers"}}',
        "application/vnd.dev.cosign.simplesigning.v1+json",
        b'{"critical": {}}',
        {},
    ),
    "a chart": ("application/vnd.cncf.helm.config.v1+json", b'{"name": "c"}', "application/x.tar+gzip", b"\x01", {}),
    "a text": (EMPTY, b"{}", "text/spdx", b"SPDXVersion: SPDX-2.3\n" * 40, {"artifactType": "text/spdx"}),
}


@pytest.fixture(params=OTHERS)
def beside(request):
    """The blobs, and the entries of an index that lists the other thing first."""
    config_type, config, layer_type, layer, said = OTHERS[request.param]
    parts = {"config": descriptor(config_type, config), "layers": [descriptor(layer_type, layer)]}
    other = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, **parts}).encode()
    blobs = {**IMAGE.blobs, **{digest(blob): blob for blob in (config, layer, other)}}
    return blobs, [descriptor(MANIFEST_TYPE, other, **said), descriptor(MANIFEST_TYPE, IMAGE.manifest)]


def test_in_a_layout_and_in_a_registry(workspace, beside, tmp_path):
    blobs, entries = beside
    assert open_image(workspace, write_layout(tmp_path / "oci", blobs, entries)).id == IMAGE.id
    index = json.dumps({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": entries}).encode()
    with MockRegistry() as registry:
        registry.blobs |= {**blobs, digest(index): index}
        name = f"docker://{registry.address}/team/image@"
        assert open_image(workspace, name + digest(index)).id == IMAGE.id
        with pytest.raises(Unavailable, match="holds no image"):
            open_image(workspace, name + entries[0]["digest"])


def test_in_what_the_engine_saves(workspace, beside):
    blobs, entries = beside
    files = {f"blobs/sha256/{name[7:]}": blob for name, blob in blobs.items()}
    files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": entries})

    class Engine:
        uses_containerd = True

        def save(self, _image):
            return iter([make_tar(files)])

    workspace.engine = Engine()
    assert [image.id for image in read_save(workspace, "image", digest(IMAGE.manifest), None)] == [IMAGE.id]
    files[f"blobs/sha256/{IMAGE.diff_ids[0][7:]}"] = b"no tar" * 200
    for index in (workspace.store.root / "index").iterdir():
        index.unlink()
    with pytest.raises(Unavailable, match="not a tar archive"):
        read_save(workspace, "image", digest(IMAGE.manifest), None)


def test_an_image_of_another_platform_than_the_one_asked_for_is_an_error(tmp_path):
    archive = IMAGE.write_archive(tmp_path / "image.tar")
    with MockRegistry() as registry:
        for arguments in (("inspect", archive), ("inspect", registry.add("v1", IMAGE)), ("diff", archive, archive)):
            assert "offers linux/arm64" in imagebuilder(*arguments, "--platform", "linux/amd64", expect=1).stderr
    assert "linux/arm64" in imagebuilder("inspect", archive, "--platform", "linux/arm64").stdout
