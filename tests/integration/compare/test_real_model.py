"""examples/cpu-llm/trial: `compare` and `bisect` on timed runs of a real model."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import imagebuilder
from tests.support.engine import docker
from tests.support.programs import DEV_HOME

EXAMPLE = Path(__file__).parents[3] / "examples/cpu-llm"


def test_the_trials_recipe_needs_only_the_server(tmp_path):
    project = shutil.copytree(EXAMPLE, tmp_path / "project")
    (project / "gguf").mkdir()
    [deployment] = imagebuilder("run", "quick", "--dry-run", "--json", cwd=project).json["deployments"]
    assert [service["name"] for service in deployment["services"]] == ["server"]


@pytest.mark.heavy
@pytest.mark.timeout(3600)
def test_equal_images_raise_no_alarm_and_a_planted_slowdown_is_bisected(engine, tmp_path, monkeypatch):
    # Kept between runs, as the other large downloads are.
    monkeypatch.setenv("IMAGEBUILDER_CACHE", str(DEV_HOME / "cpu-llm-store"))
    monkeypatch.setenv("HF_HUB_CACHE", str(DEV_HOME / "cpu-llm-store/hub"))
    try:
        subprocess.run([EXAMPLE / "trial", tmp_path], check=True)
    finally:
        docker("rmi", "cpu-llm-trial:latest", check=False)
    assert (tmp_path / "trial.txt").read_text().count(", right, ") == 13
