"""Real git repositories."""

import contextlib
import http.server
import os
import subprocess
import threading
from pathlib import Path

from tests.support.packages import write_files

_IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "Test"), ("EMAIL", "test@example.com"))
}


class Repo:
    def __init__(self, path, files=None):
        self.path = Path(path)
        self.path.mkdir(parents=True)
        self.git("init", "--quiet", "--initial-branch=main")
        if files:
            self.commit(files)

    def git(self, *arguments):
        env = {**os.environ, **_IDENTITY, "GIT_CONFIG_GLOBAL": os.devnull}
        command = ["git", "-c", "protocol.file.allow=always", *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.path, env=env, check=True, capture_output=True, text=True
        ).stdout.strip()

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")

    def commit(self, files=None, message="Change"):
        write_files(self.path, files or {})
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.head

    def tag(self, name, annotated=False):
        self.git("tag", "--force", *(["--message", name] if annotated else []), name)

    def add_submodule(self, url, path):
        self.git("submodule", "add", url, path)
        return self.commit()

    def drop_unreachable(self):
        self.git("reflog", "expire", "--expire=now", "--all")
        self.git("gc", "--quiet", "--prune=now")


@contextlib.contextmanager
def git_over_http(folder, tls=None):
    """The repositories in a folder, served on loopback by git's own http-backend. Gives the address."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path, _, query = self.path.partition("?")
            env = {"PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": str(folder), "GIT_HTTP_EXPORT_ALL": "1"}
            env |= {"REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query}
            env |= {
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            }
            env["HTTP_CONTENT_ENCODING"] = self.headers.get("Content-Encoding", "")
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            command = ["git", "-c", "uploadpack.allowFilter=true", "http-backend"]
            answer = subprocess.run(command, env=env, input=body, capture_output=True).stdout
            status = answer[8:11] if answer.startswith(b"Status: ") else b"200"
            length = b"Content-Length: %d\r\n" % len(answer.partition(b"\r\n\r\n")[2])
            self.wfile.write(b"HTTP/1.0 " + status + b" -\r\n" + length * bool(tls) + answer)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.shutdown()
