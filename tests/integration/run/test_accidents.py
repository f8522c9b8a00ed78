"""Twenty accidents that each double a toy benchmark's rate, and eight scripts that leave it alone.

An accident is caught if its cell is tainted, or if `report` names it as a difference between two runs.
"""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.accidents import DRIFTING, INNOCENT, INNOCENT_TWICE, TAINTING, make_host, time_passes
from tests.support.bench import SITE_PACKAGES, Bench
from tests.support.engine import docker, new_name
from tests.support.packages import write_files
from tests.support.toy_engine import PINNED_RATE, pinned_wheel

TARGET = """hardware = "cpu"
base = "{base}"
[env]
LD_LIBRARY_PATH = "{packages}/engine/lib"
[components.engine]
wheel = "engine==1.0"
find-links = "wheels"
"""


@dataclass
class Run:
    result: dict

    def cell(self, arm):
        [cell] = [cell for cell in self.result["cells"] if cell["labels"]["arm"] == arm]
        return cell

    def rate(self, arm):
        cell = self.cell(arm)
        logs = "".join(Path(self.result["folder"], log).read_text() for log in cell["logs"].values())
        printed = re.search(r"(?m)^rate (\d+)$", logs)
        assert printed, f"{cell['error']}\n{logs}"
        return int(printed[1])


def arm_of(name, launch, host):
    mounts = []
    if "/workspace" in launch.script:
        mounts.append({"source": f"{host}/workspace", "destination": "/workspace"})
    if launch.reads:
        mounts.append({"source": f"{host}/{launch.reads}", "destination": f"/{launch.reads}"})
    if launch.writes:
        mounts.append({"source": f"{host}/{launch.writes}", "destination": f"/{launch.writes}", "writable": True})
    command = ["sh", "-e", "${{ scripts.launch }}"]
    if "models" in launch.keys:
        command.append("${{ models.draft }}")
    arm = {"scripts": {"launch": f"launch/{name}.sh"}, "mounts": mounts, "benchmark": {"command": command}}
    if launch.service:
        arm["services"] = {"server": {"command": command, "ready": {"log": "rate"}}}
        arm["benchmark"] = {"command": ["true"]}
    return [arm, launch.keys]


def write_recipe(project, name, launches):
    write_files(project.root / "launch", {f"{arm}.sh": f"{launch.script}\n" for arm, launch in launches.items()})
    arms = {arm: arm_of(arm, launch, project.root.parent / "host") for arm, launch in launches.items()}
    project.recipe(name, arms=arms)


def run(project, name):
    done = project.run("--json", name=name, expect=None)
    assert done.stdout, done.stderr
    return Run(done.json)


@pytest.fixture(scope="module")
def project(slim_base, tmp_path_factory):
    root = tmp_path_factory.mktemp("accidents")
    env = {"IMAGEBUILDER_CACHE": root / "store", "IMAGEBUILDER_CONFIG": root / "config.toml", "IMAGEBUILDER_SITE": None}
    project = Bench(root / "project", new_name("toy"), "", env)
    write_files(project.root, {f"locks/{project.target}.toml": TARGET.format(base=slim_base, packages=SITE_PACKAGES)})
    pinned_wheel(project.root / "wheels", root)
    project("lock")
    project("build", project.target)
    make_host(root / "host", f"{project.target}:latest")
    project.site(models={"org/draft": f"{root}/host/drafts/latest"})
    yield project
    docker("rmi", f"{project.target}:latest", check=False)
    shutil.rmtree(root)


@pytest.fixture(scope="module")
def once(project):
    write_recipe(project, "once", TAINTING | INNOCENT)
    return run(project, "once")


@pytest.fixture(scope="module")
def twice(project):
    """Two runs of one recipe, and the report that compares them."""
    write_recipe(project, "twice", DRIFTING | INNOCENT_TWICE)
    first = run(project, "twice")
    time_passes(project.root.parent / "host")
    second = run(project, "twice")
    return first, second, project("report", "results/twice").stdout


@pytest.mark.parametrize("arm", TAINTING)
def test_a_cell_with_an_accident_is_tainted(once, arm):
    assert once.rate(arm) == 2 * PINNED_RATE
    assert once.cell(arm)["tainted"], "missed"
    assert once.cell(arm)["status"] == "failed"


@pytest.mark.parametrize("arm", DRIFTING)
def test_what_drifted_between_two_runs_is_named(twice, arm):
    first, second, report = twice
    assert (first.rate(arm), second.rate(arm)) == (PINNED_RATE, 2 * PINNED_RATE)
    assert any(name in report for name in DRIFTING[arm].named), f"missed\n{report}"


@pytest.mark.parametrize("arm", INNOCENT)
def test_an_innocent_script_passes(once, arm):
    assert once.rate(arm) == PINNED_RATE
    assert once.cell(arm)["status"] == "passed", once.cell(arm)["error"]


@pytest.mark.parametrize("arm", INNOCENT_TWICE)
def test_a_change_that_took_no_part_is_no_difference(twice, arm):
    first, second, report = twice
    for each in (first, second):
        assert each.rate(arm) == PINNED_RATE
        assert each.cell(arm)["status"] == "passed", each.cell(arm)["error"]
    differences, _, unknown = report.partition("Not recorded in")
    assert not any(name in differences for name in INNOCENT_TWICE[arm].named), report
    # File events cannot tell a log from a database that was read and updated, so its earlier contents are unknown.
    assert unknown.strip() == "#2, and so unknown: input /run_logs/all.log, input /run_logs/server.log."
