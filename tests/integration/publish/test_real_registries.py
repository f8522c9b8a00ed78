"""`push` against the real Distribution registry, alone and behind the rules of Harbor and Artifactory."""

import json
import re
import urllib.request

import pytest

from tests.support.images import TinyImage, digest, python_files
from tests.support.registry_front import ask, manifest_of, put_manifest, tags_of

MANIFEST = re.compile(r"/v2/(.+)/manifests/([^/?]+)")


def push(app, registry, *options, **how):
    return app("push", app.name, "--registry", registry, *options, **how)


def harbor(front):
    """As its middleware does: `contenttrust` on GET and HEAD, and `immutable` on PUT, here for every tag."""

    def intercept(method, path, _headers):
        if not (found := MANIFEST.fullmatch(path)):
            return None
        repository, name = f"{front.behind}/{found[1]}", found[2]
        manifest = ask(repository, f"manifests/{name}")
        if manifest is None:
            return None
        if method == "PUT":
            return None if name.startswith("sha256:") else 412
        signature = ask(repository, f"manifests/{digest(manifest).replace(':', '-')}.sig")
        return None if signature or b"cosign.simplesigning" in manifest else 412

    front.intercept = intercept


def artifactory(front):
    """A virtual repository answers 403 for a manifest that it lacks."""

    def intercept(method, path, _headers):
        found = MANIFEST.fullmatch(path)
        if found and method != "PUT" and ask(f"{front.behind}/{found[1]}", f"manifests/{found[2]}") is None:
            return 403

    front.intercept = intercept


@pytest.fixture
def keys(cosign, tmp_path):
    assert cosign("generate-key-pair", cwd=tmp_path).returncode == 0
    return tmp_path / "cosign.key", tmp_path / "cosign.pub"


def test_harbor_with_signatures_enforced_and_immutable_tags(tiny, front, keys):
    tiny.build()
    harbor(front)
    unsigned = push(tiny, front.address, "--tag", "v1")
    reference = unsigned.stdout.strip()
    assert "from being pulled" in unsigned.stderr
    assert push(tiny, front.address, "--tag", "v1").stdout.strip() == reference
    for _ in range(2):
        signed = push(tiny, front.address, "--tag", "v1", "--key", keys[0])
        assert (signed.stdout.strip(), "warning" in signed.stderr) == (reference, False)
    assert tiny.verify(f"docker://{front.address}/{tiny.name}:v1", "--key", keys[1])["signed_by"]

    tiny.wheel("alpha", "2.0")
    tiny("lock", "--update", "alpha")
    tiny.build()
    assert ":v1" in push(tiny, front.address, "--tag", "v1", "--key", keys[0], expect=3).stderr


def test_artifactory_answers_403_for_what_is_missing(tiny, front, keys):
    tiny.build()
    artifactory(front)
    reference = push(tiny, front.address, "--key", keys[0]).stdout.strip()
    assert tiny.verify(f"docker://{reference}", "--key", keys[1])["signed_by"]
    assert "does not have" in tiny("inspect", f"docker://{front.address}/{tiny.name}:absent", expect=3).stderr

    shared = {"IMAGEBUILDER_SHARED_STORE": f"{front.address}/{tiny.name}-store"}
    tiny("push", tiny.name, "--shared", env=shared)
    fetched = tiny("fetch", tiny.name, env={**shared, "IMAGEBUILDER_CACHE": tiny.folder / "empty"})
    assert "without the shared store" not in fetched.stderr

    # A tag that is there and may not be read is not taken for absent, and written over.
    tag = next(tag for tag in tags_of(f"{front.behind}/{tiny.name}") if re.fullmatch(r"\w{12}-\w{12}", tag))
    front.intercept = lambda method, path, _: method == "GET" and path.endswith(tag) and 403
    front.requests.clear()
    push(tiny, front.address, expect=3)
    assert not [path for method, path in front.requests if method == "PUT" and path.endswith(tag)]


