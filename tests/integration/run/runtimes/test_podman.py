"""A real rootless podman on Docker's socket."""

import os
import subprocess

import pytest

from tests.support.bench import FETCH, python, server, url
from tests.support.engine import copy_image
from tests.support.ordinary_user import UID
from tests.support.programs import tool_path
from tests.support.slurm import wait_for

# The user has no subordinate IDs, so files of the image cannot keep their owners.
STORAGE = '[storage]\ndriver = "vfs"\n[storage.options.vfs]\nignore_chown_errors = "true"\n'
CONTAINERS = """
[engine]
helper_binaries_dir = ["{prefix}/lib/podman"]
lock_type = "file"
[network]
network_backend = "netavark"
network_config_dir = "{home}/networks"
"""


@pytest.fixture
def podman(user):
    """The variable that names its socket."""
    program = tool_path("podman", "podman")
    home = user.new_folder()
    settings = home / ".config/containers"
    settings.mkdir(parents=True)
    (settings / "storage.conf").write_text(STORAGE)
    (settings / "containers.conf").write_text(CONTAINERS.format(prefix=program.parent.parent, home=home))
    (settings / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    user.give(home)
    env = {"HOME": str(home), "XDG_RUNTIME_DIR": str(home), "PATH": f"{program.parent}:{os.environ['PATH']}"}
    address = f"unix://{home}/podman.sock"
    serve = [*user.prefix, "podman", "system", "service", "--time=0", address]
    with subprocess.Popen(serve, env=env, cwd=home) as service:
        try:
            wait_for(lambda: (home / "podman.sock").exists() or service.poll() is not None, "podman's socket")
            yield {"DOCKER_HOST": address}
        finally:
            service.terminate()
    # This ends the process that keeps its user namespace.
    subprocess.run([*user.prefix, "podman", "system", "migrate"], env=env, cwd=home, check=True)


@pytest.mark.parametrize("placed", ["docker"], indirect=True)
def test_a_recipe_reaches_its_service_and_writes_results_that_the_user_owns(placed, podman, user):
    copy_image(f"{placed.target}:latest", to=podman)
    placed.env |= podman | {"IMAGEBUILDER_CACHE": placed.root.parent / "store"}
    placed.prefix = user.prefix
    client = python(f"{FETCH}; open('/results/written', 'w')", url("http"))
    placed.recipe(ports=["http"], services={"api": server("http", "hello")}, benchmark={"command": client})
    user.give(placed.root.parent)
    placed.run()
    assert placed.log() == "got hello\n"
    assert [file.stat().st_uid for file in placed.root.glob("results/**/written")] == [UID]
    assert placed.result()["cells"][0]["outside_code"] == []
    assert not placed.containers()
