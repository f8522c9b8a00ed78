import itertools

import pytest

from imagebuilder.image.image import open_image
from imagebuilder.store.workspace import Workspace
from tests.support.images import TinyImage


@pytest.fixture(autouse=True)
def no_engine(tmp_path, monkeypatch):
    """Nothing here may need an engine, or read the user's logins."""
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))


@pytest.fixture
def workspace():
    with Workspace.open() as opened:
        yield opened


@pytest.fixture
def oci(tmp_path):
    """Writes an image of these layers, and returns its reference."""
    numbers = itertools.count()
    return lambda *layers, **options: TinyImage(layers, **options).write_oci(tmp_path / f"image {next(numbers)} é")


@pytest.fixture
def view_of(workspace, oci):
    return lambda *layers: open_image(workspace, oci(*layers)).view()
