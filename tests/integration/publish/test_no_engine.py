"""Machines with no Docker engine, a base in a real registry, and the base's published index."""

import contextlib
import json
import shutil
import tarfile

import pytest

from imagebuilder.image.index.layer_index import INDEX_VERSION
from imagebuilder.model.reference import Reference
from imagebuilder.tools.registry.writer import RegistryWriter
from tests.support.engine import docker, has_image
from tests.support.images import MANIFEST_TYPE, TinyImage, digest, file, python_files
from tests.support.projects import Scratch, errors
from tests.support.registry_front import ask, manifest_of, tags_of

TARGET = 'packages = ["dep"]\n[components.alpha]\nwheel = "alpha"\nimports = ["alpha"]\n'
ENTRYPOINT = '#!/bin/sh\nexec "$@"\n'


class Team(Scratch):
    """A project whose commands run with no engine, on one machine after another."""

    def __init__(self, folder, name, front, base_env=None):
        super().__init__(folder, name, f"{front.address}/vendor/{name}:1")
        self.front, self.registry = front, f"{front.address}/team"
        self.repository = f"{self.registry}/{name}"
        self.env |= {"DOCKER_HOST": f"unix://{folder}/none.sock", "DOCKER_CONTEXT": None}
        layers = [{"/etc/unique": name, "/start.sh": file(ENTRYPOINT, 0o755)}, python_files()]
        self.base_image = TinyImage(layers, env=base_env, compression="gzip", runtime={"Entrypoint": ["/start.sh"]})
        vendor = RegistryWriter(Reference.parse(self.base))
        for blob in (*self.base_image.layer_blobs, self.base_image.config):
            vendor.put_blob(blob)
        vendor.put_manifest(self.base_image.manifest, MANIFEST_TYPE, "1")
        self.wheel("alpha", "1.0")
        self.wheel("dep", "1.0")
        self.target(TARGET)
        self.built_file = self.lock_path().with_suffix(".built")

    def push(self, *options, **how):
        return self.build("--push", "--registry", self.registry, *options, **how)

    def next_machine(self):
        shutil.rmtree(self.store)
        self.front.requests.clear()

    def base_layers_read(self):
        blobs = {digest(blob) for blob in self.base_image.layer_blobs}
        return {path.rpartition("/")[2] for method, path in self.front.requests if method == "GET"} & blobs

    def index_digest(self):
        return self.built_file.read_text().splitlines()[-1].split()[2]


@pytest.fixture
def team(tmp_path, unique_name, front):
    project = Team(tmp_path, unique_name("app"), front)
    yield project
    project.close()


def test_every_command_finds_the_image_in_the_store(team, tmp_path):
    team("lock")
    assert "the store has no image" in team("verify", team.name, expect=3).stderr
    built = team.build()
    assert [item["reason"] for item in built["verdict"]["deferred"]] == ["the image is not in the local engine"]

    assert team.verify()["image_id"] == built["image_id"]
    assert team("inspect", team.name, "--json").json["id"] == built["image_id"]
    assert team("diff", team.lock_path(), built["image_id"], "--json").json["same"]
    assert team("list", "--json").json["targets"][0]["verified"]
    team("export", team.name, "--archive", tmp_path / "image.tar")
    with tarfile.open(tmp_path / "image.tar") as archive:
        assert len(json.load(archive.extractfile("manifest.json"))[0]["Layers"]) == 5
    squashfs = team("export", team.name, "--squashfs", tmp_path / "images").stdout
    assert built["image_id"][7:] in squashfs
    assert team("push", team.name, "--registry", team.registry, "--json").json["targets"][0]["layers_sent"] == 3

    team("prune", "--max-size", "0")
    assert team.verify()["image_id"] == built["image_id"]


def test_one_lock_gives_one_image_with_or_without_an_engine(team, tmp_path):
    without = team.build()
    team.next_machine()
    del team.env["DOCKER_HOST"], team.env["DOCKER_CONTEXT"]
    assert team.build()["image_id"] == without["image_id"]
    assert has_image(team.name)


def test_a_fresh_machine_moves_a_pin_and_reads_none_of_the_base(team):
    first = team.push("--tag", "stable")["pushed"]
    assert first["base_index"] == team.index_digest()
    assert first["tags"][-1] == "stable" and set(first["tags"]) < tags_of(team.repository)
    recorded = team.built_file.read_text()

    team.next_machine()
    team.wheel("alpha", "2.0")
    team("lock", "--update", "alpha")
    second = team.push()
    assert team.base_layers_read() == set()
    assert second["pushed"]["layers_sent"] == 2
    assert team.built_file.read_text() == recorded

    # A machine that goes by the base's own bytes agrees.
    team.next_machine()
    team.built_file.unlink()
    assert team.build()["image_id"] == second["image_id"]
    assert len(team.base_layers_read()) == 2


