import json
import shutil

import pytest

from imagebuilder.model.reference import Reference
from imagebuilder.tools.registry.writer import RegistryWriter
from tests.support.engine import docker
from tests.support.packages import source_files
from tests.support.registry_front import ask, manifest_of, put_manifest, tags_of


def share_through(app, address):
    app.env["IMAGEBUILDER_SHARED_STORE"] = repository = f"{address}/{app.name}/store"
    return repository


def lose_upstream(app):
    shutil.rmtree(app.folder / "git")
    shutil.rmtree(app.index.folder)
    app.index.requests.clear()


def evidence(built, name):
    return next(c["evidence"] for c in built["verdict"]["components"] if c["name"] == name)


def test_a_second_machine_builds_with_no_compiling_and_no_upstream(real, registry, spare_engine):
    share_through(real, registry)
    real.wheel("dep", "1.0")
    repo = real.repo("alpha", source_files("alpha", "1.0", requires=["dep"]))
    real.target(f'bytecode = true\n[components.alpha]\ngit = "{repo.path}"\nref = "main"\nimports = ["alpha"]')
    first = real.build()
    assert (first["rebuilt"], evidence(first, "alpha")) == (["alpha"], "built here")
    shared = real("push", real.name, "--shared", "--with-base", "--json").json["targets"][0]
    assert (shared["inputs"], shared["artefacts"], shared["new"]) == (3, 1, 1)

    lose_upstream(real)
    store = real.folder / "second store"
    second = real.build("--locked", env={**spare_engine, "IMAGEBUILDER_CACHE": store})
    assert (second["rebuilt"], second["image_id"]) == ([], first["image_id"])
    assert evidence(second, "alpha") == "recorded"
    assert second["verdict"]["deferred"] == real.index.requests == []
    assert not (store / "logs").exists(), "BuildKit ran"


def test_an_old_lock_is_compiled_from_shared_inputs(sourced, registry):
    app, old = sourced, sourced.folder / "old.lock"
    repository = share_through(app, registry)
    app("fetch")
    assert sorted(tag.partition("-")[0] for tag in tags_of(repository)) == ["commit", *["file"] * 5]
    shutil.copy(app.lock_path(), old)
    lose_upstream(app)
    app.write({"dockerfiles/tool.Dockerfile": "FROM scratch\n", "patches/tool é.patch": ""})

    built = app.build("--lock", old, env={"IMAGEBUILDER_CACHE": app.folder / "second store"})
    assert (built["rebuilt"], evidence(built, "tool")) == (["tool"], "built here")


def test_one_pin_moves_while_others_survive_only_in_the_shared_store(sourced, registry):
    app = sourced
    share_through(app, registry)
    app("fetch")
    before = app.versions()
    lose_upstream(app)
    app.wheel("beta", "2.0")
    app.wheel("dep", "2.0")
    app("lock", "--update", "beta", env={"IMAGEBUILDER_CACHE": app.folder / "second store"})
    assert app.versions() == before | {"beta": "2.0"}


def test_damaged_entries_are_not_used_and_are_mended(sourced, registry):
    app, repository = sourced, share_through(sourced, registry)
    first = app.build()
    tags = {tag.partition("-")[0]: tag for tag in sorted(tags_of(repository))}
    tags["file"] = f"file-{app.lock()['components']['alpha']['wheel']['sha256'][7:]}"
    manifests = {kind: manifest_of(repository, tag) for kind, tag in tags.items()}
    artefact = json.loads(ask(repository, f"blobs/{manifests['artefact']['layers'][0]['digest']}"))
    other = app.repo("other", {"greeting.txt": "hello\n", "more": ""})
    other.git("gc", "--quiet")
    wrong = {
        "file": b"other bytes",
        "commit": next(other.path.glob(".git/objects/pack/*.pack")).read_bytes(),
        "artefact": json.dumps(artefact | {"wheels": {"../x.whl": artefact["rootfs"]}}).encode(),
    }
    for kind, content in wrong.items():
        blob = {"digest": RegistryWriter(Reference.parse(repository)).put_blob(content), "size": len(content)}
        head, *rest = manifests[kind]["layers"]
        put_manifest(repository, tags[kind], manifests[kind] | {"layers": [head | blob, *rest]})

    done = app("build", app.name, "--json", env={"IMAGEBUILDER_CACHE": app.folder / "second store"})
    assert done.stderr.count("is damaged, and is not used") == 3
    assert done.json["targets"][0]["image_id"] == first["image_id"]
    assert {kind: manifest_of(repository, tag) for kind, tag in tags.items()} == manifests


