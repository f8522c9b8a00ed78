import gzip
import socket

import pytest

from imagebuilder.common.errors import BadInput, NotFound, Unavailable
from imagebuilder.tools.network import http
from tests.support.mock_registry import MockRegistry

BODY = gzip.compress(bytes(range(256)) * 40)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(http, "_FIRST_PAUSE_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with MockRegistry(scheme="Basic") as running:
        running.blobs["file"] = BODY
        running.url = f"http://{running.address}/blobs/file"
        yield running


def download(url, **options):
    return b"".join(http.stream(url, **options))


def test_passing_failures_and_a_cut_body_end_in_the_whole_file(server):
    server.refusals, server.cuts, sizes = [(503, {}), (429, {})], [99, 99, 100], []
    assert download(server.url, on_size=sizes.append) == BODY
    assert sizes == [len(BODY)]
    assert server.requests[-1].headers["Range"] == "bytes=100-"


@pytest.mark.parametrize("honours_range", [True, False])
def test_a_download_goes_on_while_it_gains_and_no_longer(server, honours_range):
    server.honours_range = honours_range
    server.cuts = [10, 0, 0] * 9 if honours_range else list(range(10, 100, 10))
    assert download(server.url) == BODY
    server.cuts, server.requests = [10, *[0 if honours_range else 10] * 9], []
    with pytest.raises(Unavailable, match="broke off"):
        download(server.url)
    assert len(server.requests) == http.ATTEMPTS


def test_a_file_that_changes_between_attempts_is_not_spliced(server):
    server.cuts = [100]
    chunks = http.stream(server.url)
    next(chunks)
    server.blobs["file"] = BODY + b"newer"
    with pytest.raises(Unavailable, match="changed while"):
        list(chunks)


def test_content_encoding_is_left_alone_in_a_download_and_undone_in_a_page(server):
    server.answer = lambda *_: (200, {"Content-Encoding": "gzip"}, BODY)
    assert download(server.url) == BODY
    assert http.get_page(server.url, accept="text/html").body == gzip.decompress(BODY)


def test_a_page_knows_its_address_after_redirects(server):
    server.refusals = [(302, {"Location": "/blobs/file"})]
    assert http.get_page(f"http://{server.address}/old", accept="text/html").url == server.url


def test_logins_from_the_url_and_from_netrc_work_and_are_never_shown(server, tmp_path, monkeypatch):
    server.login = "me:p@ssword"
    assert download(server.url.replace("//", "//me:p%40ssword@")) == BODY
    with pytest.raises(http.Denied) as refusal:
        download(server.url.replace("//", "//me:wrong-password@") + "?token=wrong-token")
    assert "wrong" not in refusal.value.message
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password p@ssword\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert download(server.url) == BODY


@pytest.mark.parametrize(("status", "attempts"), [(404, 1), (410, 1), (400, 1), (500, http.ATTEMPTS)])
def test_only_gone_is_not_found(server, status, attempts):
    server.refusals = [(status, {})] * 10
    with pytest.raises(Unavailable, match=f"answered {status}") as failure:
        download(server.url)
    assert isinstance(failure.value, NotFound) == (status in (404, 410))
    assert len(server.requests) == attempts


def test_a_silent_server_times_out(server, monkeypatch):
    monkeypatch.setenv("IMAGEBUILDER_TIMEOUT", "0.05")
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Unavailable, match="IMAGEBUILDER_TIMEOUT"):
        download(f"http://127.0.0.1:{silent.getsockname()[1]}/")
    monkeypatch.setenv("IMAGEBUILDER_TIMEOUT", "soon")
    with pytest.raises(BadInput, match="soon"):
        download(server.url)


def test_file_urls(tmp_path):
    (tmp_path / "é +1.whl").write_bytes(BODY)
    assert download((tmp_path / "é +1.whl").as_uri()) == BODY
    with pytest.raises(NotFound):
        download((tmp_path / "absent").as_uri())