def test_an_index_that_fails_its_hash_is_passed_over(team):
    built = team.push()
    listing = json.loads(ask(team.repository, f"blobs/{team.index_digest()}"))
    for altered in (team.index_digest(), listing["layers"][team.base_image.diff_ids[1]]["digest"]):
        team.next_machine()
        team.front.alter = lambda _, path, content, altered=altered: content[::-1] if altered in path else content
        done = team("build", team.name, "--json")
        assert "passing over the published index" in done.stderr
        assert done.json["targets"][0]["image_id"] == built["image_id"]
        assert team.base_layers_read()


def test_an_index_that_the_registry_lacks_is_passed_over(team):
    built = team.push()
    team.built_file.write_text(team.built_file.read_text().replace(team.index_digest(), digest(b"never pushed")))
    team.next_machine()
    done = team("build", team.name, "--json")
    assert "passing over the published index" in done.stderr
    assert done.json["targets"][0]["image_id"] == built["image_id"]


def test_what_an_index_showed_counts_only_while_the_project_vouches_for_it(team):
    pushed = team.push()["pushed"]["reference"]
    team.next_machine()
    team.verify(f"docker://{pushed}")
    assert team.base_layers_read() == set()
    assert not [diff_id for diff_id in team.base_image.diff_ids if list(team.store.glob(f"index/{diff_id[7:]}*"))]

    team.built_file.unlink()
    team.verify(f"docker://{pushed}")
    assert len(team.base_layers_read()) == 2


def test_a_repeated_push_keeps_its_sbom_while_the_project_vouches_for_the_index(team):
    def sboms_after_a_push():
        team.front.requests.clear()
        team("push", team.name, "--registry", team.registry)
        return {path.name: path.stat().st_ino for path in team.store.glob("records/sboms/*")}

    team.push()
    team.next_machine()
    team.push()
    (first,) = sboms_after_a_push().items()
    assert [first] == list(sboms_after_a_push().items())
    blobs_asked_for = [request for request in team.front.requests if "/blobs/" in request[1]]
    assert len(blobs_asked_for) == len(set(blobs_asked_for))

    team.built_file.unlink()
    assert len(sboms_after_a_push()) == 2


def test_the_index_of_another_format_or_base_is_passed_over(team):
    team.push()
    genuine = team.index_digest()
    listing = json.loads(ask(team.repository, f"blobs/{genuine}"))
    swapped = dict(zip(listing["layers"], reversed(listing["layers"].values()), strict=True))
    recorded = team.built_file.read_text()
    for change in ({"version": f"{INDEX_VERSION}0"}, {"layers": swapped}):
        other = RegistryWriter(Reference.parse(team.repository)).put_blob(json.dumps(listing | change).encode())
        team.built_file.write_text(recorded.replace(genuine, other))
        team.next_machine()
        team.build()
        assert len(team.base_layers_read()) == 2


def test_an_image_that_fails_verify_is_not_pushed(team):
    team.wheel("alpha", "2.0", files={"alpha/_native.so": b"\x7fELF" + bytes(8), "sitecustomize.py": "", "os.py": ""})
    refused = team.push(expect=1)
    assert errors(refused["verdict"]) and "pushed" not in refused
    assert tags_of(team.repository) == set()
    assert "--push" in team("build", team.name, "--registry", team.registry, expect=2).stderr


def test_a_credential_of_the_base_is_not_published_even_if_the_target_drops_it(tmp_path, unique_name, front):
    with contextlib.closing(Team(tmp_path, unique_name("app"), front, {"HF_TOKEN": "Zq8mV2xLp0Rw7Kc4"})) as team:
        team.target(f'unset-env = ["HF_TOKEN"]\n{TARGET}')
        (error,) = errors(team.push(expect=1)["verdict"], "credentials")
        assert "HF_TOKEN" in error["message"] and "Zq8" not in json.dumps(error)

        shared = {"IMAGEBUILDER_SHARED_STORE": f"{team.repository}/store"}
        assert "HF_TOKEN" in team("push", team.name, "--shared", "--with-base", env=shared, expect=1).stderr
        assert tags_of(team.repository) == tags_of(f"{team.repository}/store") == set()


