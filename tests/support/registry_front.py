"""A loopback server in front of a real registry, to watch its requests and to make them fail."""

import http.client
import http.server
import json
import threading
import urllib.error
import urllib.request

MANIFEST_TYPES = (
    "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, "
    "application/vnd.docker.distribution.manifest.v2+json"
)


class Front:
    """`intercept(method, path, headers)` may answer in the registry's place: STATUS or (STATUS, headers).

    `alter(method, path, content)` gives what is sent in place of the content that the registry answered with.
    """

    def __init__(self, behind):
        self.behind, self.requests, self.intercept = str(behind), [], None
        self.alter = lambda _method, _path, content: content
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.front = self
        self._server.handle_error = lambda *_: None  # Some tests kill the client.
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def uploaded(self):
        """The digests of the blobs whose bytes were sent."""
        sent = [path for method, path in self.requests if method == "PUT" and "/blobs/uploads/" in path]
        return {path.rpartition("digest=")[2].replace("%3A", ":") for path in sent}

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def handle_any(self):
        front, body = self.server.front, self.rfile.read(int(self.headers.get("Content-Length") or 0))
        front.requests.append((self.command, self.path))
        if answer := front.intercept and front.intercept(self.command, self.path, self.headers):
            status, headers = answer if isinstance(answer, tuple) else (answer, {})
            headers, content = {**headers, "Content-Length": "0"}, b""
        else:
            connection = http.client.HTTPConnection(front.behind)
            # The engine sends several Accept headers.
            asked = {name: ", ".join(self.headers.get_all(name)) for name in self.headers}
            connection.request(self.command, self.path, body, asked)
            response = connection.getresponse()
            status, headers, content = response.status, dict(response.getheaders()), response.read()
            headers.pop("Transfer-Encoding", None)
            connection.close()
            content = front.alter(self.command, self.path, content)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = handle_any

    def log_message(self, *_):
        pass


def ask(repository, path, method="GET", data=None, content_type=None):
    """A plain request below HOST/NAME. None if it is not there."""
    host, _, name = repository.partition("/")
    headers = {"Accept": MANIFEST_TYPES, **({"Content-Type": content_type} if content_type else {})}
    request = urllib.request.Request(f"http://{host}/v2/{name}/{path}", data, headers, method=method)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.read()
    except urllib.error.HTTPError as error:
        if error.code != 404:
            raise
        return None


def tags_of(repository):
    return set(json.loads(ask(repository, "tags/list") or "{}").get("tags") or ())


def manifest_of(repository, tag):
    return json.loads(ask(repository, f"manifests/{tag}"))


def put_manifest(repository, tag, manifest):
    body = manifest if isinstance(manifest, bytes) else json.dumps(manifest).encode()
    assert ask(repository, f"manifests/{tag}", "PUT", body, json.loads(body)["mediaType"]) is not None
