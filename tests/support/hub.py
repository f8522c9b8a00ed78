"""A stand-in for Hugging Face's hub on loopback, with the answers that huggingface_hub's source expects."""

import hashlib
import http.server
import json
import re
import threading
from urllib.parse import unquote, urlsplit

NAME = "acme/tiny"
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
FILES = {
    "README.md": b"# Tiny\n",
    "config.json": b'{"layers": 2}',
    "generation_config.json": b'{"temperature": 1}',
    "modeling_tiny.py": b"VALUE = 'from the hub'\n",
    "1_Pooling/config.json": b'{"mean": true}',
    "model.safetensors.index.json": json.dumps({"weight_map": dict(zip("ab", SHARDS, strict=True))}).encode(),
    SHARDS[0]: b"first shard",
    SHARDS[1]: b"second shard",
    "pytorch_model.bin": b"the same in another format",
    "onnx/model.onnx": b"and in a third",
    "onnx/config.json": b'{"onnx": true}',
}
_READ = "import sys; sys.path.append('/model'); import modeling_tiny as m; print(m.VALUE, open(sys.argv[1]).read())"
READ_MODEL = ["python3", "-c", _READ, f"/model/{SHARDS[0]}"]
"""A command that imports the model's code, and reads a shard."""


def is_large(path):
    return path.endswith((".safetensors", ".bin", ".onnx"))


def lfs_pointer(content):
    sha256 = hashlib.sha256(content).hexdigest()
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {len(content)}\n".encode()


def _blob_id(content):
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


class Hub:
    """It has one model, NAME. `served` holds bytes to send in place of a file's own."""

    def __init__(self):
        self.commits = {}
        self.branches = {}
        self.served = {}
        self.downloads = []
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def publish(self, files, branch="main"):
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[commit] = files
        self.branches[branch] = commit
        return commit

    def env(self, home):
        """The variables that point a command at this hub, and at a cache below `home`."""
        unset = dict.fromkeys(["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"])
        return {**unset, "HF_ENDPOINT": self.url, "HF_HOME": home, "HF_HUB_DISABLE_TELEMETRY": "1"}

    def download(self, **options):
        """Download the model as `hf download` does, and return its folder."""
        from huggingface_hub import snapshot_download

        return snapshot_download(NAME, endpoint=self.url, token=False, **options)

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server.hub
        route = rf"(?:/api/models)?/{NAME}(?:/(revision|tree|resolve)/([^/]+)/?(.*))?"
        found = re.fullmatch(route, urlsplit(self.path).path)
        if not found:
            return self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        revision = unquote(found[2] or "main")
        commit = hub.branches.get(revision, revision)
        if commit not in hub.commits:
            return self.answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[commit]
        if found[1] == "resolve":
            return self.send_file(commit, unquote(found[3]))
        document = {"id": NAME, "sha": commit, "siblings": [{"rfilename": path} for path in files]}
        if found[1] == "tree":
            document = [_tree_entry(path, content) for path, content in files.items()]
            document.append({"type": "directory", "path": "onnx", "oid": "0" * 40, "size": 0})
        self.answer(200, json.dumps(document).encode(), {"Content-Type": "application/json"})

    do_HEAD = do_GET

    def send_file(self, commit, path):
        hub = self.server.hub
        content = hub.commits[commit][path]
        etag = hashlib.sha256(content).hexdigest() if is_large(path) else _blob_id(content)
        if self.command == "GET":
            hub.downloads.append(path)
        self.answer(200, hub.served.get(path, content), {"X-Repo-Commit": commit, "ETag": f'"{etag}"'})

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _tree_entry(path, content):
    entry = {"type": "file", "path": path, "size": len(content), "oid": _blob_id(content)}
    if is_large(path):
        pointer = lfs_pointer(content)
        entry["oid"] = _blob_id(pointer)
        entry["lfs"] = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": len(pointer)}
    return entry
