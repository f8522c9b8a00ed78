"""Awkward folders, spellings and words, all the way to git, uv, BuildKit, the engine and sbatch."""

import json
import os
import subprocess

import pytest

from tests.support.engine import docker
from tests.support.images import TinyImage
from tests.support.packages import make_archive, make_wheel, write_files
from tests.support.projects import Scratch, errors
from tests.support.saving import WAYS, with_conflict

AWKWARD = "l'été, (50%) #1 $(touch ran) 日本"
SHELL = '--x "$(touch ran)" `touch ran`; \nRUN touch ran'
REF = "a;touch${IFS}ran&$(touch${IFS}ran)'é"
COPY = "FROM scratch\nCOPY --from=src . /rootfs/opt/{}\n"


@pytest.fixture
def awkward(tmp_path, unique_name, shell_base):
    """The project, the store and the repositories are all below an awkward folder."""
    scratch = Scratch(tmp_path / AWKWARD, unique_name("app"), shell_base)
    yield scratch
    scratch.close()


def test_from_lock_to_report_below_an_awkward_folder(awkward):
    app, toml = awkward, lambda text: json.dumps(str(text), ensure_ascii=False)
    repo = app.repo(f"dépôt {AWKWARD}", {"data/greeting": "hello\n"})
    repo.git("branch", REF)
    make_wheel(app.root / "mes roues é", "lmcache", "1.0", requires=["dep", "other"])
    make_wheel(app.root / "mes roues é", "dep", "1.0")
    app.env["UV_FIND_LINKS"] = app.folder.parent / "autres roues é"
    make_wheel(app.env["UV_FIND_LINKS"], "other", "1.0")
    app.env["UV_INDEX_URL"] = app.env["PIP_INDEX_URL"]
    make_archive(app.root / f"{AWKWARD}.tar.gz", {"note": "from the archive\n"})
    app.write(
        {
            "dockerfiles/Tool.Dockerfile": WAYS["CRLF"](COPY.format("tool")),
            "dockerfiles/notes.Dockerfile": COPY.format("notes"),
            "mon patch é.patch": WAYS["CRLF"](
                "--- a/data/greeting\n+++ b/data/greeting\n@@ -1 +1 @@\n-hello\n+patched\n"
            ),
            f"{AWKWARD}/mounted": "from the mount\n",
            "recipes/mon essai é.yaml": json.dumps(
                {
                    "target": app.name.upper(),
                    "mounts": [{"source": AWKWARD, "destination": "/mes données"}],
                    "benchmark": {
                        "command": [
                            *("sh", "-c", 'cat "$@" /opt/tool/greeting /opt/notes/note; printf %s "$TEXT"', "sh"),
                            "/mes données/mounted",
                        ]
                    },
                },
                ensure_ascii=False,
            ),
        }
    )
    app.target(
        f"""
        env.TEXT = {toml(SHELL)}
        [components]
        LMCache = {{wheel = "LMCache", find-links = "mes roues é"}}
        Notes = {{url = {toml(f"{AWKWARD}.tar.gz")}}}
        Tool = {{git = {toml(repo.path)}, ref = {toml(REF)}, subdir = "data", needs = ["LMCache"], patches = ["mon patch é.patch"]}}
        """
    )
    app.build(name=app.name.upper())
    assert app.lock()["components"]["tool"]["git"]["commit"] == repo.head
    folder = app.root / "results/mon essai é"
    app("run", "Mon Essai É")
    [log] = folder.rglob("benchmark.log")
    assert log.read_text() == f"from the mount\npatched\nfrom the archive\n{SHELL}"
    assert "mon essai é" in app("report", folder).stdout

    make_wheel(app.root / "mes roues é", "lmcache", "2.0")
    app("lock", "--update", "LMCache")
    assert app.versions()["lmcache"] == "2.0"
    steps = app.build("--dry-run", "--source", f"TOOL={repo.path}")["steps"]
    assert "working tree" in next(step["reason"] for step in steps if step["name"] == "tool")

    stubs, seen = app.folder.parent / "stubs", app.folder.parent / "seen"
    record = f"printf '%s\\0' \"$@\" > {seen}"
    write_files(stubs, {"sbatch": f"#!/bin/sh\n{record}\necho 7\n", "my python": f"#!/bin/sh\n{record}\n"})
    for stub in stubs.iterdir():
        stub.chmod(0o755)
    app.write({"site.yaml": json.dumps({"slurm": {"partition": SHELL, "python": str(stubs / "my python")}})})
    app("run", "mon essai é", "--unverified", "--detach", env={"PATH": f"{stubs}:{os.environ['PATH']}"})
    *options, script = seen.read_text().split("\0")[:-1]
    assert f"--partition={SHELL}" in options and all(option.startswith("--") for option in options)
    subprocess.run(["sh", script], cwd=app.root, check=True)
    assert seen.read_text().split("\0")[2] == os.path.dirname(script)
    assert not list(app.folder.parent.rglob("ran"))


@pytest.mark.parametrize("option", ["--tag=--help", "--tag=a;b", "--tag=a\nb"])
def test_a_tag_that_is_no_name_is_refused_before_anything_is_built(tiny, option):
    tiny.target()
    assert "is not an image reference" in tiny("build", tiny.name, option, expect=2).stderr


def test_versions_txt_as_people_save_it(tiny):
    tiny.wheel("lmcache", "1.0rc1")
    tiny.target('[components.lmcache]\nwheel = "lmcache==1.0rc1"\n')
    image_id = tiny.build()["image_id"]
    saved = tiny.folder / "saved.tar"
    docker("save", "--output", saved, tiny.name)
    config = json.loads((tiny.store / "blobs" / image_id[7:]).read_text())

    def member(archive, name):
        return subprocess.run(["tar", "-xOf", archive, name], capture_output=True, check=True).stdout

    layers = [member(saved, name) for name in json.loads(member(saved, "manifest.json"))[0]["Layers"]]
    text = member(tiny.store / "blobs" / config["rootfs"]["diff_ids"][-1][7:], "app/versions.txt").decode()

    def image_with(content):
        image = TinyImage([*layers, {"/app/versions.txt": content}], runtime=config["config"])
        return image.write_archive(tiny.folder / "copy.tar")

    def stated(image):
        return [(line["key"], line["state"]) for line in tiny("inspect", image, "--json").json["versions_txt"]]

    clean = stated(image_id.upper())
    assert ("LMCACHE_VERSION", "agrees") in clean
    for content in (WAYS["BOM"](text.swapcase().replace("\n", " \r\n")), WAYS["UTF-16"](text)):
        assert tiny.verify(image_with(content))["ok"] and stated(image_with(content)) == clean
    merged = with_conflict("LMCACHE_VERSION=0.9\n" + text, 2)
    messages = " ".join(finding["message"] for finding in errors(tiny.verify(image_with(merged), expect=1)))
    assert "a merge-conflict marker: <<<<<<< HEAD" in messages and "gives LMCACHE_VERSION twice" in messages
