"""`lock` and `fetch` for a recipe's model, with the real huggingface_hub against a hub on loopback."""

import json
import shutil
from pathlib import Path

import pytest
import tomli

from imagebuilder.common.digests import digest_of
from imagebuilder.model.project import Project
from tests.support.cli import imagebuilder
from tests.support.hub import FILES, NAME, SHARDS, Hub

LOCK = "locks/models/acme--tiny@main.lock"


@pytest.fixture
def hub():
    hub = Hub()
    hub.publish(FILES)
    yield hub
    hub.stop()


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    (root / "locks").mkdir(parents=True)
    (root / "recipes").mkdir()
    for suffix in ("toml", "lock"):
        shutil.copy(Project.shipped().root / f"locks/demo-cpu.{suffix}", root / "locks")
    write_recipe(root)
    return root


@pytest.fixture
def cli(hub, project, tmp_path):
    env = {**hub.env(tmp_path / "hf"), "IMAGEBUILDER_SITE": None}
    return lambda *words, expect=0: imagebuilder(*words, cwd=project, env=env, expect=expect)


def write_recipe(root, **more):
    body = {"target": "demo-cpu", "model": {"name": NAME, "revision": "main"}, "benchmark": {"command": "true"}}
    (root / "recipes/bench.yaml").write_text(json.dumps(body | more))


def test_a_model_is_locked_and_stays_until_it_is_updated(hub, project, cli):
    targets_lock = (project / "locks/demo-cpu.lock").read_bytes()
    assert f"there is no {LOCK}" in cli("lock", "--check", expect=1).stdout
    assert f"imagebuilder lock {NAME}@main" in cli("run", "bench", expect=2).stderr
    assert "needs the hub" in cli("lock", NAME, "--offline", expect=3).stderr
    cli("lock", NAME)
    first = tomli.loads((project / LOCK).read_text())
    assert first["commit"] == hub.branches["main"]
    assert first["files"] == {path: {"size": len(data), "sha256": digest_of(data)} for path, data in FILES.items()}
    assert not set(SHARDS) & set(hub.downloads)

    newer = hub.publish(FILES | {SHARDS[0]: b"trained further"})
    (project / "recipes/draft.yaml").write_text("not: [finished")
    checked = cli("lock", "demo-cpu", "--check", "--json")
    assert [entry["target"] for entry in checked.json["targets"]] == ["demo-cpu", f"{NAME}@main"]
    assert "the models of draft are left out" in checked.stderr
    assert "up to date" in cli("lock", NAME).stdout
    assert f"{first['commit'][:12]} → {newer[:12]}" in cli("lock", NAME, "--update").stdout
    assert f"as {NAME}@{newer}" in cli("run", "bench", "--dry-run").stdout
    assert (project / "locks/demo-cpu.lock").read_bytes() == targets_lock


def test_what_the_hub_lacks_or_garbles_is_not_locked(hub, project, cli):
    assert "no revision acme/tiny@v9" in cli("lock", f"{NAME}@v9", expect=3).stderr
    hub.served["config.json"] = b'{"layers": 3}'
    assert "config.json" in cli("lock", NAME, expect=1).stderr
    assert not (project / "locks/models").exists()


def test_fetch_downloads_one_format_and_replaces_nothing(hub, project, cli, tmp_path):
    [done] = cli("fetch", NAME, "--json").json["targets"]
    assert Path(done["folder"]) == tmp_path / "hf/hub/models--acme--tiny/snapshots" / hub.branches["main"]
    assert set(SHARDS) <= set(hub.downloads) and not {"pytorch_model.bin", "onnx/model.onnx"} & set(hub.downloads)

    folder = Path(hub.download(local_dir=tmp_path / "mine", cache_dir=tmp_path / "unused", ignore_patterns=SHARDS[1]))
    (project / "site.yaml").write_text(json.dumps({"models": {NAME: str(folder)}}))
    (folder / "config.json").write_text("my work")
    assert "config.json differs" in cli("fetch", NAME, expect=1).stderr
    assert (folder / SHARDS[1]).read_bytes() == FILES[SHARDS[1]]
    assert (folder / "config.json").read_text() == "my work"


@pytest.mark.heavy
def test_the_examples_lock_is_what_the_real_hub_gives(project):
    [committed] = (Project.shipped().root / "examples/cpu-llm/locks/models").iterdir()
    expected = tomli.loads(committed.read_text())
    imagebuilder("lock", f"{expected['name']}@{expected['commit']}", cwd=project)
    [written] = (project / "locks/models").iterdir()
    assert tomli.loads(written.read_text())["files"] == expected["files"]
