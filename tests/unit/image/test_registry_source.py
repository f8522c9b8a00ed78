import base64
import json
import os
import ssl
import subprocess

import pytest

from imagebuilder.common.errors import BadInput, NotFound, Refused, Unavailable
from imagebuilder.image.image import open_image
from imagebuilder.image.streams import Damaged
from imagebuilder.tools.network import http
from tests.support.cli import imagebuilder
from tests.support.images import TinyImage, digest, make_tar
from tests.support.mock_registry import MockRegistry

BASE = {"base": os.urandom(5000)}
IMAGE = TinyImage([BASE, {"added": "x"}], compression="gzip")
LOGIN = "someone:pass:word-1234"


@pytest.fixture
def registry():
    with MockRegistry() as server:
        server.ref = server.add("v1", IMAGE)
        yield server


@pytest.fixture
def pauses(monkeypatch):
    seconds = []
    monkeypatch.setattr(http.time, "sleep", seconds.append)
    return seconds


@pytest.fixture
def docker_config(tmp_path):
    (tmp_path / "docker").mkdir()
    return lambda **config: (tmp_path / "docker/config.json").write_text(json.dumps(config))


def test_with_the_base_indexed_only_the_added_layer_is_read(workspace, registry, oci):
    open_image(workspace, oci(BASE)).view()
    assert open_image(workspace, registry.ref).view().listdir("/") == ["added", "base"]
    assert sum(r.sent for r in registry.requests) == len(IMAGE.manifest + IMAGE.config + IMAGE.layer_blobs[1])


def test_a_blob_that_only_claims_to_be_an_indexed_layer_is_found_on_request_and_remembered(workspace, registry):
    open_image(workspace, registry.ref).view()
    forged = TinyImage([BASE])
    forged.layer_blobs = [make_tar({"base": "forged"})]
    ref = registry.add("forged", forged)
    with pytest.raises(Damaged, match="altered"):
        open_image(workspace, ref).confirm_layers(in_registry_too=True)
    with pytest.raises(Damaged, match="altered"):
        open_image(workspace, ref).view()


def test_an_index_gives_the_platforms_own_digest_under_the_unmirrored_name(workspace, registry):
    arm = TinyImage([{"arm": ""}], platform="linux/arm64")
    registry.add("both", IMAGE, arm)
    workspace.settings.mirrors["registry.invalid/"] = f"{registry.address}/"
    image = open_image(workspace, "docker://registry.invalid/team/image:both", "linux/arm64")
    assert str(image.registry_reference) == f"registry.invalid/team/image@{digest(arm.manifest)}"
    with pytest.raises(Refused, match="no image for linux/arm64; it offers linux/amd64"):
        open_image(workspace, registry.add("amd", IMAGE, as_index=True), "linux/arm64")


def test_offline_asks_nothing(workspace, registry):
    workspace.offline = True
    with pytest.raises(Unavailable, match="offline"):
        open_image(workspace, registry.ref)
    assert registry.requests == []


def test_two_429s_are_waited_out(workspace, registry, pauses):
    registry.refusals = [(429, {"Retry-After": "7"})] * 2
    assert open_image(workspace, registry.ref).id == IMAGE.id
    assert pauses == [7, 7]


def test_rate_limit_refused_login_and_missing_image_are_different_errors(workspace, registry, pauses):
    with pytest.raises(NotFound, match="manifest unknown"):
        open_image(workspace, registry.ref.replace("v1", "gone"))
    registry.login = LOGIN
    with pytest.raises(http.Denied, match="refused access"):
        open_image(workspace, registry.ref)
    assert pauses == []
    for delay, asked in (("1", http.ATTEMPTS), ("3600", 1)):
        registry.refusals, registry.requests = [(429, {"Retry-After": delay})] * 20, []
        with pytest.raises(http.RateLimited, match="rate limit"):
            open_image(workspace, registry.ref)
        assert len(registry.requests) == asked


@pytest.mark.parametrize("scheme", ["Bearer", "Basic"])
def test_a_login_from_dockers_config_and_a_token_that_expires(workspace, registry, docker_config, scheme):
    registry.login, registry.scheme = LOGIN, scheme
    docker_config(
        auths={f"https://{registry.address}/v1/": {"auth": base64.b64encode(LOGIN.encode()).decode()}, "x.invalid": 5},
        credHelpers={"unused.invalid": "", "other.invalid": "absent"},
    )
    image = open_image(workspace, registry.ref)
    registry.token = "second-token"
    assert image.view().get("/added")


