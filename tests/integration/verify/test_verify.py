import hashlib
import io
import json
import re
import shutil
import tarfile

import pytest

from tests.support.engine import bootstrap_base, docker, new_name
from tests.support.images import TinyImage, file, folder, symlink
from tests.support.packages import record_hash, source_files, wheel_files
from tests.support.projects import SITE, Scratch, errors

TARGET = """
[env]
MODE = "fast"
[components.cache]
wheel = "cache==0.5.5rc5+rocm7.2"
imports = ["cache"]
[components.mori]
git = "{mori}"
imports = ["mori"]
"""


@pytest.fixture(scope="module")
def app(tmp_path_factory, slim_base):
    app = Scratch(tmp_path_factory.mktemp("verify"), new_name("app"), slim_base)
    app.wheel("dep", "1.0")
    app.wheel("cache", "0.5.5rc5+rocm7.2", requires=["dep"], scripts={"cache": "cache:main"})
    app.target(TARGET.format(mori=app.repo("mori", source_files("mori", "1.2")).path))
    app.image_id = app.build()["image_id"]
    yield app
    app.close()
    docker("rmi", app.name)


def read(app, path):
    """From the layers that the build left in the store."""
    config = json.loads((app.store / "blobs" / app.image_id[7:]).read_text())
    for diff_id in reversed(config["rootfs"]["diff_ids"][1:]):
        with tarfile.open(fileobj=io.BytesIO((app.store / "blobs" / diff_id[7:]).read_bytes())) as tar:
            if path[1:] in tar.getnames():
                return tar.extractfile(path[1:]).read()
    raise AssertionError(f"no {path} in the image")


@pytest.fixture
def tampered(app, unique_name, tmp_path):
    """A copy of the image with one more layer or another config. Its added layer is put in the store, which spares a `docker save`."""

    def make(layer=None, change_config=None):
        config = json.loads((app.store / "blobs" / app.image_id[7:]).read_text())
        names = [f"absent{n}.tar" for n, _ in enumerate(config["rootfs"]["diff_ids"])]
        files = {}
        if layer:
            extra = TinyImage([layer])
            config["rootfs"]["diff_ids"] += extra.diff_ids
            config["history"].append({"created_by": "tampering"})
            names.append("extra.tar")
            files["extra.tar"] = extra.layers[0]
        if change_config:
            change_config(config["config"])
        name = f"{unique_name('copy')}:1"
        files |= {
            "config.json": json.dumps(config),
            "manifest.json": json.dumps([{"Config": "config.json", "RepoTags": [name], "Layers": names}]),
        }
        (tmp_path / "copy.tar").write_bytes(TinyImage([files]).layers[0])
        docker("load", "--input", tmp_path / "copy.tar")
        for content in (files["config.json"].encode(), files.get("extra.tar", b"")):
            (app.store / "blobs" / hashlib.sha256(content).hexdigest()).write_bytes(content)
        return name

    return make


def test_the_verdict_names_each_components_evidence(app):
    verdict = app.verify()
    cache, mori, _ = verdict["components"]
    assert verdict["ok"] and verdict["image_id"] == app.image_id and not verdict["deferred"]
    assert (cache["locked_version"], cache["manifest_version"], cache["version"], cache["evidence"]) == (
        *["0.5.5rc5+rocm7.2"] * 3,
        "lock",
    )
    assert (mori["commit"], mori["commit_evidence"], mori["evidence"]) == (
        app.lock()["components"]["mori"]["git"]["commit"],
        "observed",
        "built here",
    )
    assert app("verify", "--print-ref", app.name).stdout == f"{app.image_id}\n"


