"""A run's folder is moved away from its project, and repeated with an empty store."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.cli import imagebuilder
from tests.support.engine import docker, new_name
from tests.support.packages import make_wheel

SECRET = "Zq7wKp9v-of-mine"
TARGET = """extends = "_common"
[components.alpha]
wheel = "alpha==1.0"
find-links = "wheels"
"""
COMMON = f"""# Ask me for {SECRET}
vars: {{word: default}}
model: {{name: toy}}
scripts: {{client: client/main.sh}}
mounts: [{{source: data, destination: /data}}]
secrets: [ENDPOINT]
"""
RECIPE = """extends: _common
target: {target}
arms: {{one: {{}}, other: {{}}}}
benchmark:
  command: [sh, "${{{{ scripts.client }}}}", "${{{{ word }}}}"]
"""
CLIENT = 'echo "$1 $BOOST $FROM_SITE ${NCCL_SOCKET_IFNAME:-none} $(cat /model/weights /data/prompts)"\n'
MODEL = {"models": {"toy": "weights"}}


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)


@dataclass
class Machine:
    root: Path
    store: Path

    def __call__(self, *arguments, expect=0, **env):
        env = {"IMAGEBUILDER_CACHE": self.store, "IMAGEBUILDER_SITE": None, "ENDPOINT": SECRET, **env}
        env["IMAGEBUILDER_CONFIG"] = self.store / "config.toml"
        return imagebuilder(*arguments, cwd=self.root, env=env, expect=expect)


@dataclass
class First:
    machine: Machine
    target: str
    result: dict


def printed(result):
    [cell] = result["cells"]
    return (Path(result["folder"]) / cell["logs"]["benchmark"]).read_text().strip()


@pytest.fixture(scope="module")
def first(slim_base, tmp_path_factory):
    root = tmp_path_factory.mktemp("first")
    machine = Machine(root / "project", root / "store")
    target = new_name("again")
    files = {
        "locks/_common.toml": f'hardware = "cpu"\nbase = "{slim_base}"\n',
        f"locks/{target}.toml": TARGET,
        "recipes/_common.yaml": COMMON,
        "recipes/bench.yaml": RECIPE.format(target=target),
        "client/main.sh": CLIENT,
        "data/prompts": "P",
        "weights/weights": "W",
        "site.yaml": json.dumps({**MODEL, "env": {"FROM_SITE": "kept", "NCCL_SOCKET_IFNAME": "ib7"}}),
    }
    write(machine.root, files)
    (machine.root / "wheels").mkdir()
    make_wheel(machine.root / "wheels", "alpha", "1.0")
    machine("build", target)
    options = ["--only", "other", "--set", "word=set", "-e", "BOOST=2", "-e", "MY_TOKEN=hunter2"]
    yield First(machine, target, machine("run", "bench", *options, "--json").json)
    docker("rmi", "-f", f"{target}:latest", check=False)


@pytest.fixture
def elsewhere(first, tmp_path):
    """Has the run's folder as `given`, and nothing else."""
    shutil.copytree(first.result["folder"], tmp_path / "home/given")
    return Machine(tmp_path / "home", tmp_path / "store")


def edit_result(machine, change):
    file = machine.root / "given/result.json"
    result = json.loads(file.read_text())
    change(result)
    file.write_text(json.dumps(result))


def test_the_folder_holds_the_project_and_no_secret(first):
    folder = Path(first.result["folder"])
    kept = {path.relative_to(folder / "project").as_posix() for path in folder.glob("project/*/*")}
    locks = {"locks/_common.toml", f"locks/{first.target}.toml", f"locks/{first.target}.lock"}
    assert kept >= {*locks, "recipes/bench.yaml", "recipes/_common.yaml"}
    [command] = first.result["origin"]["argv"]
    assert " ".join(command) == "imagebuilder run bench --only other --set word=set -e BOOST=2 -e MY_TOKEN --json"
    everything = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert SECRET.encode() not in everything and b"hunter2" not in everything


def test_ones_own_run_needs_no_options(first):
    again = first.machine("rerun", first.result["folder"], "--json", MY_TOKEN="hunter2").json
    assert printed(again) == printed(first.result) == "set 2 kept ib7 WP"
    assert Path(again["folder"]).parent == first.machine.root / "results/bench"
    assert (again["origin"]["rerun_of"], again["origin"]["departures"]) == (first.result["run_id"], [])