def test_an_expired_token_is_renewed_where_the_first_came_from(workspace, registry):
    registry.login = ""
    image = open_image(workspace, registry.ref)
    registry.token, registry.realm = "second-token", f"http://{registry.address}/members-only"
    assert image.view().get("/added")


def test_a_login_from_the_environment(workspace, registry, monkeypatch):
    registry.login = LOGIN
    auths = {registry.address: {"auth": base64.b64encode(LOGIN.encode()).decode()}}
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", json.dumps({"auths": auths}))
    assert open_image(workspace, registry.ref).id == IMAGE.id


def certified(path):
    """A server's context. Its certificate, which is its own authority, is `path` with .crt."""
    key, certificate = path.with_suffix(".key"), path.with_suffix(".crt")
    request = f"req -x509 -nodes -newkey ed25519 -subj /CN={path.name} -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


def test_a_registrys_certificates_add_to_the_systems(workspace, registry, tmp_path, monkeypatch):
    folder = tmp_path / "docker/certs.d" / registry.address
    folder.mkdir(parents=True)
    public, private, _ = certified(tmp_path / "public"), certified(folder / "private"), certified(folder / "client")
    private.verify_mode = ssl.CERT_REQUIRED
    private.load_verify_locations((folder / "client.crt").rename(folder / "client.cert"))

    def open_through(context):
        with MockRegistry(tls=context) as other:
            other.add("v1", IMAGE)
            registry.refusals = [(307, {"Location": f"https://{other.address}/manifests/v1"})]
            return open_image(workspace, registry.ref).id

    with pytest.raises(Unavailable, match="certificate verify failed"):
        open_through(public)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "public.crt"))  # Where OpenSSL finds the system's.
    assert open_through(public) == open_through(private) == IMAGE.id
    (folder / "client.key").unlink()
    with pytest.raises(BadInput, match=r"client\.cert"):
        open_through(private)


def test_a_login_from_a_helper(workspace, registry, docker_config, tmp_path, monkeypatch):
    helper = tmp_path / "docker-credential-test"
    answer = json.dumps({"Username": "someone", "Secret": "pass:word-1234"})
    helper.write_text(f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {registry.address}' ] && echo '{answer}'\n")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    registry.login = LOGIN
    docker_config(credsStore="absent", credHelpers={registry.address: "test"})
    assert open_image(workspace, registry.ref).id == IMAGE.id


@pytest.mark.parametrize("helper", ["", "absent"])
def test_a_broken_helper_matters_only_where_a_login_is_needed(workspace, registry, docker_config, helper):
    docker_config(credHelpers={registry.address: helper})
    registry.login = ""
    assert open_image(workspace, registry.ref).id == IMAGE.id
    registry.login = LOGIN
    message = imagebuilder("inspect", registry.ref, expect=3).stderr
    assert "credHelpers entry" in message and registry.address in message


def test_a_login_does_not_follow_a_redirect_to_another_server(workspace, registry, docker_config):
    registry.login, registry.scheme = LOGIN, "Basic"
    docker_config(auths={registry.address: {"auth": base64.b64encode(LOGIN.encode()).decode()}})
    image = open_image(workspace, registry.ref)
    with MockRegistry() as storage:
        storage.add("v1", IMAGE)
        registry.refusals = [(307, {"Location": f"http://{storage.address}/blobs/{digest(IMAGE.layer_blobs[0])}"})]
        assert image.view(1).get("/base")
    assert ["Authorization" in request.headers for request in storage.requests] == [False]


@pytest.mark.parametrize("honours_range", [True, False])
def test_a_cut_layer_is_resumed(workspace, registry, pauses, honours_range):
    image = open_image(workspace, registry.ref)
    registry.cuts, registry.honours_range = [1000, 1500], honours_range
    assert image.view(1).get("/base").digest == digest(BASE["base"])


def test_a_layer_that_never_comes_whole(workspace, registry, pauses):
    image = open_image(workspace, registry.ref)
    registry.cuts = [100] + [0] * 20
    with pytest.raises(Unavailable, match="broke off"):
        image.view(1)


def test_what_the_registry_sends_is_checked(workspace, registry):
    registry.blobs[IMAGE.id] = IMAGE.config.replace(b"amd64", b"arm64")
    with pytest.raises(Damaged, match=IMAGE.id):
        open_image(workspace, registry.ref)
    registry.blobs[digest(IMAGE.manifest)] += b" "
    with pytest.raises(Unavailable, match="a manifest whose digest is"):
        open_image(workspace, f"{registry.ref}@{digest(IMAGE.manifest)}")
    registry.blobs[digest(IMAGE.manifest)] += b" " * 2**22
    with pytest.raises(Unavailable, match="limit of 4 MiB"):
        open_image(workspace, registry.ref)
