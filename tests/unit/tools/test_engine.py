import hashlib
import http.server
import json
import re
import socketserver
import tempfile
import threading
from pathlib import Path

import pytest

from imagebuilder.common.errors import BadInput, NotFound, Unavailable
from imagebuilder.common.progress import Task
from imagebuilder.model.reference import Reference
from imagebuilder.tools.docker.engine import Engine, LoadRefused
from imagebuilder.tools.docker.one_off import run_captured
from imagebuilder.tools.docker.pull import pull
from imagebuilder.tools.network.http import Denied, RateLimited
from tests.support.cli import imagebuilder


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        asked = f"{self.command} {self.path}"
        self.server.asked.append(asked)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        records = next((records for pattern, records in self.server.answers.items() if re.search(pattern, asked)), ())
        if records is None:
            self.rfile.read()  # Silent until the client gives up.
            return
        self.send_response(200 if records else 404)
        chunked = self.request_version == "HTTP/1.1"
        if chunked:
            self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()
        for line in (*(json.dumps(record).encode() + b"\n" for record in records), b""):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line) if chunked else line)

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def make_daemon(tmp_path, monkeypatch):
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    daemons = []

    def make(version="26.1.0"):
        path = Path(sockets, str(len(daemons)))
        daemon = socketserver.ThreadingUnixStreamServer(str(path), Handler)
        daemon.daemon_threads, daemon.address, daemon.asked = True, f"unix://{path}", []
        daemon.answers = {"/version": [{"Version": version, "ApiVersion": "1.45"}]}
        threading.Thread(target=daemon.serve_forever, args=(0.01,), daemon=True).start()
        daemons.append(daemon)
        return daemon

    with tempfile.TemporaryDirectory() as sockets:  # A socket's path must be short.
        yield make
        for daemon in daemons:
            daemon.shutdown()
            daemon.server_close()


@pytest.fixture
def daemon(make_daemon, monkeypatch):
    running = make_daemon()
    monkeypatch.setenv("DOCKER_HOST", running.address)
    return running


def write_context(config_folder, name, address):
    folder = config_folder / "contexts/meta" / hashlib.sha256(name.encode()).hexdigest()
    folder.mkdir(parents=True)
    (folder / "meta.json").write_text(json.dumps({"Name": name, "Endpoints": {"docker": {"Host": address}}}))


def test_the_endpoint_is_the_command_lines(make_daemon, tmp_path, monkeypatch):
    current, named, host = make_daemon("24.0"), make_daemon("25.0"), make_daemon("26.0")
    write_context(tmp_path, "current", current.address)
    write_context(tmp_path, "named", named.address)
    (tmp_path / "config.json").write_text('{"currentContext": "current"}', encoding="utf-8-sig")
    engines = [Engine()]
    monkeypatch.setenv("DOCKER_CONTEXT", "named")
    engines.append(Engine())
    monkeypatch.setenv("DOCKER_HOST", host.address)
    engines.append(Engine())
    assert [engine.address for engine in engines] == [current.address, named.address, host.address]
    assert current.asked == named.asked == host.asked == []
    assert [engine.version for engine in engines] == ["24.0", "25.0", "26.0"]
    assert [engine.api.version()["Version"] for engine in engines] == ["24.0", "25.0", "26.0"]
    assert engines[0].cli_env == {"DOCKER_HOST": None, "DOCKER_CONTEXT": "current"}
    assert engines[2].cli_env == {"DOCKER_HOST": host.address, "DOCKER_CONTEXT": None}


def test_settings_that_lead_nowhere_are_named(make_daemon, tmp_path):
    (tmp_path / "config.json").write_text('{"currentContext": "gone"}')
    with pytest.raises(Unavailable, match="context 'gone'"):
        Engine()
    write_context(tmp_path, "gone", f"unix://{tmp_path}/s")
    assert f"unix://{tmp_path}/s" in imagebuilder("inspect", "demo", expect=3).stderr
    (tmp_path / "config.json").write_text('{"currentContext": "gone", "auths": {"x.invalid": {"auth": "!"}}}')
    with pytest.raises(BadInput, match="an auths entry"):
        Engine().api.ping()
    (tmp_path / "config.json").write_text("{\n,}")
    with pytest.raises(BadInput, match=r"config\.json:2"):
        Engine()


def test_an_old_engine_is_refused(daemon):
    Engine().require_modern()
    daemon.answers["/version"][0]["Version"] = "20.10.24+dfsg1"
    with pytest.raises(Unavailable, match=r"20\.10\.24.*23 or newer"):
        Engine().require_modern()


def test_a_name_that_the_engine_lacks_is_not_pulled(daemon):
    assert "docker://demo:1" in imagebuilder("inspect", "demo:1", expect=3).stderr
    assert {asked.split()[0] for asked in daemon.asked} == {"GET"}


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("toomanyrequests: You have reached your pull rate limit", RateLimited),
        ("pull access denied for team/image", Denied),
        ("manifest unknown", NotFound),
        ("unexpected EOF", Unavailable),
    ],
)
def test_an_error_record_after_200_fails_the_pull(daemon, error, kind):
    daemon.answers["/images/create"] = [{"status": "Pulling"}, {"error": error, "errorDetail": {"message": error}}]
    daemon.answers["/json"] = [{"Id": "an older copy"}]
    with pytest.raises(Unavailable, match=error) as failure:
        pull(Engine(), Reference.parse("registry.invalid/team/image:1"), "linux/amd64", Task())
    assert type(failure.value) is kind


def test_a_pull_must_leave_the_image_and_ignores_other_registries_logins(daemon, tmp_path):
    config = {"credHelpers": {"unused.invalid": "", "other.invalid": "absent"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    daemon.answers["/images/create"] = [{"status": "Pulling"}]
    reference = Reference.parse("registry.invalid/team/image:1")
    with pytest.raises(Unavailable, match="the image is not there"):
        pull(Engine(), reference, "linux/amd64", Task())
    daemon.answers["/json"] = [{"Id": "pulled"}]
    pull(Engine(), reference, "linux/amd64", Task())


def test_an_error_record_fails_a_load(daemon):
    daemon.answers["/images/load"] = [{"stream": "Loading"}, {"errorDetail": {"message": "layer not found"}}]
    with pytest.raises(LoadRefused, match="layer not found"):
        Engine().load([b"archive"])
    daemon.answers["/images/load"] = [{"stream": "Loaded image: a\n"}, {"stream": "Error unpacking image a: no blob\n"}]
    with pytest.raises(LoadRefused, match=r"a: no blob$"):
        Engine().load([b"archive"])


def test_a_container_whose_creation_timed_out_is_removed(daemon, monkeypatch):
    monkeypatch.setenv("IMAGEBUILDER_TIMEOUT", "1")
    daemon.answers["/containers/create"] = None
    with pytest.raises(Unavailable, match="cannot create a container: timed out"):
        run_captured(Engine(), "sha256:0", ["true"], platform="linux/amd64", timeout=5)
    name = re.search(r"name=([\w-]+)", " ".join(daemon.asked))[1]
    assert daemon.asked[-1].startswith(f"DELETE /containers/{name}?force=1")
