"""A target whose one package holds the figure that its benchmark reports. Nothing is timed."""

import shutil

import pytest

from tests.support.bench import Bench
from tests.support.cli import imagebuilder
from tests.support.engine import docker, new_name
from tests.support.packages import make_wheel

SPEEDS = {"old": ("1.0", 100), "slow": ("2.0", 90), "new": ("3.0", 101)}
TARGET = 'hardware = "cpu"\nbase = "{base}"\n[components.alpha]\nwheel = "alpha=={version}"\nfind-links = "wheels"\n'


@pytest.fixture(scope="session")
def locked(slim_base, tmp_path_factory):
    """Has old.lock, slow.lock and new.lock. Only the last, which is also the project's own, is built."""
    root = tmp_path_factory.mktemp("locked")
    target = new_name("speed")
    project = Bench(root / "project", target, "", {"IMAGEBUILDER_CACHE": root / "store"})
    (project.root / "locks").mkdir(parents=True)
    env = {**project.env, "IMAGEBUILDER_CONFIG": root / "config.toml"}
    for name, (version, speed) in SPEEDS.items():
        make_wheel(project.root / "wheels", "alpha", version, files={"alpha/__init__.py": f"SPEED = {speed}\n"})
        (project.root / f"locks/{target}.toml").write_text(TARGET.format(base=slim_base, version=version))
        imagebuilder("lock", cwd=project.root, env=env)
        shutil.copy(project.root / f"locks/{target}.lock", project.root / f"{name}.lock")
    imagebuilder("build", target, cwd=project.root, env=env)
    yield project
    images = docker("images", "-aq", "--filter", f"label=dev.imagebuilder.target={target}").split()
    docker("rmi", "--force", *images, check=False)
    shutil.rmtree(root)


@pytest.fixture
def bench(locked, tmp_path):
    root = shutil.copytree(locked.root, tmp_path / "project")
    bench = Bench(root, locked.target, "", {**locked.env, "IMAGEBUILDER_SITE": None})
    yield bench
    for launcher in bench.launchers:
        launcher.terminate()
        launcher.communicate(timeout=120)  # Without one, a second call fails.
