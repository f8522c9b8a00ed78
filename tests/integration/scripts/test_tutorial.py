"""docs/tutorial.md, run as `make quickstart` runs it."""

import json
import runpy

import pytest

from tests.support.engine import docker, run_program
from tests.support.programs import SCRIPTS


@pytest.fixture
def demo_images(engine):
    """Removes the tags that the tutorial makes."""
    yield
    docker("rmi", "demo-cpu:hotfix", "demo-cpu:latest", check=False)


def test_the_tutorials_commands_print_what_it_shows(demo_images, tmp_path):
    output = run_program([SCRIPTS / "quickstart", tmp_path]).stdout

    assert "error: demo-cpu:hotfix does not match the lock" in output
    # There are three `run` commands. The refused one must have started nothing.
    results = [json.loads(path.read_text()) for path in tmp_path.glob("results/demo-cpu/*/result.json")]
    assert [(result["status"], result["verified"]) for result in results] == [("passed", True)] * 2
    assert output.count("building msgspec\n") == 1


@pytest.mark.parametrize(
    ("printed", "missing"),
    [
        (["router 0.1.17 ffffffffffff", "noise", "p50 10.5"], None),
        (["router 0.1.18 ffffffffffff", "p50 10.5"], "router  0.1.17  85c96bea4d57"),
        (["p50 10.5", "router 0.1.17 ffffffffffff"], "p50  1.22"),
    ],
)
def test_hashes_and_times_may_differ_from_the_page_but_versions_and_order_may_not(printed, missing):
    first_missing_line = runpy.run_path(str(SCRIPTS / "run_tutorial.py"))["first_missing_line"]
    assert first_missing_line(["router  0.1.17  85c96bea4d57", "…", "p50  1.22"], printed) == missing
