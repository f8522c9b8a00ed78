import base64
import gzip
import json
import os
import signal
import subprocess
import threading

import pytest

from tests.support.cli import COMMAND, imagebuilder
from tests.support.engine import docker
from tests.support.images import digest
from tests.support.registry_front import ask, manifest_of, put_manifest, tags_of


def push(app, registry, *options, **how):
    return app("push", app.name, "--registry", registry, "--json", *options, **how).json["targets"][0]


def layers_of(pushed):
    return [layer["digest"] for layer in manifest_of(*pushed["reference"].split("@"))["layers"]]


def is_write(method, path):
    return method == "PUT" and "/manifests/" in path


def put_blob(repository, content):
    from imagebuilder.model.reference import Reference
    from imagebuilder.tools.registry.writer import RegistryWriter

    return {"digest": RegistryWriter(Reference.parse(repository)).put_blob(content), "size": len(content)}


def test_a_pushed_image_is_confirmed_pullable_and_known_by_its_digest(tiny, registry):
    built = tiny.build()
    assert "imagebuilder push" in tiny("verify", tiny.name, "--print-ref", "enroot", expect=3).stderr
    pushed = push(tiny, f"{registry}/team", "--tag", "stable")
    repository, manifest_digest = pushed["reference"].split("@")
    lock = built["verdict"]["lock_digest"][7:19]

    assert repository == f"{registry}/team/{tiny.name}"
    assert pushed["tags"] == [f"{lock}-{built['image_id'][7:19]}", f"lock-{lock}", "stable"]
    assert {digest(ask(repository, f"manifests/{tag}")) for tag in pushed["tags"]} == {manifest_digest}
    assert tiny("verify", tiny.name, "--print-ref").stdout.strip() == pushed["reference"]
    assert len(manifest_of(repository, manifest_digest.replace(":", "-"))["manifests"]) == 2
    elsewhere = {"IMAGEBUILDER_CACHE": tiny.folder / "another store"}
    assert tiny.verify(f"docker://{repository}:stable", env=elsewhere)["image_id"] == built["image_id"]
    docker("rmi", f"{tiny.name}:latest")
    docker("pull", f"{repository}:stable")
    assert tiny.verify(f"{repository}:stable")["image_id"] == built["image_id"]


def test_only_missing_layers_are_sent(tiny, front):
    tiny.build()
    first = push(tiny, front.address)
    assert first["layers_sent"] == first["layers"] == 6
    front.requests.clear()
    assert push(tiny, front.address)["reference"] == first["reference"]
    assert front.uploaded() == set()

    tiny.wheel("alpha", "2.0")
    tiny("lock", "--update", "alpha")
    tiny.build()
    second = push(tiny, front.address)
    assert len(front.uploaded() & set(layers_of(second))) == second["layers_sent"] == 2
    assert push(tiny, f"{front.address}/mounted")["layers_sent"] == 0

    # A machine that remembers nothing compresses to the same blobs.
    tiny.wheel("beta", "2.0")
    tiny.env["IMAGEBUILDER_CACHE"] = tiny.folder / "another store"
    tiny("lock", "--update", "beta")
    tiny.build()
    assert push(tiny, front.address)["layers_sent"] == 2


def test_a_base_from_a_registry_keeps_its_own_blobs(tiny, registry, front, make_registry):
    base = f"{registry}/vendor/{tiny.base}"
    docker("tag", tiny.base, base)
    docker("push", base)
    theirs = [layer["digest"] for layer in json.loads(docker("manifest", "inspect", "--insecure", base))["layers"]]
    tiny.target('packages = ["dep"]', base=base)
    tiny.build()

    mounted = push(tiny, registry)
    assert (layers_of(mounted)[:2], mounted["layers_sent"]) == (theirs, 2)
    copied = push(tiny, make_registry().address)
    assert (layers_of(copied)[:2], copied["layers_sent"]) == (theirs, 4)

    ask(base.rpartition(":")[0], f"blobs/{theirs[0]}", "DELETE")
    other = make_registry().address
    tiny.verify(f"docker://{push(tiny, other)['reference']}", env={"IMAGEBUILDER_CACHE": tiny.folder / "empty"})


