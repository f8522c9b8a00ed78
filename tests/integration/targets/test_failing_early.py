"""What would waste hours stops a shipped target before anything compiles."""

import hashlib
import json
import socket

import pytest

from tests.support.engine import docker
from tests.support.images import TinyImage, python_files
from tests.support.servers import FileServer
from tests.support.shipped import ShippedCopy

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"


class MockRegistry(FileServer):
    """Serves `documents`, by the last part of their path, for any repository."""

    def __init__(self, folder):
        super().__init__(folder)
        self.address, self.documents, self.intercept = self.url.removeprefix("http://"), {}, self._answer

    def publish(self, tag, platform):
        """An index with one image. Returns that image's digest."""
        layout = self.folder / tag
        TinyImage([{**python_files(), "/tag": tag}], platform=platform).write_oci(layout)
        self.documents |= {f"sha256:{blob.name}": blob.read_bytes() for blob in (layout / "blobs/sha256").iterdir()}
        (image,) = json.loads((layout / "index.json").read_text())["manifests"]
        image["platform"] = dict(zip(("os", "architecture"), platform.split("/"), strict=True))
        index = json.dumps({"schemaVersion": 2, "mediaType": INDEX, "manifests": [image]}).encode()
        self.documents[tag] = self.documents[f"sha256:{hashlib.sha256(index).hexdigest()}"] = index
        return image["digest"]

    def _answer(self, handler):
        body = b"{}" if handler.path == "/v2/" else self.documents.get(handler.path.rpartition("/")[2])
        handler.send_response(200 if body else 404)
        handler.send_header("Content-Type", INDEX if b'"manifests"' in (body or b"") else MANIFEST)
        handler.send_header("Content-Length", str(len(body or b"")))
        handler.end_headers()
        handler.wfile.write(body or b"")
        return True


@pytest.fixture
def hub(tmp_path, engine):
    server = MockRegistry(tmp_path / "hub")
    yield server
    server.stop()


@pytest.fixture
def closed_port():
    """Bound, so that nothing else takes it, and not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def shipped(folder, target, registry, rest):
    mirrors = f"docker.io/={registry}/,https://=http://{rest}/"
    return ShippedCopy(folder, target, {"IMAGEBUILDER_MIRRORS": mirrors, "PIP_INDEX_URL": f"http://{rest}/simple"})


def test_with_no_way_to_its_sources_it_says_what_it_needs(engine, tmp_path, closed_port):
    project = shipped(tmp_path, "kimik3-mi300x", closed_port, closed_port)
    before = project.lock()

    message = project("build", expect=3).stderr

    for needed in ("rocm/vllm-dev", *(f"{name}:" for name in project.components.keys() - {"flydsl"})):
        assert needed in message
    assert "IMAGEBUILDER_MIRRORS=https://github.com/=" in message
    assert "IMAGEBUILDER_MIRRORS=docker.io/=" in message
    assert "building" not in message
    assert project.lock() == before


def test_a_purged_nightly_is_reported_as_gone_and_no_tag_stands_in(tmp_path, hub, closed_port):
    hub.publish("nightly", "linux/amd64")
    project = shipped(tmp_path, "kimik3-mi355x", hub.address, closed_port)

    message = project("build", expect=3).stderr

    assert "IMAGEBUILDER_MIRRORS" in message and "lock --update base" in message
    assert {path.rpartition("/")[2] for path in hub.requests if "manifests" in path} == {
        project.table["base"].partition("@")[2]
    }


def test_a_base_that_was_purged_after_locking_stops_the_build(tmp_path, hub, closed_port):
    hub.publish("nightly-1", "linux/amd64")
    project = shipped(tmp_path, "purged", hub.address, closed_port)
    project.table = {"hardware": "mi355x", "base": "vllm/vllm-openai-rocm:nightly-1"}
    project("lock")
    hub.documents.clear()
    hub.publish("nightly", "linux/amd64")
    hub.requests.clear()

    message = project("build", expect=3).stderr

    assert "is gone" in message and "IMAGEBUILDER_MIRRORS" in message and "lock --update base" in message
    assert not any("nightly" in path for path in hub.requests)


def test_gb200_refuses_a_base_that_is_only_for_amd64(tmp_path, hub, closed_port):
    hub.publish("v0.18.0-cu130", "linux/amd64")
    project = shipped(tmp_path, "kimik25-gb200", hub.address, closed_port)
    before = project.lock()

    message = project("lock", expect=1).stderr

    assert "linux/arm64" in message and "linux/amd64" in message
    assert project.lock() == before


def test_an_amd64_image_is_not_started_for_an_arm64_target(tmp_path, unique_name):
    arm, amd = unique_name("arm"), unique_name("amd")
    for name, platform in ((arm, "linux/arm64"), (amd, "linux/amd64")):
        TinyImage([{"/a": arm}], platform=platform).write_archive(tmp_path / name, f"{name}:latest")
        docker("load", "--input", tmp_path / name)
    project = ShippedCopy(tmp_path, "head")
    project.table = {"hardware": "cpu", "platform": "linux/arm64", "base": arm, "prebuilt": True}
    project("lock")

    refused = project("exec", "--image", amd, "--", "true", expect=1)

    assert "linux/arm64" in refused.text and "linux/amd64" in refused.text