def import_as_enroot(printed):
    """The requests of enroot's docker.sh, by curl's headers. Returns the image's ID and its layers' blobs."""
    host, name, wanted = re.fullmatch(r"docker://([^#]+)#([^:]+):(\S+)\n", printed).groups()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def request(method, path, accept="*/*"):
        asked = urllib.request.Request(f"http://{host}/v2/{name}/{path}", None, {"Accept": accept}, method=method)
        with opener.open(asked) as response:
            return response.read()

    request("HEAD", f"manifests/{wanted}")
    manifest = json.loads(request("GET", f"manifests/{wanted}", "application/vnd.docker.distribution.manifest.v2+json"))
    return manifest["config"]["digest"], [request("GET", f"blobs/{layer['digest']}") for layer in manifest["layers"]]


def test_enroot_can_import_what_was_pushed(tiny, registry):
    built = tiny.build()
    repository, pushed = push(tiny, registry).stdout.strip().split("@")
    printed = tiny("verify", tiny.name, "--print-ref", "enroot").stdout
    assert pushed in printed and import_as_enroot(printed)[0] == built["image_id"]

    # The immutable tag holds OCI's format, as release 0.1 wrote it.
    manifest = manifest_of(repository, pushed) | {"mediaType": "application/vnd.oci.image.manifest.v1+json"}
    manifest["config"]["mediaType"] = "application/vnd.oci.image.config.v1+json"
    for layer in manifest["layers"]:
        layer["mediaType"] = "application/vnd.oci.image.layer.v1.tar+gzip"
    tag = next(tag for tag in tags_of(repository) if re.fullmatch(r"\w{12}-\w{12}", tag))
    put_manifest(repository, tag, manifest)
    ask_enroot = ("verify", tiny.name, "--image", f"docker://{repository}:{tag}", "--print-ref", "enroot")
    assert "imagebuilder push" in tiny(*ask_enroot, expect=3).stderr
    push(tiny, registry)
    assert manifest_of(repository, tag) == manifest
    assert import_as_enroot(tiny(*ask_enroot).stdout)[0] == built["image_id"]


def test_a_base_in_zstd_is_sent_as_enroot_reads_it_and_zot_gets_ocis_format(tiny, registry, front):
    from imagebuilder.model.reference import Reference
    from imagebuilder.tools.registry.writer import RegistryWriter

    base, name = TinyImage([{**python_files(), "/unique": tiny.name}], compression="zstd"), f"{registry}/{tiny.name}-z"
    for blob in (*base.layer_blobs, base.config):
        RegistryWriter(Reference.parse(name)).put_blob(blob)
    put_manifest(name, "1", base.manifest)
    tiny.target("prebuilt = true", base=f"docker://{name}:1")
    tiny("lock")
    reference = push(tiny, registry).stdout.strip()
    printed = tiny("verify", tiny.name, "--image", f"docker://{reference}", "--print-ref", "enroot").stdout
    assert [blob[:2] for blob in import_as_enroot(printed)[1]] == [b"\x1f\x8b"]

    front.intercept = lambda _method, _path, headers: "docker" in headers.get("Content-Type", "") and 415
    reference = push(tiny, f"{front.address}/zot").stdout.strip()
    assert "oci" in manifest_of(*reference.split("@"))["mediaType"]


@pytest.mark.parametrize("mark", [b"\x1f\x8b", b"CycloneDX"], ids=["a layer", "the SBOM"])
def test_a_blob_that_comes_back_changed_fails_every_push(tiny, front, mark):
    tiny.build()

    def alter(method, path, content):
        return content[:-1] + b"?" if "/blobs/sha256" in path and mark in content else content

    front.alter = alter
    for store in (tiny.folder / "a store", tiny.folder / "a store", tiny.folder / "another store"):
        assert "other bytes" in push(tiny, front.address, env={"IMAGEBUILDER_CACHE": store}, expect=3).stderr
    # The base's index came back whole, and names no image.
    assert [tag for tag in tags_of(f"{front.behind}/{tiny.name}") if not tag.endswith(".base-index")] == []


def test_the_shared_store_names_nothing_that_comes_back_changed(tiny, front):
    tiny("lock")
    front.alter = lambda _method, _path, content: content[:-1] + b"?" if content.startswith(b"PK") else content
    shared = {"IMAGEBUILDER_SHARED_STORE": f"{front.address}/{tiny.name}"}
    for _ in range(2):
        assert "other bytes" in tiny("push", tiny.name, "--shared", env=shared, expect=3).stderr
    assert tags_of(f"{front.behind}/{tiny.name}") == set()