def test_an_image_that_fails_verify_is_not_sent(tiny, front, derive_image):
    tiny.build()
    changed = derive_image(f"{tiny.name}:latest", ["COPY extra /extra"], {"extra": "x"})
    assert "/extra" in push(tiny, front.address, "--image", changed, expect=1)["error"]["message"]
    assert front.requests == []


def test_the_immutable_tag_never_moves(tiny, registry):
    tiny.build()
    pushed = push(tiny, registry)
    repository, tag = pushed["reference"].partition("@")[0], pushed["tag"]
    manifest = manifest_of(repository, tag)
    assert "never moves" in tiny("push", tiny.name, "--registry", registry, "--tag", tag, expect=2).stderr

    plain = gzip.decompress(ask(repository, f"blobs/{manifest['layers'][0]['digest']}"))
    manifest["layers"][0] |= put_blob(repository, gzip.compress(plain, 9))
    put_manifest(repository, tag, manifest)
    recompressed = digest(ask(repository, f"manifests/{tag}"))
    assert push(tiny, registry)["reference"] == f"{repository}@{recompressed}" != pushed["reference"]

    for part, message in ((manifest["layers"][0], "another layer"), (manifest["config"], "another image")):
        part |= put_blob(repository, gzip.compress(bytes(1024)))
        put_manifest(repository, tag, manifest)
        assert message in push(tiny, registry, expect=1)["error"]["message"]
        assert manifest_of(repository, tag) == manifest


def test_a_refusing_registry_fails_the_push_and_nothing_is_recorded(tiny, front):
    tiny.build()
    faults = [
        (lambda method, path, _: method == "POST" and 401, "refused access"),
        (lambda method, path, _: is_write(method, path) and 403, "refused access"),
        (lambda method, path, _: method == "POST" and (429, {"Retry-After": "3600"}), "rate limit"),
        (lambda method, path, _: is_write(method, path) and 500, "500"),
        # Success in words only.
        (lambda method, path, _: is_write(method, path) and 201, "does not serve it"),
        (lambda method, path, _: method == "PUT" and "/uploads/" in path and 201, "does not have it"),
    ]
    for number, (front.intercept, message) in enumerate(faults):
        prefix = f"{front.address}/fault{number}"
        assert message in push(tiny, prefix, "--tag", "stable", expect=3)["error"]["message"]
        assert tags_of(f"{prefix}/{tiny.name}") == set()
    assert tiny.verify()["registry_reference"] is None


def test_passing_faults_are_retried_and_a_login_is_used(tiny, front, tmp_path):
    tiny.build()
    login, seen = base64.b64encode(b"ci:a-long-secret").decode(), set()
    (tmp_path / "config.json").write_text(json.dumps({"auths": {front.address: {"auth": login}}}))

    def intercept(method, path, headers):
        kind = (method, path.split("/")[3])
        if headers.get("Authorization") != f"Basic {login}":
            return 401, {"WWW-Authenticate": 'Basic realm="test"'}
        if kind not in seen:
            seen.add(kind)
            return 429 if method == "POST" else 500

    front.intercept = intercept
    assert "docker login" in push(tiny, front.address, expect=3)["error"]["hint"]
    pushed = push(tiny, front.address, env={"DOCKER_CONFIG": tmp_path})
    assert {("PUT", "blobs"), ("PUT", "manifests"), ("POST", "blobs")} <= seen
    front.intercept = None
    tiny.verify(f"docker://{pushed['reference']}", env={"IMAGEBUILDER_CACHE": tmp_path / "empty"})


