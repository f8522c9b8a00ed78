import pytest

from tests.integration.run.conftest import bench, built, built_image_in  # noqa: F401
from tests.integration.squashfs.upstream import upstream
from tests.support.mock_registry import MockRegistry


@pytest.fixture
def hub():
    with MockRegistry() as registry:
        registry.ref = registry.add("v1", upstream())
        yield registry
