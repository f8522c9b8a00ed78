import os

import pytest

from tests.integration.targets.upstreams import Upstreams


@pytest.fixture
def upstreams(tmp_path):
    mirrors = Upstreams(tmp_path / "upstreams")
    yield mirrors
    mirrors.close()


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One for all workers of a run."""
    folder = tmp_path_factory.getbasetemp()
    folder = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "targets"
    folder.mkdir(exist_ok=True)
    return folder
