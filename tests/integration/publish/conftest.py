import os
import subprocess

import pytest

from tests.support.engine import docker
from tests.support.images import TinyImage, python_files
from tests.support.programs import tool_path
from tests.support.projects import Scratch
from tests.support.registry_front import Front

WHEELS = """
packages = ["dep"]
[components.alpha]
wheel = "alpha"
[components.beta]
wheel = "beta"
"""


@pytest.fixture
def front(registry):
    server = Front(registry)
    yield server
    server.stop()


@pytest.fixture
def tiny(tmp_path, unique_name):
    """A project of three wheels, on a base of two layers whose Python cannot run. Not yet locked."""
    base = f"{unique_name('base')}:1"
    status = "Package: libfoo++\nStatus: install ok installed\nVersion: 1:2.0+dfsg-1\n"
    system = {"/etc/unique": base, "/etc/os-release": "ID=debian\nNAME=Debian\n", "/var/lib/dpkg/status": status}
    TinyImage([system, {**python_files(), "/etc/also": base}]).write_archive(tmp_path / "base.tar", base)
    docker("load", "--input", tmp_path / "base.tar")
    app = Scratch(tmp_path, unique_name("app"), base)
    for name in ("alpha", "beta", "dep"):
        app.wheel(name, "1.0")
    app.target(WHEELS)
    yield app
    app.close()


@pytest.fixture
def sourced(tiny):
    """`tiny` with a patched git component, whose Dockerfile only copies, so that it needs no base that runs."""
    repo = tiny.repo("tool", {"greeting.txt": "hello\n"})
    patch = "--- a/greeting.txt\n+++ b/greeting.txt\n@@ -1 +1 @@\n-hello\n+patched\n"
    dockerfile = "FROM scratch\nCOPY --from=src greeting.txt /rootfs/opt/tool/\n"
    tiny.write({"patches/tool é.patch": patch, "dockerfiles/tool.Dockerfile": dockerfile})
    tiny.write({"locks/_common.toml": '# Shared.\n[env]\nGREETING = "hi"\n'})
    tool = f'[components.tool]\ngit = "{repo.path}"\nref = "main"\ndistribution = false'
    tiny.target(f'extends = "_common"\n{WHEELS}{tool}\npatches = ["patches/tool é.patch"]\n')
    return tiny


@pytest.fixture
def cosign(monkeypatch):
    """Runs the real cosign. Whatever it asks of any host but loopback lands on a proxy of ours, and fails the test."""
    proxy = Front("")
    proxy.intercept = lambda *_: 403
    monkeypatch.setenv("PATH", f"{tool_path('cosign', 'cosign').parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("COSIGN_PASSWORD", "a test password")
    for variable in ("HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"):
        monkeypatch.setenv(variable, f"http://{proxy.address}")
    for variable in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(variable, "127.0.0.1,localhost")
    yield lambda *arguments, cwd=None: subprocess.run(["cosign", *arguments], cwd=cwd, capture_output=True, text=True)
    proxy.stop()
    assert proxy.requests == []
