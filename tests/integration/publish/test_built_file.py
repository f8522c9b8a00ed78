"""Something outside the image vouches for every compiled byte."""

import hashlib
import io
import json
import tarfile

import pytest

from imagebuilder.model.reference import Reference
from imagebuilder.tools.registry.writer import RegistryWriter
from tests.support.packages import source_files
from tests.support.projects import errors
from tests.support.registry_front import ask, manifest_of, put_manifest, tags_of

# As a compiler whose output differs each time.
UNSTEADY = "FROM base\nRUN mkdir -p /rootfs/opt && head -c 16 /dev/urandom > /rootfs/opt/{}\n"


def lines(app):
    text = app.lock_path().with_suffix(".built").read_text()
    return [line.split() for line in text.splitlines() if line and not line.startswith("#")]


def evidence(verdict):
    return {component["name"]: component["evidence"] for component in verdict["components"]}


def machine(app, name):
    return {"IMAGEBUILDER_CACHE": app.folder / name}


def test_only_a_listed_build_passes_elsewhere_and_the_way_round_marks_each_result(real):
    app, repo = real, real.repo("tool", {"a": "1"})
    app.write({"dockerfiles/tool.Dockerfile": UNSTEADY.format("tool")})
    app.target(f'[components.tool]\ngit = "{repo.path}"\nref = "main"\ndistribution = false')
    path, elsewhere = app.lock_path().with_suffix(".built"), machine(app, "elsewhere")
    assert f"wrote locks/{app.name}.built" in app("build", app.name).stderr
    committed, lock = path.read_text(), app.lock_path().read_text()
    assert ".built" not in app("build", app.name).stderr
    assert evidence(app.verify(env=elsewhere))["tool"] == "recorded"

    app.build("--no-cache")
    first, second = lines(app)
    assert first[:2] == second[:2] and first[2] != second[2] and app.lock_path().read_text() == lock

    path.write_text(committed)
    assert evidence(app.verify())["tool"] == "built here"
    (finding,) = errors(app.verify(env=elsewhere, expect=1))
    assert (finding["check"], finding["component"]) == ("evidence", "tool")
    for command in (("exec", app.name, "--", "true"), ("export", app.name, "--sbom", "-")):
        assert "only the image vouches" in app(*command, env=elsewhere, expect=1).stderr
    assert app("list", "--json", env=elsewhere).json["targets"][0]["verified"] is False

    result = app("exec", app.name, "--allow-self-reported", "--json", "--", "true", env=elsewhere).json
    assert result["self_reported"] is True
    assert "SELF-REPORTED" in app("report", result["folder"]).stdout
    assert app("report", result["folder"], "--json").json["rows"][0]["self_reported"] is True
    allowing = {**elsewhere, "IMAGEBUILDER_REFUSE_SELF_REPORTED": "0"}
    app.verify(env=allowing)
    app.verify(None, "--refuse-self-reported", env=allowing, expect=1)

    repo.commit({"a": "2"})
    app("lock", "--update", "tool")
    app.build()
    ((_, key, _),) = lines(app)
    assert key != first[1]


def test_wheels_that_differ_only_in_their_zip_times_give_one_image(real):
    repo = real.repo("alpha", source_files("alpha", "1.0"))
    restamp = (
        "import glob, random, zipfile; path, = glob.glob('/wheels/*'); old = zipfile.ZipFile(path);"
        "files = [(name, old.read(name)) for name in old.namelist()]; new = zipfile.ZipFile(path, 'w');"
        "[new.writestr(zipfile.ZipInfo(n, (random.randint(1990, 2090), 1, 1, 1, 1, 2)), data) for n, data in files];"
        "new.close()"
    )
    wheel = "python3 -m pip wheel --no-index --no-deps --no-build-isolation --wheel-dir /wheels /src"
    real.write(
        {"dockerfiles/alpha.Dockerfile": f'FROM base\nCOPY --from=src . /src\nRUN {wheel} && python3 -c "{restamp}"\n'}
    )
    real.target(f'[components.alpha]\ngit = "{repo.path}"')

    def build(*options):
        image_id = real.build(*options)["image_id"]
        (record,) = (real.store / "records/artefacts").iterdir()
        return image_id, record.read_bytes()

    first, second = build(), build("--no-cache")
    assert first[1] != second[1], "the wheels must differ for this to show anything"
    assert first[0] == second[0] and len(lines(real)) == 1


