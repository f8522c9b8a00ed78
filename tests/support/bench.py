"""A project with a built image, in which a test writes recipes and runs them."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.cli import COMMAND, imagebuilder
from tests.support.engine import docker
from tests.support.slurm import wait_for

SITE_PACKAGES = "/usr/local/lib/python3.11/dist-packages"
SERVER = """
import http.server, os, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(sys.argv[2].encode())
        if self.path == "/die":
            print("out of memory, as asked", flush=True)
            os._exit(7)
server = http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print("listening", flush=True)
server.serve_forever()
"""
FETCH = "import sys, urllib.request as r; print('got', *(r.urlopen(url).read().decode() for url in sys.argv[1:]))"
SLEEPER = {"command": ["sh", "-c", "echo asleep; exec sleep 600"]}


def python(code, *arguments):
    return ["python3", "-c", code, *arguments]


def server(port, answer, **more):
    """A service that answers every GET with `answer`."""
    command = python(SERVER, f"${{{{ port.{port} }}}}", answer)
    return {"command": command, "ready": {"port": port, "path": "/health"}, **more}


def url(port, path="/"):
    return f"http://127.0.0.1:${{{{ port.{port} }}}}{path}"


@dataclass
class Bench:
    root: Path
    target: str
    gpu_target: str
    env: dict
    launchers: list = field(default_factory=list)
    prefix: tuple = ()
    """What starts each command, to run it as another user."""

    def recipe(self, name="bench", **body):
        (self.root / "recipes").mkdir(exist_ok=True)
        (self.root / "recipes" / f"{name}.yaml").write_text(json.dumps({"target": self.target, **body}))

    def site(self, **body):
        (self.root / "site.yaml").write_text(json.dumps(body))

    def __call__(self, *arguments, env=None, expect=0):
        env = {**self.env, **(env or {})}
        return imagebuilder(*arguments, cwd=self.root, env=env, expect=expect, prefix=self.prefix)

    def run(self, *options, name="bench", **keywords):
        return self("run", name, *options, **keywords)

    def launch(self, *options, name="bench", env=None):
        """Start `run` and do not wait for it."""
        merged = {k: str(v) for k, v in {**os.environ, **self.env, **(env or {})}.items() if v is not None}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        # Tests that were started in the background, or under nohup, would pass their ignored signals on.
        command = ["env", "--default-signal=INT,HUP", *self.prefix, *COMMAND, "run", name, *options]
        self.launchers.append(subprocess.Popen(command, cwd=self.root, env=merged, **pipes))
        return self.launchers[-1]

    def folders(self, name="bench"):
        return sorted(file.parent for file in (self.root / "results" / name).glob("*/result.json"))

    def result(self, name="bench"):
        [folder] = self.folders(name)
        return json.loads((folder / "result.json").read_text())

    def log(self, process="benchmark", name="bench", cell=0):
        [folder] = self.folders(name)
        return (folder / self.result(name)["cells"][cell]["logs"][process]).read_text()

    def wait_for_log(self, text, name="bench", count=1):
        def logs():
            return [log for log in (self.root / "results" / name).rglob("*.log") if text in log.read_text()]

        wait_for(lambda: len(logs()) >= count, f"{text!r} in a log of {name}")

    def containers(self, name="bench"):
        filters = (f"label=dev.imagebuilder.run={folder.name}" for folder in self.folders(name))
        return [found for label in filters for found in docker("ps", "-aq", "--filter", label, env=self.env).split()]

    def stub(self, program, script):
        """Put a shell script first on the PATH of every later command."""
        path = self.root / "stubs" / program
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        self.env["PATH"] = f"{path.parent}:{self.env.get('PATH', os.environ['PATH'])}"
