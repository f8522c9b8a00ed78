import json
from pathlib import Path

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from tests.support.engine import docker
from tests.support.registry_front import ask, manifest_of


def test_the_sbom_passes_the_schema_and_is_the_one_attached(sourced, registry):
    built, lock = sourced.build(), sourced.lock()
    text = sourced("export", sourced.name, "--sbom", "-").stdout
    validator = JsonStrictValidator(SchemaVersion.V1_6)
    assert validator.validate_str(text) is None
    assert validator.validate_str(text.replace('"library"', '"librar"')) is not None

    sbom = json.loads(text)
    named = {component["name"]: component for component in sbom["components"]}
    assert sbom["metadata"]["component"]["version"] == built["image_id"]
    assert len({component["bom-ref"] for component in sbom["components"]}) == len(sbom["components"])
    assert named["alpha"]["purl"] == "pkg:pypi/alpha@1.0"
    assert named["alpha"]["hashes"][0]["content"] == lock["components"]["alpha"]["wheel"]["sha256"][7:]
    assert named["dep"]["hashes"][0]["content"] == lock["packages"][0]["sha256"][7:]
    assert named["libfoo++"]["purl"] == "pkg:deb/debian/libfoo%2B%2B@1:2.0%2Bdfsg-1"
    commit = lock["components"]["tool"]["git"]["commit"]
    assert {"name": "imagebuilder:commit", "value": commit} in named["tool"]["properties"]
    assert "patches/tool é.patch" in named["tool"]["pedigree"]["notes"]

    repository, digest = sourced("push", sourced.name, "--registry", registry).stdout.strip().split("@")
    attached = manifest_of(repository, f"{digest.replace(':', '-')}.sbom")
    assert attached["subject"]["digest"] == digest
    assert ask(repository, f"blobs/{attached['layers'][0]['digest']}").decode() == text


def test_an_archive_loads_into_either_store_and_verifies(tiny, containerd_engine, tmp_path):
    built, archive = tiny.build(), tmp_path / "an image é.tar"
    assert tiny("export", tiny.name, "--archive", archive).stdout == f"{archive}\n"
    elsewhere = {"IMAGEBUILDER_CACHE": tmp_path / "another store"}
    tiny("export", tiny.name, "--archive", tmp_path / "again.tar", "--image", f"oci-archive:{archive}", env=elsewhere)
    assert archive.read_bytes() == (tmp_path / "again.tar").read_bytes()

    docker("rmi", f"{tiny.name}:latest")
    for engine in ({}, containerd_engine):
        docker("load", "--input", archive, env=engine)
        assert tiny.verify(env={**elsewhere, **engine})["image_id"] == built["image_id"]
        docker("rmi", f"{tiny.name}:latest", env=engine)


def test_a_squashfs_goes_to_the_sites_folder(tiny, tmp_path):
    built = tiny.build()
    assert "--squashfs" in tiny("export", tiny.name, expect=2).stderr
    tiny.write({"site.yaml": f"squashfs: {tmp_path / 'images'}\n"})
    path = Path(tiny("export", tiny.name, "--json").json["squashfs"])
    assert path == tmp_path / "images" / f"{built['image_id'][7:]}.sqsh"
    assert path.read_bytes().startswith(b"hsqs")


def test_variables_that_enroot_would_change_are_named(tiny, tiny_base, tmp_path):
    """/etc/rc carries such values, but only under names that a shell takes."""
    env = {"a.lines": "a\nb", "b.quoted": '"a"', "TEMPLATE": "${HOME}/a", "PLAIN": 'a "b" $c', "PATH": "/usr/local/bin"}
    tiny.target("prebuilt = true", base=tiny_base(env=env))
    tiny("lock")
    assert "value of a.lines, b.quoted. " in tiny("export", tiny.name, "--squashfs", tmp_path / "images").stderr


def test_an_image_that_fails_verify_is_not_written(tiny, derive_image, tmp_path):
    tiny.build()
    changed, out = derive_image(f"{tiny.name}:latest", ["COPY extra /extra"], {"extra": "x"}), tmp_path / "out"
    forms = ("--archive", out / "image.tar", "--sbom", out / "sbom.json", "--squashfs", out)
    assert "/extra" in tiny("export", tiny.name, "--image", changed, *forms, expect=1).stderr
    assert not out.exists()