def replace_shared_build(repository, *, with_its_list):
    """Puts other bytes in the place of the shared build's one file."""
    (tag,) = (tag for tag in tags_of(repository) if tag.startswith("artefact-"))
    manifest, writer = manifest_of(repository, tag), RegistryWriter(Reference.parse(repository))
    artefact = json.loads(ask(repository, f"blobs/{manifest['layers'][0]['digest']}"))
    (entry,) = (entry for entry in artefact["files"] if entry[1] == "file")
    if with_its_list:
        entry[3] = hashlib.sha256(b"other").hexdigest()
    bundle, member = io.BytesIO(), tarfile.TarInfo(entry[3])
    member.size = 5
    with tarfile.open(fileobj=bundle, mode="w") as tar:
        tar.addfile(member, io.BytesIO(b"other"))
    artefact["rootfs"] = writer.put_blob(bundle.getvalue())
    contents = (json.dumps(artefact).encode(), bundle.getvalue())
    layers = [manifest["layers"][0] | {"digest": writer.put_blob(data), "size": len(data)} for data in contents]
    put_manifest(repository, tag, manifest | {"layers": layers})


@pytest.mark.parametrize("with_its_list", [True, False])
def test_a_replaced_build_in_the_shared_store_is_built_again(sourced, registry, with_its_list):
    app = sourced
    app.env["IMAGEBUILDER_SHARED_STORE"] = repository = f"{registry}/{app.name}/store"
    honest = app.build()["image_id"]
    replace_shared_build(repository, with_its_list=with_its_list)
    second = app.build(env=machine(app, "second"))
    assert (second["rebuilt"], second["image_id"]) == (["tool"], honest)
    third = app.build(env=machine(app, "third"))
    assert (third["rebuilt"], third["image_id"]) == ([], honest)


def test_a_build_that_was_taken_on_its_word_is_never_written_down(sourced, registry):
    app, path = sourced, sourced.lock_path().with_suffix(".built")
    app.env["IMAGEBUILDER_SHARED_STORE"] = repository = f"{registry}/{app.name}/store"
    honest = app.build()["image_id"]
    replace_shared_build(repository, with_its_list=True)
    path.unlink()
    second = machine(app, "second")
    taken = app.build("--allow-self-reported", env=second)
    assert (taken["rebuilt"], evidence(taken["verdict"])["tool"]) == ([], "self-reported") and not path.exists()
    app("push", app.name, "--registry", registry, env=second, expect=1)
    again = app.build(env=second)
    assert (again["rebuilt"], again["image_id"]) == (["tool"], honest)


def test_nightly_writes_the_file_with_the_lock_and_a_pushed_image_brings_it_along(sourced, registry, tmp_path):
    app = sourced

    def night():
        return app("nightly", "--registry", registry, "--json").json["targets"][0]["status"]

    assert night() == "promoted"
    written = lines(app)
    app.lock_path().with_suffix(".built").unlink()
    assert (night(), lines(app), night()) == ("repaired", written, "unchanged")

    image, elsewhere = f"docker://{registry}/{app.name}:latest", machine(app, "elsewhere")
    (tmp_path / "new").mkdir()
    app("-C", tmp_path / "new", "init", "--from-image", image, env=elsewhere)
    verdict = app("-C", tmp_path / "new", "verify", "--image", image, "--json", env=elsewhere).json["targets"][0]
    assert evidence(verdict)["tool"] == "recorded"

    # A project that has the lock already takes no list from a registry.
    app.lock_path().with_suffix(".built").unlink()
    app("init", "--from-image", image, env=elsewhere)
    app.verify(image, env=elsewhere, expect=1)
