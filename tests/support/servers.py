"""A folder served on loopback: as plain files, and under /simple/ as a package index."""

import functools
import hashlib
import http.server
import re
import threading
from pathlib import Path
from urllib.parse import quote


class FileServer:
    """`intercept(handler)` may answer a request itself, and says so by returning True. `tls` is an SSLContext."""

    def __init__(self, folder, tls=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.requests = []
        self.intercept = None
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Handler, self))
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(http.server.SimpleHTTPRequestHandler):
    def __init__(self, owner, *arguments):
        self.owner = owner
        super().__init__(*arguments, directory=str(owner.folder))

    def do_GET(self):
        self.owner.requests.append(self.path)
        if self.owner.intercept and self.owner.intercept(self):
            return
        project = re.fullmatch(r"/simple/([^/]+)/", self.path)
        if not project:
            return super().do_GET()
        files = sorted(self.owner.folder.glob(f"{project[1].replace('-', '_')}-[0-9]*"))
        links = (
            f'<a href="/{quote(f.name)}#sha256={hashlib.sha256(f.read_bytes()).hexdigest()}">{f.name}</a>'
            for f in files
        )
        body = "\n".join(links).encode()
        self.send_response(200 if files else 404)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass
