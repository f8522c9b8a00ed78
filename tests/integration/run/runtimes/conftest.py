"""A project that is set up for one of `PLACES`. Outside Docker it has an exported squashfs, and no engine."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import pyxis
from tests.support.bench import Bench
from tests.support.ordinary_user import UID, OrdinaryUser
from tests.support.places import PLACES, Place, path_with_apptainer
from tests.support.slurm import Cluster


@dataclass(kw_only=True)
class Placed(Bench):
    place: Place
    user: OrdinaryUser
    settings: dict
    """What makes the site this place."""

    @property
    def uid(self):
        return os.getuid() if self.place.as_root else UID

    @property
    def scratch(self):
        """The TMPDIR of its commands."""
        return Path(self.env["TMPDIR"])

    def site(self, **body):
        super().site(**self.settings | body)

    def hand_over(self):
        """Make what the test has written the user's own."""
        if not self.place.as_root:
            self.user.give(self.root.parent)

    def seen(self, name="seen"):
        """Return the JSON that a container wrote to a file of that name."""
        [file] = (self.root / "results").rglob(name)
        assert file.stat().st_uid == self.uid
        return json.loads(file.read_text())


@pytest.fixture(scope="session")
def user():
    user = OrdinaryUser()
    yield user
    user.remove()


@pytest.fixture(scope="session")
def exported(built, user):
    folder = user.new_folder()
    built("export", built.target, "--squashfs", folder, env={"IMAGEBUILDER_CONFIG": folder / "none.toml"})
    return folder


@pytest.fixture(scope="session")
def users_cluster(user):
    cluster = Cluster(user.root_prefix)
    yield cluster
    cluster.stop()


@pytest.fixture(params=PLACES)
def placed(request, built, user):
    place = PLACES[request.param]
    home = user.new_folder()
    root = shutil.copytree(built.root, home / "project")
    (home / "tmp").mkdir()
    env = {**built.env, "IMAGEBUILDER_SITE": None, "IMAGEBUILDER_CONFIG": home / "config.toml", "TMPDIR": home / "tmp"}
    env |= {"HOME": home, "PATH": os.environ["PATH"], "XDG_CACHE_HOME": None, "XDG_CONFIG_HOME": None}
    settings = {"runtime": place.runtime, "jit-cache": str(home / "jit")}
    if place.runtime != "docker":
        settings["squashfs"] = str(request.getfixturevalue("exported"))
        env |= {"IMAGEBUILDER_CACHE": home / "store", "DOCKER_HOST": f"unix://{home}/no-engine.sock"}
    if place.slurm:
        cluster = request.getfixturevalue("users_cluster")
        settings["slurm"] = {}
        env |= cluster.env
    if place.runtime == "enroot":
        pyxis.install(home / "pyxis", cluster.bin / "srun")
        env["PATH"] = f"{home / 'pyxis'}:{env['PATH']}"
    if place.runtime == "apptainer":
        env["PATH"] = path_with_apptainer(env["PATH"])
    placed = Placed(root, built.target, built.gpu_target, env, place=place, user=user, settings=settings)
    if not place.as_root:
        placed.prefix = user.prefix
    placed.site()
    placed.hand_over()
    yield placed
    for launcher in placed.launchers:
        launcher.terminate()
        launcher.communicate()
    if place.slurm:
        cluster.drain()
    shutil.rmtree(home)
