"""Reruns that compile, download a model, or go from one machine to a cluster."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support import pyxis
from tests.support.cli import imagebuilder
from tests.support.engine import docker
from tests.support.hub import FILES, NAME, READ_MODEL, Hub
from tests.support.projects import Scratch
from tests.support.slurm import Cluster

pytestmark = pytest.mark.heavy

PATCH = "--- a/greeting.txt\n+++ b/greeting.txt\n@@ -1 +1 @@\n-hello\n+patched\n"
STEADY = "FROM scratch\nCOPY --from=src greeting.txt /rootfs/opt/steady/\n"
FICKLE = "FROM base AS made\nRUN date +%N > /stamp\nFROM scratch\nCOPY --from=made /stamp /rootfs/opt/fickle/\n"


@pytest.fixture
def app(tmp_path, unique_name, slim_base):
    app = Scratch(tmp_path, unique_name("app"), slim_base, {"IMAGEBUILDER_SITE": None})
    app.target('[env]\nGREETING = "hi"\n')
    yield app
    app.close()


def recipe(app, **body):
    app.write({"recipes/bench.yaml": json.dumps({"target": app.name, **body})})


def handed_over(app, *options):
    """Run the recipe, and return a way to rerun it from a folder that has nothing else."""
    home = app.folder / "home"
    shutil.move(app("run", "bench", "--json", *options).json["folder"], home / "given")
    shutil.rmtree(app.root)

    def rerun(*options, expect=0, **env):
        env = {**app.env, "IMAGEBUILDER_CACHE": home / "store", **env}
        return imagebuilder("rerun", "given", *options, cwd=home, env=env, expect=expect)

    return home, rerun


def printed(result):
    return (Path(result["folder"]) / result["cells"][0]["logs"]["benchmark"]).read_text()


def test_a_part_that_compiles_differently_is_named_and_does_not_pass_for_the_same(app):
    repo = app.repo("tool", {"greeting.txt": "hello\n"})
    app.write({"patches/a.patch": PATCH, "dockerfiles/steady.Dockerfile": STEADY})
    app.write({"dockerfiles/fickle.Dockerfile": FICKLE.replace("%N", f"%N-{app.name}-$$")})
    source = f'git = "{repo.path}"\nref = "main"\ndistribution = false\n'
    app.target(f'[components.steady]\n{source}patches = ["patches/a.patch"]\n[components.fickle]\n{source}')
    app.build("--no-cache")
    recipe(app, benchmark={"command": "cat /opt/steady/greeting.txt"})
    home, rerun = handed_over(app)
    assert (home / f"given/project/locks/{app.name}.built").exists()

    # Another store accepts the compiled parts on the word of the folder's .built file.
    assert rerun("--json").json["origin"]["departures"] == []

    docker("rmi", f"{app.name}:latest")
    said = rerun(expect=1).stderr
    assert "fickle came out differently" in said and "steady came" not in said and "steady," not in said
    accepted = rerun("--allow-rebuilt", "--json").json
    assert printed(accepted) == "patched\n"
    assert any(line.startswith("build fickle") for line in accepted["origin"]["departures"])
    docker("rmi", accepted["images"][app.name]["image_id"], check=False)


def test_a_locked_model_is_downloaded_and_a_mount_with_more_to_read_fails(app):
    hub = Hub()
    hub.publish(FILES)
    app.env |= hub.env(app.folder / "hf")
    app.write({"data/a": "1"})
    command = ["sh", "-c", 'cat /data/* > /dev/null; exec "$@"', "sh", *READ_MODEL]
    mounts = [{"source": "data", "destination": "/data"}]
    recipe(app, model={"name": NAME, "revision": "main"}, mounts=mounts, benchmark={"command": command})
    app("lock")
    app("fetch", NAME)
    app.build()
    home, rerun = handed_over(app)
    assert list(home.glob("given/project/locks/models/*.lock"))
    hub.publish(FILES | {"config.json": b"{}"})
    (home / "data").mkdir()
    (home / "data/a").write_text("1")

    again = rerun("--input", "/data=data", "--json", HF_HOME=home / "hf").json
    assert printed(again) == "from the hub first shard\n" and again["origin"]["departures"] == []
    hub.stop()

    (home / "data/b").write_text("2")
    other = rerun("--input", "/data=data", "--json", expect=1, HF_HOME=home / "hf")
    assert "read other files" in other.stderr and other.json["status"] == "failed"


def test_a_local_run_is_repeated_under_enroot_whose_nodes_check_the_weights(app):
    app.write({"weights/w": "W", "site.yaml": "models: {toy: weights}", "client.sh": "cat /model/w"})
    command = ["sh", "${{ scripts.client }}"]
    recipe(app, model={"name": "toy"}, scripts={"client": "client.sh"}, benchmark={"command": command})
    app.build()
    home, rerun = handed_over(app)
    site = {"slurm": {}, "runtime": "enroot", "squashfs": "images", "models": {"toy": "toy"}}
    (home / "site.yaml").write_text(json.dumps(site))
    (home / "toy").mkdir()
    (home / "toy/w").write_text("X")

    cluster = Cluster()
    try:
        pyxis.install(home / "pyxis", cluster.bin / "srun")
        env = {**cluster.env, "PATH": f"{home / 'pyxis'}:{cluster.env.get('PATH', os.environ['PATH'])}"}
        refused = rerun("--json", expect=1, **env)
        assert "toy/w has the hash" in refused.stderr and refused.json["cells"][0]["status"] == "pending"
        (home / "toy/w").write_text("W")
        # The first attempt has exported the image, so this one needs no engine.
        again = rerun("--json", DOCKER_HOST=f"unix://{home}/none.sock", **env).json
    finally:
        cluster.stop()
        shutil.rmtree(home / "images", ignore_errors=True)
    assert printed(again).strip() == "W" and again["origin"]["departures"] == []
