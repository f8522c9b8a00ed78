from tests.support.scenes import make, scene  # noqa: F401
