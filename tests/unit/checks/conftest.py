import pytest

from tests.support.scenes import Libraries, Scene


@pytest.fixture(scope="session")
def make(tmp_path_factory):
    return Libraries(tmp_path_factory.mktemp("libraries"))


@pytest.fixture
def scene(tmp_path, make):
    return Scene(tmp_path, make)
