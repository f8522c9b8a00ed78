import os
import sys

import pytest
from hypothesis import settings

# The tests start the command line thousands of times; without bytecode each start takes three times as long.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

pytest_plugins = ["tests.support.project_fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """No test reads the user's settings or writes to the user's store."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("IMAGEBUILDER_CACHE", str(home / "store"))
    monkeypatch.setenv("IMAGEBUILDER_CONFIG", str(home / "config.toml"))
    monkeypatch.delenv("IMAGEBUILDER_MIRRORS", raising=False)
    return home


@pytest.fixture(autouse=True)
def no_declared_secrets(monkeypatch):
    """A secret that one test declares in this process is not hidden in the next."""
    monkeypatch.setattr("imagebuilder.common.declared_secrets._declared", set())
