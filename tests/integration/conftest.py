"""Real engines, bases and registries. What is missing fails the test; nothing here skips."""

import shutil

import pytest

from tests.support import engine as engines
from tests.support.engine import PrivateEngine, bootstrap_base, docker, new_name, run_program
from tests.support.registry_server import Registry


@pytest.fixture(scope="session")
def engine():
    """The engine that the tests were started with, as an `env=` dict. It is shared: never stop or prune it."""
    version = docker("version", "--format", "{{.Server.Version}}", check=False) if shutil.which("docker") else ""
    major = version.partition(".")[0]
    if not major.isdigit() or int(major) < 23 or run_program(["docker", "buildx", "version"], check=False).returncode:
        pytest.fail(
            f"these tests need Docker 23 or newer with buildx (found: {version or 'no engine'}); "
            "run them through scripts/with-engine",
            pytrace=False,
        )
    return {}


@pytest.fixture(scope="session")
def containerd_engine():
    """An engine with the containerd image store. It is shared too."""
    return PrivateEngine(store="containerd").env


@pytest.fixture(scope="session", params=["default", "containerd"])
def each_engine(request):
    """Runs the test on both engines. Each holds `slim_base`."""
    env = request.getfixturevalue("engine" if request.param == "default" else "containerd_engine")
    bootstrap_base(env)
    return env


@pytest.fixture(scope="session")
def slim_base(engine):
    return bootstrap_base(engine)


@pytest.fixture(scope="session")
def compiler_base(engine):
    return bootstrap_base(engine, compiler=True)


@pytest.fixture
def make_engine():
    """Makes empty engines that the test may stop or restart, and deletes them afterwards."""
    names = []

    def make(store="overlay2"):
        names.append((new_name("spare"), store))
        return PrivateEngine(*names[-1])

    yield make
    for name, store in names:
        engines.with_engine("--name", name, "--store", store, "--clean")


@pytest.fixture
def spare_engine(make_engine):
    return make_engine()


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    """host:port of a registry that this worker's tests share."""
    server = Registry(tmp_path_factory.mktemp("registry"))
    yield server.address
    server.stop()
    shutil.rmtree(server.folder)


@pytest.fixture
def make_registry(tmp_path_factory):
    """Makes registries that the test may stop and start."""
    servers = []

    def make(settings=None):
        servers.append(Registry(tmp_path_factory.mktemp("registry"), settings))
        return servers[-1]

    yield make
    for server in servers:
        server.stop()
        shutil.rmtree(server.folder)


@pytest.fixture
def unique_name(engine):
    """Makes repository names. Every image whose name holds one, under any tag or registry, is removed afterwards."""
    made = []

    def make(stem="test", env=None):
        made.append((new_name(stem), env or engine))
        return made[-1][0]

    yield make
    for env in {env.get("DOCKER_HOST"): env for _, env in made}.values():
        # A spare engine may be gone by now.
        listed = docker("images", "--format", "{{.Repository}}:{{.Tag}}", env=env, check=False).split()
        ours = [image for image in listed if any(name in image for name, _ in made)]
        if ours:
            docker("rmi", "--force", *ours, env=env, check=False)


@pytest.fixture
def derive_image(unique_name):
    """`tests.support.engine.derive_image`, with the image removed afterwards."""

    def derive(image, dockerfile_lines, files=None, env=None):
        return engines.derive_image(image, dockerfile_lines, f"{unique_name('derived', env)}:latest", files, env)

    return derive
