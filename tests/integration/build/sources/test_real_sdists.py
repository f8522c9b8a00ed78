"""The sdists of sdists.toml, from PyPI, each through the generic Dockerfile. Needs crates.io and conda-forge too."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tomli
import tomli_w

from tests.support.engine import docker
from tests.support.projects import Scratch, errors

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1800)]

SDISTS = tomli.loads(Path(__file__).with_name("sdists.toml").read_text())


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """One for all, so that Rust and CMake are downloaded once. Name one that lasts to try again only what failed."""
    return os.environ.get("IMAGEBUILDER_TEST_STORE") or tmp_path_factory.mktemp("store")


def pip_finds(name):
    return subprocess.run([sys.executable, "-m", "pip", "index", "versions", name], capture_output=True).returncode == 0


@pytest.mark.parametrize("name", SDISTS)
def test_it_builds_offline_from_a_table_with_only_its_source_and_libraries(
    name, store, tmp_path, compiler_base, unique_name
):
    sdist = SDISTS[name]
    component = {"sdist": f"{name}=={sdist['version']}", "build-apt": sdist.get("build-apt", [])}
    project = Scratch(tmp_path, unique_name("sdist"), compiler_base, {"IMAGEBUILDER_CACHE": store})
    project.close()
    project.use_the_real_index()
    project.target(tomli_w.dumps({"apt": sdist.get("apt", []), "components": {name: component}}))
    if (required := sdist.get("may-be-missing")) and not pip_finds(required):
        assert f"that matches {required}" in project("lock", expect=1).stderr
        pytest.xfail(f"pip cannot build it either: this index lacks {required}")
    project("lock")
    project("fetch")

    verdict = project.build("--offline", "--locked")["verdict"]

    assert not errors(verdict)
    built = next(component for component in verdict["components"] if component["name"] == name)
    assert (built["version"], built["evidence"]) == (sdist["version"], "built here")
    docker("run", "--rm", "--network=none", project.name, "python3", "-c", f"import {sdist['module']}")
