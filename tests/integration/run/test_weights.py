"""Weights that are locked to a hub's commit, as containers see them."""

import shutil

import pytest

from tests.support.hub import FILES, NAME, READ_MODEL, SHARDS, Hub


@pytest.fixture
def hub(bench, tmp_path):
    hub = Hub()
    hub.publish(FILES)
    bench.env |= hub.env(tmp_path / "hf")
    yield hub
    hub.stop()


def test_fetched_weights_run_from_the_hub_cache_and_are_named_in_the_result(bench, hub, tmp_path):
    commit = hub.branches["main"]
    bench.recipe(model={"name": NAME, "revision": "main"}, benchmark={"command": READ_MODEL})
    bench("lock", bench.target)
    bench("fetch", bench.target, "--weights")
    bench.run()
    assert bench.log() == "from the hub first shard\n"
    [record] = bench.result()["inputs"].values()
    assert (record["kind"], record["hub"]) == ("weights", f"{NAME}@{commit}")
    assert not [path for path in bench.folders()[0].rglob("*") if path.is_symlink()]

    # A plain copy has the same digest. Without a revision, nothing is said of the hub.
    copy = shutil.copytree(tmp_path / "hf/hub/models--acme--tiny/snapshots" / commit, tmp_path / "copy")
    bench.site(models={NAME: str(copy)})
    bench.recipe("loose", model={"name": NAME}, benchmark={"command": READ_MODEL})
    bench.run(name="loose")
    [loose] = bench.result("loose")["inputs"].values()
    assert (loose["digest"], loose["hub"]) == (record["digest"], None)

    (copy / SHARDS[0]).write_bytes(b"FIRST shard")
    assert f"{SHARDS[0]} differs" in bench.run(expect=1).stderr
    assert len(bench.folders()) == 1