def test_another_machine_accepts_a_recorded_build_and_needs_no_project(app, tmp_path):
    docker("save", "--output", tmp_path / "image.tar", app.name)
    env = {"IMAGEBUILDER_CACHE": tmp_path / "store", "DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
    image = f"docker-archive:{tmp_path / 'image.tar'}"
    verdict = app.verify(image, env=env)
    assert [c["evidence"] for c in verdict["components"]] == ["lock", "recorded", "lock"]
    assert [d["module"] for d in verdict["deferred"]] == ["cache", "mori"]
    assert "verified" in app("-C", tmp_path, "verify", "--image", image, "--lock", app.lock_path(), env=env).stdout


def test_a_wheel_swapped_after_the_build(app, derive_image):
    swap = app.wheel("cache", "0.5.5rc5")
    install = f"RUN --mount=target=/m pip install --break-system-packages --no-index --force-reinstall /m/{swap.name}"
    image = derive_image(app.name, [install], {swap.name: swap})
    outcome = app("verify", app.name, "--image", image, expect=1)
    assert (
        "cache: the versions disagree: lock 0.5.5rc5+rocm7.2, versions.txt 0.5.5rc5+rocm7.2, installed 0.5.5rc5"
        in outcome.stdout
    )
    assert app("verify", "--image", image, "--print-ref", expect=1).stdout == ""
    app("exec", app.name, "--image", image, "--", "true", expect=1)
    assert not (app.root / "results").exists()


@pytest.mark.parametrize(
    ("name", "info", "part"),
    [("cache", "cache-0.5.5rc5+rocm7.2", "cache"), ("dep", "dep-1.0", "dependencies"), ("mori", "mori-1.2", "mori")],
)
def test_a_file_edited_together_with_its_record_and_the_manifest(app, tampered, name, info, part):
    path, record, listing = (
        f"{SITE}/{name}/__init__.py",
        f"{SITE}/{info}.dist-info/RECORD",
        f"/app/imagebuilder/parts/{part}.json",
    )
    old = read(app, path)
    new = old.lower()
    hashes = [hashlib.sha256(content).hexdigest().encode() for content in (old, new)]
    layer = {
        path: new,
        record: read(app, record).replace(record_hash(old).encode(), record_hash(new).encode()),
        listing: read(app, listing).replace(*hashes),
    }
    assert layer[record] != read(app, record) and layer[listing] != read(app, listing)
    assert {finding["component"] for finding in errors(app.verify(tampered(layer), expect=1))} == {name}


def test_every_change_to_the_files_is_reported_in_one_pass(app, tampered):
    layer = {
        "/usr/lib/python3.11/os.py": "edited",
        "/etc/.wh.debian_version": "",
        "/etc/ld.so.preload": "",
        "/etc/passwd": symlink("/dev/null"),
        "/opt/empty": folder(),
        "/srv": folder(0o777),
        "/usr/local/bin/cache": file(read(app, "/usr/local/bin/cache").replace(b"python3", b"python2"), 0o755),
        f"{SITE}/dep/__init__.py": file(read(app, f"{SITE}/dep/__init__.py"), 0o666),
        f"{SITE}/cache/__init__.py": file(read(app, f"{SITE}/cache/__init__.py"), uid=1000),
        f"{SITE}/mori/__pycache__/__init__.cpython-311.pyc": "",
        "/app/imagebuilder/parts/extra.json": "{}",
    }
    found = {finding["path"]: finding for finding in errors(app.verify(tampered(layer), expect=1), "files")}
    assert found.keys() == {path.replace(".wh.", "") for path in layer}
    assert found["/usr/lib/python3.11/os.py"]["message"] == "was changed (a file of the base)"
    assert found["/usr/local/bin/cache"]["component"] == "cache"
    assert "mode 666" in found[f"{SITE}/dep/__init__.py"]["found"]


def test_a_list_in_the_manifest_cannot_explain_away_an_addition(app, tampered):
    extra = ["/etc/extra", "file", 0o644, hashlib.sha256(b"x").hexdigest()]
    listing = json.loads(read(app, "/app/imagebuilder/parts/cache.json"))
    listing["listing"]["files"] = [extra]
    image = tampered({"/etc/extra": "x", "/app/imagebuilder/parts/cache.json": json.dumps(listing)})
    assert [f["message"] for f in errors(app.verify(image, expect=1))] == ["its list holds more than the locked wheels"]

    listing = json.loads(read(app, "/app/imagebuilder/parts/mori.json"))
    listing["artefact"] = "sha256:" + "0" * 64
    listing["listing"]["files"] = [[f"{SITE}/cache/__init__.py", *extra[1:]]]
    image = tampered({f"{SITE}/cache/__init__.py": "x", "/app/imagebuilder/parts/mori.json": json.dumps(listing)})
    assert "replaces a file of cache" in [f["message"] for f in errors(app.verify(image, expect=1))]


def test_only_the_net_effect_counts(app, tampered):
    path, versions = f"{SITE}/cache/__init__.py", read(app, "/app/versions.txt").decode()
    resaved = versions.replace("\n", " \r\n").encode("utf-16")
    assert app.verify(tampered({path: file(read(app, path), mtime=1234567890), "/app/versions.txt": resaved}))["ok"]


def test_changes_to_the_config(app, tampered):
    def change(config):
        config["Env"] = [
            *(v.replace("fast", "slow") for v in config["Env"]),
            "LD_PRELOAD=/lib/x.so",
            "HF_TOKEN=hf_abcdefghijkl",
            "INNOCENT=hf_" + "a1B2" * 9,
        ]
        config |= {"Entrypoint": ["/bin/wrapper"], "User": "nobody"}

    outcome = app("verify", app.name, "--image", tampered(change_config=change), expect=1).stdout
    for message in (
        "variable LD_PRELOAD was added",
        "variable MODE was changed (expected fast, found slow)",
        "setting Entrypoint was added",
        "setting User",
    ):
        assert message in outcome
    assert "HF_TOKEN" in outcome and "hf_abcdefghijkl" not in outcome and "a1B2" not in outcome


def test_a_versions_txt_that_says_something_else(app, tampered):
    text = read(app, "/app/versions.txt").decode().replace("+rocm7.2", "") + "VLLM_VERSION=9\n"
    text = text.replace(app.lock()["components"]["mori"]["git"]["commit"], "0" * 40)
    found = errors(app.verify(tampered({"/app/versions.txt": text}), expect=1))
    assert sorted((f["check"], f["component"] or "") for f in found) == [
        ("commit", "mori"),
        ("manifest", ""),
        ("version", "cache"),
    ]


def test_an_image_that_is_not_ours_at_all(app, slim_base, tiny_base):
    assert "/app/versions.txt is missing" in app("verify", app.name, "--image", slim_base, expect=1).stdout
    verdict = app.verify(tiny_base(platform="linux/arm64"), expect=1)
    assert {"base", "platform"} <= {finding["check"] for finding in errors(verdict)}
    assert {component["evidence"] for component in verdict["components"]} == {"none"}
    app("verify", app.name, "--image", "127.0.0.1:1/absent", expect=3)


def test_an_image_from_an_older_lock(tiny, tmp_path):
    repo = tiny.repo("lib", {"data": "1"})
    tiny.write({"dockerfiles/lib.Dockerfile": "FROM scratch\nCOPY --from=src data /rootfs/opt/\n"})
    tiny.wheel("pkg", "1.0")
    tiny.target(f'[components.pkg]\nwheel = "pkg"\n[components.lib]\ngit = "{repo.path}"')
    assert "nothing to verify" in tiny("verify", expect=3).stderr
    tiny.build()
    old_lock, old, new = shutil.copy(tiny.lock_path(), tmp_path / "old.lock"), repo.head, repo.commit()
    tiny.wheel("pkg", "2.0")
    tiny("lock", "--update")
    outcome = tiny("verify", expect=1).stdout
    assert (
        "built from another lock" in outcome
        and f"lib: another commit was checked out (expected {new[:12]}, found {old[:12]})" in outcome
    )
    assert "pkg: the versions disagree: lock 2.0, versions.txt 1.0, installed 1.0\n" in outcome
    assert (
        outcome.count("error:") == 3 and "more of the same cause" in outcome and not re.search("[0-9a-f]{40}", outcome)
    )
    assert {(new, old)} == {(f["expected"], f["found"]) for f in errors(tiny.verify(expect=1), "commit")}
    assert tiny("exec", tiny.name, "--", "true", expect=1).stderr.count("\n  [") == 3
    assert tiny("list", "--json").json["targets"][0]["image"] == "outdated"
    tiny("verify", "--lock", old_lock)


def test_a_cuda_torch_laid_over_the_bases(tiny, tiny_base, derive_image):
    tiny.target("[components.torch]\nfrom-base = true", base=tiny_base(("torch", "2.11.0+gitd0c8b1f")))
    tiny.build()
    files = {f"site/{path}": content for path, content in wheel_files("torch", "2.11.0+cu130").items()}
    image = derive_image(tiny.name, ["COPY site /usr/local/lib/python3.11/site-packages"], files)
    outcome = tiny("verify", tiny.name, "--image", image, expect=1).stdout
    assert "lock 2.11.0+gitd0c8b1f, versions.txt 2.11.0+gitd0c8b1f, installed 2.11.0+cu130" in outcome


def test_a_declared_commit_is_never_shown_as_observed(tiny, tiny_base):
    commit = "73b6ea4a" * 5
    base = tiny_base(("deep-ep", "1.2.1+73b6ea4"), ("vllm", "0.18.0+cu130"))
    tiny.target(
        "".join(f'[components.{name}]\nfrom-base = true\ncommit = "{commit}"\n' for name in ("deep_ep", "vllm")),
        base=base,
    )
    assert [c["commit_evidence"] for c in tiny.build()["verdict"]["components"]] == ["prefix seen", "declared"]
    tiny.target(f'[components.deep_ep]\nfrom-base = true\ncommit = "{"ab" * 20}"', base=base)
    refused = tiny.build(expect=1)
    assert [f["found"] for f in errors(refused["verdict"], "commit")] == ["73b6ea4"]
    docker("rmi", refused["image_id"], check=False)


def test_imports_fail_by_name_wait_for_the_gpu_and_can_be_waived(real):
    files = {
        "pkg/__init__.py": "",
        "pkg/bad.py": "import absent",
        "pkg/crash.py": "import os; os.abort()",
        "pkg/leaves.py": "import os; os._exit(0)",
    }
    real.wheel("pkg", "1.0", files=files | {"pkg/gpu.py": "raise SystemExit"})
    table = '[components.pkg]\nwheel = "pkg"\ngpu-imports = ["pkg.gpu"]\n'
    real.target(table + 'imports = ["pkg"]')
    assert [d["module"] for d in real.build()["verdict"]["deferred"]] == ["pkg.gpu"]
    real.target(table + 'imports = ["pkg.bad", "pkg.crash", "pkg.leaves", "pkg"]')
    messages = [finding["message"] for finding in errors(real.verify(expect=1))]
    assert len(messages) == 3 and "No module named 'absent'" in messages[0] and "signal" in messages[1]

    waivers = [("imports", "pkg.bad", "optional"), ("imports", "pkg.gone", "outdated"), ("files", "", "never")]
    real.target(
        table
        + 'imports = ["pkg.bad"]\n'
        + "".join(f'[[waivers]]\ncheck = "{c}"\nmatch = "{m}"\nreason = "{r}"\n' for c, m, r in waivers)
    )
    report = real("verify").stdout
    assert "waived: [imports] pkg: import pkg.bad" in report and "reason: optional" in report
    assert "matches no finding (outdated)" in report and "these can be waived" in report


def test_under_emulation_a_crash_waits_for_the_node_and_an_error_still_fails(tmp_path, unique_name):
    app = Scratch(tmp_path, unique_name("arm"), bootstrap_base(platform="linux/arm64"))
    app.wheel("pkg", "1.0", files={"pkg/crash.py": "import os; os.abort()", "pkg/bad.py": "import absent"})
    table = '[components.pkg]\nwheel = "pkg"\nimports = '
    app.target(table + '["pkg.crash"]', hardware="gb200")
    (deferred,) = app.build()["verdict"]["deferred"]
    assert (deferred["module"], deferred["reason"]) == ("pkg.crash", "it crashes under emulation")
    app.target(table + '["pkg.crash", "pkg.bad"]', hardware="gb200")
    (failure,) = errors(app.verify(expect=1))
    assert "No module named 'absent'" in failure["message"]
    app.close()


def test_a_waiver_cannot_accept_other_bytes(app, tampered, tmp_path):
    project = shutil.copytree(app.root, tmp_path / "project")
    with (project / "locks" / f"{app.name}.toml").open("a") as target:
        target.write('[[waivers]]\ncheck = "files"\nreason = "please"\n')
    assert (
        "/etc/extra was added" in app("-C", project, "verify", "--image", tampered({"/etc/extra": ""}), expect=1).stdout
    )


def test_an_adopted_image_is_guarded_with_no_rebuild(real, derive_image, unique_name):
    files = {f"site/{path}": content for path, content in wheel_files("vllm", "0.24.0").items()}
    theirs = derive_image(real.base, [f"COPY site {SITE}"], files)
    real("init", real.name, "--from-image", theirs)
    assert real.versions() == {"vllm": "0.24.0"}
    assert real("exec", real.name, "--", "python3", "-c", "import vllm; print(vllm.VERSION)").stdout.strip() == "0.24.0"
    docker("tag", derive_image(theirs, [f"COPY new {SITE}/vllm/__init__.py", "ENV A=b"], {"new": ""}), theirs)
    outcome = real("verify", expect=1).stdout
    assert (
        "not the image that was adopted" in outcome
        and "vllm/__init__.py was changed" in outcome
        and "variable A was added" in outcome
    )
