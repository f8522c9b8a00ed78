"""released.lock was written by the first release, for the project that `released_project` makes. Never edit it."""

import shutil
from pathlib import Path

import pytest

from imagebuilder.model.artefact_keys import component_keys
from imagebuilder.model.lock_file import read_lock
from imagebuilder.model.project import GENERIC_DOCKERFILE, Project
from tests.support.engine import docker
from tests.support.images import TinyImage, distribution_files, make_tar, python_files
from tests.support.packages import source_files
from tests.support.projects import Scratch

RELEASED_KEY = "sha256:1feb47f1cbf23a4712bac00e032d925eade262f7eac7492ed77ce494b2a66f64"
RELEASED_DOCKERFILE = Project.shipped().root / "imagebuilder/model/earlier_dockerfiles/python-1.Dockerfile"
BASE = "imagebuilder-released-base:1"
TABLE = '[components.lib]\nurl = "lib.tar"\n'
# Only today's generic Dockerfile sets this variable.
HOOK = "import os, pathlib; pathlib.Path('src/lib/built_by').write_text('new' if 'CARGO_HOME' in os.environ else 'old')"


def released_project(folder, name="released"):
    """Its source would be given CMake, ninja, Rust and a crate today."""
    layer = python_files()
    for distribution in ("pip", "scikit-build-core", "maturin"):
        layer |= distribution_files(distribution, "1.0")
    TinyImage([layer]).write_archive(folder / "base.tar", BASE)
    docker("load", "--input", folder / "base.tar")
    project = Scratch(folder, name, BASE)
    crate = f'name = "c"\nversion = "1"\nsource = "sparse+https://index.crates.io/"\nchecksum = "{"0" * 64}"'
    more = {"hook.py": HOOK, "Cargo.toml": "", "Cargo.lock": f"[[package]]\n{crate}\n"}
    project.write(
        {"lib.tar": make_tar(source_files("lib", "1.0", more, build_requires=["scikit-build-core", "maturin"]))}
    )
    project.target(TABLE)
    return project


@pytest.fixture
def project(tmp_path, engine, unique_name):
    project = released_project(tmp_path, unique_name("released"))
    lock = Path(__file__).with_name("released.lock").read_text()
    project.lock_path().write_text(lock.replace('target = "released"', f'target = "{project.name}"'))
    for name, version in (("cmake", "4.0"), ("ninja", "1.13"), ("scikit-build-core", "1.0"), ("maturin", "1.0")):
        project.wheel(name, version)
    yield project
    project.close()


def key(project):
    return component_keys(read_lock(project.lock_path()))["lib"]


def test_its_key_stays_until_it_is_updated_also_where_init_copied_the_dockerfile(project):
    project("lock", "--check")
    project.write({GENERIC_DOCKERFILE: RELEASED_DOCKERFILE})
    project("lock", "--check")
    assert key(project) == RELEASED_KEY

    project.target(TABLE + '[env]\nUNRELATED = "1"\n')
    project("lock", "--update", "base")
    assert key(project) == RELEASED_KEY

    project("lock", "--update", "lib")
    build = project.lock()["components"]["lib"]["build"]
    assert [package["name"] for package in build["packages"]] == ["cmake", "ninja"]
    assert build["rust"] and list(build["crates"]) == ["c@1"]
    project("lock", "--check")


def test_it_builds_on_a_fresh_store_with_the_dockerfile_that_it_names(project, slim_base):
    project.target(TABLE, base=slim_base)
    project("lock")
    shutil.rmtree(project.store / "blobs")
    project.build("--locked")
    script = "import lib; print(open(lib.__path__[0] + '/built_by').read())"
    assert docker("run", "--rm", "--network=none", project.name, "python3", "-c", script) == "old"


def test_a_build_that_fails_with_it_is_pointed_to_the_update(project):
    failure = project("build", project.name, "--locked", expect=1)  # its base can run nothing
    assert f"lock {project.name} --update lib" in failure.stderr


def test_an_edited_copy_is_the_projects_own(project):
    project.write({GENERIC_DOCKERFILE: RELEASED_DOCKERFILE.read_text() + "RUN true\n"})
    assert "has changed since it was locked" in project("lock", "--check", expect=1).text
    project("lock", "--update", "lib")
    assert "packages" not in project.lock()["components"]["lib"]["build"]
