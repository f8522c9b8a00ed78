from tests.integration.run.conftest import bench, built, built_image_in  # noqa: F401
