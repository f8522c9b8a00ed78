"""Compiling on a builder that is not the engine's own. The other engine's BuildKit plays the far machine."""

import socketserver
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from tests.support.engine import docker

COPY = "FROM base\nCOPY --from=src value /rootfs/opt/value\n"


@pytest.fixture
def far_buildkit(containerd_engine):
    """The address of a socket that leads to it."""
    command = ["env", *(f"{name}={value}" for name, value in containerd_engine.items() if value), "docker", "buildx"]

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            subprocess.run([*command, "dial-stdio"], stdin=self.request, stdout=self.request, stderr=subprocess.DEVNULL)

    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        server = socketserver.ThreadingUnixStreamServer(f"{folder}/s", Relay)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"unix://{folder}/s"
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("kind", ["remote", "context"])
def test_another_builder_takes_the_base_from_its_registry(tiny, registry, containerd_engine, request, tmp_path, kind):
    settings = tmp_path / "docker"
    settings.mkdir()
    plugin = docker("info", "--format", '{{range .ClientInfo.Plugins}}{{if eq .Name "buildx"}}{{.Path}}{{end}}{{end}}')
    (settings / "cli-plugins").symlink_to(Path(plugin).parent)
    own = docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
    tiny.env |= (client := {"DOCKER_CONFIG": settings, "DOCKER_HOST": own, "DOCKER_CONTEXT": None})
    if kind == "remote":
        docker("buildx", "create", "--name=far", "--driver=remote", request.getfixturevalue("far_buildkit"), env=client)
    else:
        docker("context", "create", "far", "--docker", f"host={containerd_engine['DOCKER_HOST']}", env=client)
    component = f'[components.tool]\ngit = "{tiny.repo("tool", {"value": "1"}).path}"\n'
    tiny.write({"dockerfiles/tool.Dockerfile": COPY})
    tiny.target(component)
    assert "which only this engine has" in tiny("build", tiny.name, "--builder", "far", expect=2).stderr

    pushed = f"{registry}/{tiny.base}"
    docker("tag", tiny.base, pushed)
    docker("push", pushed)
    tiny.target(component, base=f"docker://{pushed}")
    tiny("lock")
    assert tiny.build("--builder", "far")["ok"]
    assert f"load metadata for {registry}/" in (tiny.store / "logs" / tiny.name / "tool.log").read_text()


def test_a_builder_that_does_not_answer_says_why(tiny):
    said = tiny("doctor", env={"DOCKER_HOST": "unix:///nonexistent/docker.sock"}, expect=None)
    assert "/nonexistent/docker.sock" in (said.stdout + said.stderr).partition("does not answer")[2].splitlines()[0]