@pytest.mark.parametrize("at", ["/blobs/uploads/", ".sbom", "/manifests/lock-"])
def test_a_killed_push_names_no_half_image_and_the_next_completes_it(tiny, front, at):
    tiny.build()
    arrived, killed = threading.Event(), threading.Event()

    def intercept(method, path, _):
        if method == "PUT" and at in path:
            arrived.set()
            killed.wait(60)
            return 503

    front.intercept, repository = intercept, f"{front.address}/{tiny.name}"
    env = {name: str(value) for name, value in {**os.environ, **tiny.env}.items() if value is not None}
    command = [*COMMAND, "push", tiny.name, "--registry", front.address, "--tag", "stable"]
    with subprocess.Popen(command, cwd=tiny.root, env=env) as child:
        assert arrived.wait(60)
        child.send_signal(signal.SIGKILL)
    killed.set()
    front.intercept = None

    named = {tag for tag in tags_of(repository) if not tag.startswith("sha256-")}
    assert len(named) == (at == "/manifests/lock-")
    pushed = push(tiny, front.address, "--tag", "stable")
    assert named <= {pushed["tag"]}
    tiny.verify(f"docker://{repository}:stable", env={"IMAGEBUILDER_CACHE": tiny.folder / "empty"})


def test_the_image_alone_is_enough_to_rebuild_it(sourced, registry, tmp_path):
    app, target = sourced, sourced.root / f"locks/{sourced.name}.toml"
    with_login = app.index.url.replace("//", "//ci:a-long-secret@")
    target.write_text(target.read_text().replace('wheel = "beta"', f'wheel = "beta"\nfind-links = "{with_login}/"'))
    built = app.build()
    reference = push(app, registry)["reference"]
    docker("rmi", f"{app.name}:latest")
    folder = tmp_path / "from nothing"
    folder.mkdir()

    def there(*arguments, **how):
        return imagebuilder(*arguments, cwd=folder, env={**app.env, "IMAGEBUILDER_CACHE": tmp_path / "empty"}, **how)

    assert f"next: imagebuilder verify {app.name}\n" in there("init", "--from-image", f"docker://{reference}").stdout
    files = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}
    assert files == {name: (app.root / name).read_text().replace("ci:a-long-secret@", "") for name in files}
    assert len(files) == 6
    again = there("build", app.name, "--locked", "--json").json["targets"][0]
    assert (again["rebuilt"], again["image_id"]) == (["tool"], built["image_id"])
    assert there("init", "adopted", "--from-image", f"docker://{reference}", "--json").json["targets"] == ["adopted"]


def test_an_attachment_that_is_not_the_images_is_refused(sourced, registry, tmp_path):
    sourced.build()
    reference = push(sourced, registry)["reference"]
    repository, tag = reference.partition("@")[0], reference.partition("@")[2].replace(":", "-") + ".project"
    original, folder = ask(repository, f"manifests/{tag}"), tmp_path / "restored"
    folder.mkdir()

    def restore(title, content, expect):
        manifest, key = json.loads(original), "org.opencontainers.image.title"
        others = [layer for layer in manifest["layers"] if layer["annotations"][key] != title]
        changed = {"mediaType": "text/plain", **put_blob(repository, content), "annotations": {key: title}}
        put_manifest(repository, tag, manifest | {"layers": [*others, changed]})
        return imagebuilder("init", "--from-image", f"docker://{reference}", cwd=folder, expect=expect)

    other_lock = sourced.lock_path().read_bytes().replace(b'"hi"', b'"ho"')
    assert "is not the image's" in restore(f"locks/{sourced.name}.lock", other_lock, 1).stderr
    assert "is not the locked one" in restore("dockerfiles/tool.Dockerfile", b"FROM scratch\n", 1).stderr
    assert list(folder.iterdir()) == []
    assert "stray" not in restore("../stray.toml", b"", 0).stdout
    assert list(tmp_path.rglob("stray.toml")) == []
