"""Compiling on a builder that is not the engine's own. The other engine's BuildKit plays the far machine."""

import os
import shutil
import socketserver
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from tests.support.engine import docker, has_image

COPY = "FROM base\nCOPY --from=src value /rootfs/opt/value\n"
JOBS = """\
FROM base AS compile
ARG JOBS
RUN mkdir -p /rootfs/opt && echo $JOBS > /rootfs/opt/jobs
FROM base
COPY --from=compile /rootfs /rootfs
"""
NO_ENGINE = "unix:///nonexistent/docker.sock"
# The docker-container driver calls `buildctl debug workers` until that passes, and then talks through `dial-stdio`.
BUILDCTL = """\
#!/usr/bin/python3
import os, socket, sys, threading
if sys.argv[1] == "dial-stdio":
    far = socket.socket(socket.AF_UNIX)
    far.connect("/var/lib/buildkit/s")
    def send():
        while data := os.read(0, 65536):
            far.sendall(data)
        os._exit(0)
    threading.Thread(target=send, daemon=True).start()
    while data := far.recv(65536):
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
"""


@pytest.fixture
def client(tmp_path):
    """The variables of a docker command line with settings of its own, so that its builders are the test's."""
    settings = tmp_path / "docker"
    settings.mkdir()
    plugin = docker("info", "--format", '{{range .ClientInfo.Plugins}}{{if eq .Name "buildx"}}{{.Path}}{{end}}{{end}}')
    (settings / "cli-plugins").symlink_to(Path(plugin).parent)
    own = docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
    return {"DOCKER_CONFIG": settings, "DOCKER_HOST": own, "DOCKER_CONTEXT": None}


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
def test_another_builder_takes_the_base_from_its_registry(tiny, registry, containerd_engine, request, client, kind):
    tiny.env |= client
    if kind == "remote":
        docker("buildx", "create", "--name=far", "--driver=remote", request.getfixturevalue("far_buildkit"), env=client)
    else:
        docker("context", "create", "far", "--docker", f"host={containerd_engine['DOCKER_HOST']}", env=client)
    component = f'[components.tool]\ngit = "{tiny.repo("tool", {"value": "1"}).path}"\n'
    tiny.write({"dockerfiles/tool.Dockerfile": COPY})
    tiny.target(component)
    assert "which only this engine has" in tiny("build", tiny.name, "--builder", "far", expect=2).stderr

    tiny.target(component, base=f"docker://{published(tiny.base, registry)}")
    tiny("lock")
    assert tiny.build("--builder", "far")["ok"]
    assert f"load metadata for {registry}/" in (tiny.store / "logs" / tiny.name / "tool.log").read_text()


def published(image, registry):
    name = f"{registry}/{image}"
    docker("tag", image, name)
    docker("push", name)
    docker("rmi", name)
    return name


def with_a_component(project, registry, dockerfile, more=""):
    component = f'[components.tool]\ngit = "{project.repo("tool", {"value": "1"}).path}"\nmemory-per-job = 0.01\n'
    project.write({"dockerfiles/tool.Dockerfile": dockerfile})
    project.target(component + more, base=f"docker://{published(project.base, registry)}")


def test_with_no_engine_the_builder_that_buildx_uses_compiles(tiny, registry, client, far_buildkit):
    with_a_component(tiny, registry, COPY)
    tiny.env |= client | {"DOCKER_HOST": NO_ENGINE}
    said = tiny("build", tiny.name, expect=3).stderr
    assert "a builder is needed for tool" in said and "--builder" in said

    docker("buildx", "create", "--use", "--name=far", "--driver=remote", far_buildkit, env=tiny.env)
    built = tiny.build()
    assert built["ok"] and built["rebuilt"] == ["tool"]
    assert tiny.verify()["ok"]


def test_with_no_engine_the_docker_container_driver_compiles_with_the_jobs_of_its_machine(
    real, registry, client, far_buildkit, derive_image
):
    """The driver is buildx's own. Its container only leads on to the other engine's BuildKit."""
    lines = ["COPY --chmod=755 buildctl /usr/bin/", 'ENTRYPOINT ["sh", "-c", "exec sleep infinity", "sh"]']
    image = published(derive_image(real.base, lines, {"buildctl": BUILDCTL}), registry)
    with_a_component(real, registry, JOBS, 'compile-paths = ["value"]\n')
    real.env |= client
    # The driver mounts this volume at /var/lib/buildkit.
    folder = Path(far_buildkit.removeprefix("unix://")).parent
    bind = ["--opt=type=none", "--opt=o=bind", f"--opt=device={folder}"]
    volume = docker("volume", "create", *bind, f"buildx_buildkit_{real.name}0_state")
    driver = ["--driver=docker-container", f"--driver-opt=image={image}", "--driver-opt=network=none"]
    docker("buildx", "create", f"--name={real.name}", *driver, client["DOCKER_HOST"], env=client)
    try:
        real("build", real.name, "--builder", real.name, env={"DOCKER_HOST": NO_ENGINE})
    finally:
        docker("buildx", "rm", "--keep-state", real.name, env=client)
        docker("volume", "rm", volume)
        docker("rmi", image)
    assert not has_image(real.name)
    assert real.build()["rebuilt"] == []
    assert docker("run", "--rm", real.name, "cat", "/opt/jobs") == str(len(os.sched_getaffinity(0)))


def test_with_no_docker_at_all_the_error_names_what_needs_a_builder(tiny, registry, tmp_path):
    with_a_component(tiny, registry, COPY)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    said = tiny("build", tiny.name, env={"DOCKER_HOST": NO_ENGINE, "PATH": tmp_path / "bin"}, expect=3).stderr
    assert "a builder is needed for tool" in said and "docker" in said


def test_a_builder_that_does_not_answer_says_why(tiny):
    said = tiny("doctor", env={"DOCKER_HOST": NO_ENGINE}, expect=None)
    assert "/nonexistent/docker.sock" in (said.stdout + said.stderr).partition("does not answer")[2].splitlines()[0]
