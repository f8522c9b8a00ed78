import contextlib

import pytest

pytest.register_assert_rewrite("tests.integration.faults.aftermath", "tests.integration.faults.world")

from tests.integration.faults.world import World  # noqa: E402


@pytest.fixture(scope="session")
def _shared_world(engine, registry, tmp_path_factory):
    with contextlib.closing(World(tmp_path_factory.mktemp("world"), registry)) as made:
        yield made


@pytest.fixture
def world(_shared_world):
    """One for all tests, since `prepare` resets it."""
    shared = _shared_world
    yield shared
    for relay in (shared.web, shared.git, shared.hub):
        relay.heal()
    shared.front.intercept = None
    shared.set_steps()


@pytest.fixture
def make_world(engine, registry, tmp_path_factory):
    """For a test that needs another engine, other disks, or a base that no engine has seen."""
    with contextlib.ExitStack() as stack:

        def make(env=None):
            return stack.enter_context(contextlib.closing(World(tmp_path_factory.mktemp("world"), registry, env)))

        yield make
