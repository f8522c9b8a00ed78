"""A read-only registry on loopback that can misbehave, and that records what it was asked and what it sent."""

import base64
import http.server
import json
import re
import threading
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from tests.support.images import INDEX_TYPE, MANIFEST_TYPE, digest, index_of


class Request(NamedTuple):
    path: str
    headers: dict
    status: int
    sent: int


class MockRegistry:
    """Use it in a `with` block. Every repository holds the same images.

    `login` is `user:password`, or "" for tokens that anyone gets; `scheme` is "Bearer" or "Basic".
    `refusals` are (status, headers) answers, given first, one a request.
    `tls` is a server's SSLContext.
    `cuts` are numbers of bytes after which a blob's connection closes, one a request.
    """

    def __init__(self, login=None, scheme="Bearer", tls=None):
        self.login, self.scheme = login, scheme
        self.blobs, self.tags, self.requests = {}, {}, []
        self.refusals, self.cuts = [], []
        self.honours_range = True
        self.token = "first-token"
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.realm = f"http://{self.address}/token"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add(self, tag, *images, as_index=False):
        """Several images make a multi-platform index. Returns the `docker://` reference."""
        for image in images:
            self.blobs.update(image.blobs)
        top = index_of(images) if as_index or len(images) > 1 else images[0].manifest
        self.blobs[digest(top)] = top
        self.tags[tag] = digest(top)
        return f"docker://{self.address}/team/image:{tag}"

    def answer(self, path, headers):
        if self.refusals:
            return *self.refusals.pop(0), b'{"errors": [{"message": "not now"}]}'
        given = headers.get("Authorization")
        basic = f"Basic {base64.b64encode((self.login or '').encode()).decode()}"
        if path.startswith("/token"):
            asked = parse_qs(urlsplit(path).query)
            allowed = (not self.login or given == basic) and asked["scope"][0].startswith("repository:team/image:pull")
            return (200, {}, json.dumps({"token": self.token}).encode()) if allowed else (401, {}, b"")
        if self.login is not None and given != (basic if self.scheme == "Basic" else f"Bearer {self.token}"):
            return 401, {"WWW-Authenticate": f'{self.scheme} realm="{self.realm}",service="mock"'}, b""
        if path == "/v2/":
            return 200, {}, b"{}"
        name = path.rpartition("/")[2]
        body = self.blobs.get(self.tags.get(name, name))
        if body is None:
            return 404, {}, b'{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}'
        if "/manifests/" in path:
            kind = INDEX_TYPE if b'"manifests"' in body else MANIFEST_TYPE
            return 200, {"Content-Type": kind, "Docker-Content-Digest": digest(body)}, body
        if self.honours_range and (start := re.fullmatch(r"bytes=(\d+)-", headers.get("Range", ""))):
            return 206, {"Content-Range": f"bytes {start[1]}-{len(body) - 1}/{len(body)}"}, body[int(start[1]) :]
        return 200, {}, body


class _Handler(http.server.BaseHTTPRequestHandler):
    # containerd tries TLS first, and falls back only if the refusal looks like HTTP.
    default_request_version = "HTTP/1.0"

    def do_GET(self):
        registry = self.server.registry
        status, headers, body = registry.answer(self.path, self.headers)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        if "/blobs/" in self.path and registry.cuts:
            body = body[: registry.cuts.pop(0)]
        body = b"" if self.command == "HEAD" else body
        registry.requests.append(Request(self.path, dict(self.headers), status, len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
