"""Scratch projects on bases in the engine."""

import shutil

import pytest

from tests.support.engine import docker
from tests.support.images import TinyImage, python_files
from tests.support.packages import wheel_files
from tests.support.projects import TINY_SITE, Scratch


@pytest.fixture
def tiny_base(unique_name, tmp_path):
    """Makes a base whose Python cannot run, which is all that locking and assembling wheels need."""

    def make(*distributions, files=None, engine=None, **config):
        name = f"{unique_name('base', engine)}:1"
        layer = {**python_files(), "/etc/unique": name, **(files or {})}
        for distribution in distributions:
            layer |= {f"{TINY_SITE}/{path}": content for path, content in wheel_files(*distribution).items()}
        TinyImage([layer], **config).write_archive(tmp_path / "base.tar", name)
        docker("load", "--input", tmp_path / "base.tar", env=engine)
        return name

    return make


@pytest.fixture
def tiny(tmp_path, unique_name, tiny_base):
    """A project on a tiny base."""
    scratch = Scratch(tmp_path, unique_name("app"), tiny_base())
    yield scratch
    scratch.close()


@pytest.fixture(scope="session")
def store_with_the_base_read(tmp_path_factory, slim_base):
    scratch = Scratch(tmp_path_factory.mktemp("warm"), base=slim_base)
    scratch.target()
    scratch("lock")
    scratch.close()
    return scratch.store


@pytest.fixture
def real(tmp_path, unique_name, slim_base, store_with_the_base_read):
    """A project on a base that runs."""
    scratch = Scratch(tmp_path, unique_name("app"), slim_base)
    shutil.copytree(store_with_the_base_read, scratch.store)
    yield scratch
    scratch.close()
