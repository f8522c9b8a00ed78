"""An index's page is someone else's text."""

import json

import pytest

from imagebuilder.common.errors import Refused
from imagebuilder.fetch.package_index import PackageIndex
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.settings import UserSettings
from imagebuilder.store.wheels import StoredWheel
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.network import http

WHEEL = "a-1-py3-none-any.whl"


def test_a_hash_that_is_a_path_reaches_no_file_outside_the_store(tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGEBUILDER_CACHE", str(tmp_path / "store"))
    (tmp_path / "notes").write_text("the user's own")
    (tmp_path / "index.html").write_text(f'<a href="{WHEEL}#sha256=../../notes">a</a>')
    with Workspace.open() as workspace:
        workspace.store.add(b"so that blobs/ exists")
        upstream = Upstream(workspace, tmp_path)
        (link,) = upstream.index.page(tmp_path.as_uri())
        with pytest.raises(Refused) as refused:
            StoredWheel(workspace.store, upstream.download("a", [link.url], link.sha256), "a").contents()
    assert (tmp_path / "notes").exists() and "expected a sha256" in refused.value.message


@pytest.mark.parametrize("kind", ["text/html", "application/json"])
def test_a_server_offers_no_local_file_and_no_name_with_a_folder(monkeypatch, tmp_path, kind):
    urls = [f"file:///wheels/{WHEEL}", "a-1-py3-none-any.%2F..%2Fb.whl", WHEEL]
    body = "".join(f'<a href="{url}#sha256=AB">a</a>' for url in urls)
    if "json" in kind:
        body = json.dumps({"files": [{"url": url, "hashes": {"sha256": "AB"}} for url in urls]})
    monkeypatch.setattr(http, "get_page", lambda url, accept: http.Page(url, kind, body.encode()))
    links = PackageIndex(UserSettings(), tmp_path).page("https://index.invalid/a/")
    assert [link[:2] for link in links] == [(f"https://index.invalid/a/{WHEEL}", "sha256:ab")]
