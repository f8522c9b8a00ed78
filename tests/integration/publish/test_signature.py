import json
import os

from tests.support.engine import docker
from tests.support.programs import tool_path
from tests.support.projects import errors
from tests.support.registry_front import ask, manifest_of, put_manifest


def key_pair(cosign, folder, name):
    assert cosign("generate-key-pair", "--output-key-prefix", name, cwd=folder).returncode == 0
    return folder / f"{name}.key", folder / f"{name}.pub"


def evidence(verdict):
    return {component["name"]: component["evidence"] for component in verdict["components"]}


def test_verify_can_require_the_signature(sourced, make_registry, cosign, tmp_path, private_home):
    app, registry = sourced, make_registry()
    (private, public), (_, strangers) = key_pair(cosign, tmp_path, "team"), key_pair(cosign, tmp_path, "stranger")
    push = ("push", app.name, "--registry", registry.address)
    elsewhere = {"IMAGEBUILDER_CACHE": tmp_path / "another store"}

    def refusal(image, *options, **how):
        return " ".join(f"{f['check']}: {f['message']}" for f in errors(app.verify(image, *options, expect=1, **how)))

    app.build()
    assert "in no registry" in refusal(None, "--key", public)
    assert "COSIGN_PASSWORD" in app(*push, "--key", private, env={"COSIGN_PASSWORD": "wrong"}, expect=2).stderr
    reference = app(*push).stdout.strip()
    remote = f"docker://{reference}"
    assert "has no signature" in refusal(remote, "--key", public)
    app.lock_path().with_suffix(".built").unlink()
    assert "evidence: only the image" in refusal(remote, env=elsewhere)

    assert app(*push, "--key", private, env={"IMAGEBUILDER_VERIFY_KEY": public}).stdout.strip() == reference
    checked = cosign("verify", "--key", public, "--insecure-ignore-tlog", reference)
    assert json.loads(checked.stdout)[0]["critical"]["image"]["docker-manifest-digest"] == reference.split("@")[1]
    signed = evidence(app.verify(remote, "--key", public, "--refuse-self-reported", env=elsewhere))
    assert (signed["tool"], signed["alpha"]) == ("signed", "lock")
    assert evidence(app.verify(None, "--key", public))["tool"] == "built here"
    assert "no signature by that key" in refusal(remote, "--key", strangers)
    assert "public key" in app("verify", app.name, "--key", private, expect=2).stderr

    # As a setting, whose path starts at the settings file, it guards every command that uses an image.
    (private_home / "stranger.pub").write_bytes(strangers.read_bytes())
    (private_home / "config.toml").write_text('verify-key = "stranger.pub"\n')
    assert "[signature]" in app("exec", app.name, "--", "true", expect=1).stderr
    assert "[signature]" in app("export", app.name, "--sbom", "-", expect=1).stderr
    (private_home / "config.toml").unlink()

    docker("pull", reference)
    assert app.verify(None, "--key", public, env=elsewhere)["signed_by"]
    docker("rmi", reference)
    registry.stop()
    app.verify(None, "--key", public, expect=3)


def test_a_signature_does_not_carry_over_to_another_image(tiny, registry, cosign, tmp_path):
    private, public = key_pair(cosign, tmp_path, "team")
    tiny.build()
    repository, signed = tiny("push", tiny.name, "--registry", registry, "--key", private).stdout.strip().split("@")
    tiny.wheel("alpha", "2.0")
    tiny("lock", "--update", "alpha")
    tiny.build()
    unsigned = tiny("push", tiny.name, "--registry", registry).stdout.strip().split("@")[1]

    signature = ask(repository, f"manifests/{signed.replace(':', '-')}.sig")
    put_manifest(repository, f"{unsigned.replace(':', '-')}.sig", signature)
    assert errors(tiny.verify(f"docker://{repository}@{unsigned}", "--key", public, expect=1), "signature")


def test_cosign_2_and_3_sign_in_one_format_and_read_each_other(tiny, registry, cosign, tmp_path):
    tiny.build()
    paths = [{"PATH": f"{tool_path(name, 'cosign').parent}:{os.environ['PATH']}"} for name in ("cosign-2", "cosign")]
    keys = [key_pair(cosign, tmp_path, name) for name in ("two", "three")]
    for path, (private, _) in zip(paths, keys, strict=True):
        wish = {"COSIGN_NEW_BUNDLE_FORMAT": "true"}
        reference = tiny("push", tiny.name, "--registry", registry, "--key", private, env=path | wish).stdout.strip()
    repository, digest = reference.split("@")
    layers = manifest_of(repository, f"{digest.replace(':', '-')}.sig")["layers"]
    assert [layer["mediaType"] for layer in layers] == ["application/vnd.dev.cosign.simplesigning.v1+json"] * 2
    for path, (_, public) in zip(reversed(paths), keys, strict=True):
        assert tiny.verify(None, "--key", public, env=path)["signed_by"]


def test_what_cosign_signed_itself_verifies_in_either_format(tiny, registry, cosign, tmp_path):
    """Release 0.1 called `cosign sign`, which from cosign 3.1 on wrote a bundle."""
    tiny.build()
    reference = tiny("push", tiny.name, "--registry", registry).stdout.strip()
    keys = {bundle: key_pair(cosign, tmp_path, bundle) for bundle in ("false", "true")}
    for bundle, (private, _) in keys.items():
        offline = ("--tlog-upload=false", "--use-signing-config=false", f"--new-bundle-format={bundle}")
        signed = cosign("sign", "--yes", "--key", private, *offline, reference)
        assert signed.returncode == 0, signed.stderr
    for _, public in keys.values():
        assert tiny.verify(None, "--key", public)["signed_by"]
    assert errors(tiny.verify(None, "--key", key_pair(cosign, tmp_path, "stranger")[1], expect=1), "signature")
