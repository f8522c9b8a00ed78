"""The quick look at a container's layer must never pass what the engine's own list would report."""

from types import SimpleNamespace

import pytest

from imagebuilder.run.checks.taint import path_to_report
from imagebuilder.tools.docker import container_calls
from imagebuilder.tools.docker.container import Container
from imagebuilder.tools.docker.container_files import changes
from imagebuilder.tools.docker.containers import Containers, ContainerSpec
from imagebuilder.tools.docker.engine import Engine
from imagebuilder.tools.docker.own_layer import OwnLayer
from tests.integration.faults.relay import Relay
from tests.support.bench import SITE_PACKAGES
from tests.support.slurm import wait_for

JSON = "/usr/lib/python3.11/json"
HARMFUL = [
    f"echo >> {JSON}/tool.py",
    f"touch -r {JSON} /tmp/time; rm {JSON}/tool.py; touch -r /tmp/time {JSON}",
    f"rm -r {JSON}; mkdir -p {JSON}/__pycache__",
    "chmod 700 /opt",
    "echo > /etc/ld.so.preload",
    "mkdir -p /tmp/venv/late-2.0.dist-info; echo > /tmp/venv/late-2.0.dist-info/METADATA",
    "rm -r /var/cache/venv",
]
HARMLESS = ["true", "mkdir -p /tmp/a/b; echo > /tmp/a/b/c; echo > /note; cat /etc/passwd"]


@pytest.fixture
def reported(each_engine, slim_base, derive_image, monkeypatch):
    """Runs a script, and gives what the quick look and the engine would each report."""
    name = derive_image(slim_base, ["COPY old.py /var/cache/venv/lib/"], {"old.py": ""}, env=each_engine)
    monkeypatch.setenv("DOCKER_HOST", each_engine.get("DOCKER_HOST") or Engine().address)
    # Or the image's new folders would be listed from the start.
    monkeypatch.setattr("imagebuilder.tools.docker.own_layer._SLACK_NS", 10**7)
    containers = Containers(Engine(), "own-layer")
    image = SimpleNamespace(python_folders=["/usr/lib/python3.11", "/var/cache/venv/lib"], env={})

    def run(script):
        spec = ContainerSpec(name="t", image=name, argv=["sh", "-ec", script])
        container = Container(containers, spec, lambda *output: None)
        wait_for(lambda: container.status is not None, "the script")
        assert container.status == 0
        pid = container_calls.first_process(containers.engine, container.id)
        assert OwnLayer(pid, "another container's mark", 0).glance() is None
        lists = container.layer.glance().possible_changes, changes(containers.engine, container.id).items()
        container.remove(0)
        return [[path for path, change in listed if path_to_report(path, change, image, [])] for listed in lists]

    yield run
    containers.remove_own()


def test_harm_is_left_to_the_engine_and_scratch_files_are_not(reported):
    assert [script for script in HARMFUL if not all(reported(script))] == []
    assert [reported(script) for script in HARMLESS] == [[[], []]] * len(HARMLESS)


def test_an_edit_that_keeps_size_and_time_taints(bench):
    file = f"{SITE_PACKAGES}/alpha/__init__.py"
    script = f"touch -r {file} /tmp/time; printf X | dd of={file} conv=notrunc; touch -r /tmp/time {file}"
    assert f"{file} was changed" in bench("exec", bench.target, "--", "sh", "-ec", script, expect=1).stderr


def test_a_new_file_that_the_engines_list_lacks_counts_as_added(bench):
    # The engine lists this name as another. A file that is deleted and made again goes the same way, but by chance.
    name = r"$(printf 'caf\351')"
    script = f"mkdir /opt/work; echo > /opt/work/{name}; echo > /usr/bin/{name}"
    said = bench("exec", bench.target, "--", "sh", "-ec", script, expect=1).stderr
    assert r"/usr/bin/caf\udce9 was added" in said
    assert "/opt/work" not in said


def test_over_tcp_too_only_a_doubt_has_the_engine_walk_the_image(bench):
    relay, asked = Relay(Engine().socket_path), []
    relay.fault = asked.append
    env = {"DOCKER_HOST": f"tcp://{relay.address}"}
    try:
        assert bench("exec", bench.target, "--", "sh", "-c", "echo > /tmp/a; echo hello", env=env).stdout == "hello\n"
        assert not any("/changes" in head for head in asked)
        assert "tac was deleted" in bench("exec", bench.target, "--", "rm", "/usr/bin/tac", env=env, expect=1).stderr
        assert any("/changes" in head for head in asked)
    finally:
        relay.stop()