def test_another_machine_is_told_all_that_it_lacks_and_then_builds_the_same_image(first, elsewhere):
    image_id = first.result["images"][first.target]["image_id"]
    docker("rmi", f"{first.target}:latest")
    write(elsewhere.root, {"site.yaml": json.dumps(MODEL), "weights/weights": "X"})
    said = elsewhere("rerun", "given", expect=2).stderr
    for lack in ("-e ENDPOINT", "-e MY_TOKEN", "--input /data=PATH", "weights/weights has the hash", "alpha"):
        assert lack in said
    assert not (elsewhere.root / "results").exists()

    write(elsewhere.root, {"weights/weights": "W", "moved/prompts": "P", "moved/unread": "U"})
    shutil.copytree(first.machine.root / "wheels", elsewhere.root / "my-wheels")
    options = ["-e", "ENDPOINT", "-e", "MY_TOKEN=another2", "--input", "/data=moved", "--input", "wheels=my-wheels"]
    try:
        again = elsewhere("rerun", "given", *options, "--json").json
    finally:
        first.machine("build", first.target)
    assert printed(again) == "set 2 kept none WP"
    assert again["verified"] and again["images"][first.target]["image_id"] == image_id
    assert Path(again["folder"]).parent == elsewhere.root / "results/bench"

    shutil.rmtree(elsewhere.root / "given")
    third = elsewhere("rerun", again["folder"], "--json", MY_TOKEN="another2").json
    assert printed(third) == printed(again) and third["origin"]["files"] == first.result["origin"]["files"]
    write(elsewhere.root, {"moved/prompts": "Q"})
    assert "prompts has the hash" in elsewhere("rerun", again["folder"], expect=1, MY_TOKEN="another2").stderr


def test_an_unverified_command_with_a_secret_written_into_it(first):
    command = ["sh", "-c", f'test "$ENDPOINT" = {SECRET} && echo same']
    options = ["--unverified", "--json", "-e", "ENDPOINT"]
    folder = first.machine("exec", first.target, *options, "--", *command).json["folder"]
    assert "--fill NAME" in first.machine("rerun", folder, expect=2).stderr
    again = first.machine("rerun", folder, "--fill", "ENDPOINT", "--json").json
    assert printed(again) == "same" and SECRET not in json.dumps(again)
    assert not again["verified"] and again["origin"]["departures"] == []


def test_changed_files_of_the_folder_are_named(first, elsewhere):
    [script] = elsewhere.root.glob("given/scripts/**/main.sh")
    script.write_text("echo faster")
    (elsewhere.root / f"given/project/locks/{first.target}.lock").unlink()
    said = elsewhere("rerun", "given", expect=2).stderr
    assert "main.sh has changed" in said and f"{first.target}.lock is missing" in said


def deployment(result):
    return result["expanded_recipe"]["deployments"][0]


def benchmark(result):
    return deployment(result)["cells"][0]["benchmark"]


@pytest.mark.parametrize(
    "change",
    [
        lambda result: result["expanded_recipe"].update(recipe="../../out"),
        lambda result: deployment(result)["cells"][0].update(name="../out"),
        lambda result: benchmark(result).update(caches=[{"role": "..", "destination": "/cache"}]),
        lambda result: benchmark(result).update(files=[{"destination": "../../out", "content": ""}]),
        lambda result: result["origin"]["files"].update({"../../out": "sha256:0"}),
    ],
)
def test_a_name_cannot_lead_out_of_the_folder(elsewhere, change):
    edit_result(elsewhere, change)
    assert "is not as a run writes it" in elsewhere("rerun", "given", expect=2).stderr


def test_a_link_cannot_either(elsewhere):
    (elsewhere.root / "given/project/recipes/more.yaml").symlink_to(elsewhere.root)
    assert "more.yaml is a link" in elsewhere("rerun", "given", expect=2).stderr


def test_an_edited_record_is_not_ones_own(first, elsewhere):
    edit_result(elsewhere, lambda result: benchmark(result)["mounts"][1].update(source=str(elsewhere.root)))
    said = first.machine("rerun", elsewhere.root / "given", expect=2, MY_TOKEN="hunter2").stderr
    assert "--input /data=PATH" in said and "-e ENDPOINT" in said


def test_a_result_of_the_first_release(tmp_path):
    shutil.copy(Path(__file__).parents[2] / "unit/report/data/format-1.json", tmp_path / "result.json")
    assert "cannot be repeated from its folder" in imagebuilder("rerun", tmp_path, expect=2).stderr