def test_a_damaged_layer_is_written_again_before_it_is_pushed(team):
    built = team.build()
    config = json.loads((team.store / "blobs" / built["image_id"][7:]).read_bytes())
    layer = team.store / "blobs" / config["rootfs"]["diff_ids"][2][7:]
    layer.write_bytes(layer.read_bytes()[::-1])
    pushed = team.push()["pushed"]["reference"]
    assert manifest_of(*pushed.split("@"))["config"]["digest"] == built["image_id"]
    team.next_machine()
    team.verify(f"docker://{pushed}")


def test_a_damaged_blob_of_the_build_is_compressed_again(team):
    first = manifest_of(*team.push()["pushed"]["reference"].split("@"))
    blob = team.store / "blobs" / first["layers"][2]["digest"][7:]
    blob.write_bytes(blob.read_bytes()[::-1])
    shutil.rmtree(team.store / "records/layer-copies")
    pushed = team("push", team.name, "--registry", f"{team.registry}/other").stdout.strip()
    team.next_machine()
    team.verify(f"docker://{pushed}")


def test_a_second_machine_finds_the_published_image(team):
    built = team.push()
    team.next_machine()
    assert "IMAGEBUILDER_REGISTRY" in team("verify", team.name, expect=3).stderr
    named = {"IMAGEBUILDER_REGISTRY": team.registry}
    assert team.verify(env=named)["image_id"] == built["image_id"]
    assert team("inspect", team.name, "--json", env=named).json["id"] == built["image_id"]
    team("export", team.name, "--sbom", "-", env=named)
    assert team.base_layers_read() == set()

    team.next_machine()
    shutil.rmtree(team.root / "locks")
    said = team("init", "--from-image", f"docker://{built['pushed']['reference']}").stdout
    assert f"next: imagebuilder verify {team.name}" in said
    assert team.verify()["image_id"] == built["image_id"]
    assert team.base_layers_read() == set()


def test_a_second_machine_runs_the_published_image_with_no_build(real, registry, spare_engine):
    real.wheel("alpha", "1.0")
    real.target('[components.alpha]\nwheel = "alpha"')
    built = real.build("--push", "--registry", registry)
    second = {**spare_engine, "IMAGEBUILDER_CACHE": real.folder / "second store", "IMAGEBUILDER_REGISTRY": registry}
    result = real("exec", real.name, "--json", "--", "python3", "-c", "import alpha", env=second).stdout
    assert built["image_id"] in result


def test_push_loads_nothing_and_a_run_loads_the_newer_image(real, registry):
    real.wheel("alpha", "1.0")
    real.target('[components.alpha]\nwheel = "alpha"')
    older = real.build()["image_id"]
    real.wheel("alpha", "2.0")
    real("lock", "--update", "alpha")
    newer = real.build("--push", "--registry", registry)["image_id"]
    assert not has_image(newer)

    verdict = real.verify()
    assert verdict["image"] == verdict["image_id"] == newer
    show = "import importlib.metadata as m; print(m.version('alpha'))"
    assert "2.0" in real("exec", real.name, "--", "python3", "-c", show).stdout
    docker("rmi", newer)

    # What is tagged by hand afterwards is what gets verified.
    docker("tag", older, f"{real.name}:kept")
    docker("tag", real.base, real.name)
    assert errors(real.verify(expect=1))


def test_an_image_built_while_the_engine_was_out_of_reach_is_the_newer_one(team):
    away = dict(team.env)
    del team.env["DOCKER_HOST"], team.env["DOCKER_CONTEXT"]
    team.build()
    for version in ("2.0", "3.0"):
        team.wheel("alpha", version)
        team("lock", "--update", "alpha", env=away)
        newer = team.build(env=away)["image_id"]
        assert team.verify()["image_id"] == newer


def test_a_damaged_layer_never_leaves_the_store_and_the_error_says_how_to_mend_it(team, tmp_path):
    def refuses(*command):
        config = json.loads((team.store / "blobs" / team.push()["image_id"][7:]).read_bytes())
        layer = team.store / "blobs" / config["rootfs"]["diff_ids"][3][7:]
        layer.write_bytes(layer.read_bytes().replace(b"Version: 1.0", b"Version: 6.0"))
        assert "build the image again" in team(*command, expect=1).stderr

    refuses("export", team.name, "--archive", tmp_path / "image.tar")
    refuses("export", team.name, "--squashfs", tmp_path / "images")
    assert not [*tmp_path.glob("*.tar"), *tmp_path.glob("images/*.sqsh")]
    del team.env["DOCKER_HOST"], team.env["DOCKER_CONTEXT"]
    refuses("exec", team.name, "--", "true")