def artefact_tags(repository):
    return [tag for tag in tags_of(repository) if tag.startswith("artefact-")]


@pytest.mark.parametrize("copied", ["greeting.txt /rootfs/root/.netrc", "home /rootfs/root"])
def test_a_build_with_a_credential_is_never_shared(sourced, registry, copied):
    app, repository = sourced, share_through(sourced, registry)
    repo = app.repo("keys", {"greeting.txt": "hello\n", "home/keys/id_rsa": "made up\n"})
    (repo.path / "home/.ssh").symlink_to("keys")
    repo.git("add", ".")
    repo.git("commit", "--message", "Link the keys")
    app.write({"dockerfiles/keys.Dockerfile": f"FROM scratch\nCOPY --from=src {copied}\n"})
    app.target(f'[components.keys]\ngit = "{repo.path}"\nref = "main"\ndistribution = false\n')

    refused = app("build", app.name, expect=1)
    assert "usually holds a credential" in refused.stdout + refused.stderr
    assert "kept out of the shared store" in refused.stderr
    assert "usually holds a credential" in app("push", app.name, "--shared", expect=1).stderr
    assert artefact_tags(repository) == []


def test_a_build_that_only_seemed_to_hold_a_credential_is_shared_once_it_has_passed(sourced, registry):
    app, repository = sourced, share_through(sourced, registry)
    app.write({"dockerfiles/tool.Dockerfile": "FROM scratch\nCOPY --from=src greeting.txt /rootfs/opt/tests/.netrc\n"})
    app.build()
    assert len(artefact_tags(repository)) == 1
    assert app("push", app.name, "--shared", "--json").json["targets"][0]["new"] == 0


def test_a_dead_or_refusing_store_does_not_stop_a_build(sourced, front):
    share_through(sourced, front.address)
    faults = [
        (lambda *_: 500, "going on without the shared store"),
        (lambda method, *_: method == "POST" and 403, "nothing more is put in the shared store"),
    ]
    for number, (front.intercept, warning) in enumerate(faults):
        done = sourced("build", sourced.name, env={"IMAGEBUILDER_CACHE": sourced.folder / f"store {number}"})
        assert (done.stderr.count(warning), done.stderr.count("shared store")) == (1, 1)
    assert "refused access" in sourced("push", sourced.name, "--shared", expect=3).stderr


def test_offline_never_asks_and_some_builds_are_never_shared(sourced, front):
    app, repository = sourced, share_through(sourced, front.address)
    app("fetch", env={"IMAGEBUILDER_SHARED_READ_ONLY": "1"})
    assert tags_of(repository) == set()

    app.build("--source", f"tool={app.folder / 'git/tool'}")
    assert not any(tag.startswith("artefact-") for tag in tags_of(repository))

    front.requests.clear()
    app.build("--offline")
    docker("rmi", f"{app.name}:latest")
    app.build("--offline", env={"IMAGEBUILDER_CACHE": app.folder / "empty"}, expect=3)
    assert front.requests == []

    assert app("push", app.name, "--shared", "--json").json["targets"][0]["artefacts"] == 1
    another = {"IMAGEBUILDER_CACHE": app.folder / "second store"}
    assert app.build("--no-cache", env=another)["rebuilt"] == ["tool"]
