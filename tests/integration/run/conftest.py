"""Two small images are built once: one for the CPU, and one for a GPU that this machine lacks."""

import shutil

import pytest

from tests.support.bench import Bench
from tests.support.cli import imagebuilder
from tests.support.engine import copy_image, docker, new_name
from tests.support.packages import make_wheel

ALPHA = """import os
if os.environ.get("BREAK_ALPHA"):
    raise ImportError("no driver")
VALUE = "locked"
"""
DEVICE = 'import os; os.environ["HIP_VISIBLE_DEVICES"]; assert not os.environ.get("BREAK_DEVICE"), "no kernel"'
TARGET = """hardware = "{hardware}"
base = "{base}"
[env]
BAKED = "image"
[components.alpha]
wheel = "alpha==1.0"
find-links = "wheels"
imports = ["alpha"]
gpu-imports = ["alpha.device"]
"""


@pytest.fixture(scope="session")
def built(slim_base, tmp_path_factory):
    root = tmp_path_factory.mktemp("built")
    built = Bench(root / "project", new_name("cpu"), new_name("gpu"), {"IMAGEBUILDER_CACHE": root / "store"})
    (built.root / "locks").mkdir(parents=True)
    (built.root / "wheels").mkdir()
    make_wheel(built.root / "wheels", "alpha", "1.0", files={"alpha/__init__.py": ALPHA, "alpha/device.py": DEVICE})
    for name, hardware in ((built.target, "cpu"), (built.gpu_target, "mi355x")):
        (built.root / f"locks/{name}.toml").write_text(TARGET.format(hardware=hardware, base=slim_base))
    env = {**built.env, "IMAGEBUILDER_CONFIG": root / "config.toml"}
    imagebuilder("lock", cwd=built.root, env=env)
    imagebuilder("build", built.target, built.gpu_target, cwd=built.root, env=env)
    yield built
    docker("rmi", f"{built.target}:latest", f"{built.gpu_target}:latest", check=False)
    shutil.rmtree(root)


@pytest.fixture
def bench(built, tmp_path):
    root = shutil.copytree(built.root, tmp_path / "project")
    bench = Bench(root, built.target, built.gpu_target, {**built.env, "IMAGEBUILDER_SITE": None})
    yield bench
    for launcher in bench.launchers:
        launcher.terminate()
        launcher.communicate()


@pytest.fixture
def built_image_in(built):
    """Copies the CPU image into another engine, and returns that engine."""
    engines = []

    def copy(engine):
        engines.append(engine)
        copy_image(f"{built.target}:latest", to=engine)
        return engine

    yield copy
    for engine in engines:
        docker("rmi", f"{built.target}:latest", env=engine, check=False)
