"""What must hold after any fault: nothing is half-written, and nothing is left running."""

import contextlib
import hashlib
import json
import re
import time
from pathlib import Path

from imagebuilder.image.index.layer_index import is_indexed
from imagebuilder.model.lock_file import read_lock
from imagebuilder.model.result_file import read_result
from imagebuilder.store.store import Store
from tests.support.engine import docker
from tests.support.registry_front import ask, manifest_of, tags_of


def wait_until(holds, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, f"still waiting for {what() if callable(what) else what}"
        time.sleep(0.05)


def processes_of(project):
    """By ID. A command's children inherit the variable that names its store. Those in containers carry the target's name."""
    variable, found = f"IMAGEBUILDER_CACHE={project.store}\0".encode(), {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (folder / "cmdline").read_bytes()
            if project.name.encode() in words or variable in (folder / "environ").read_bytes():
                found[int(folder.name)] = words
    return found


def containers_of(project):
    """The state of each. A container inherits its image's labels, which name the target."""
    listed = docker("ps", "--all", "--no-trunc", "--format", "{{.State}} {{.Labels}}", env=project.env)
    return [line.split()[0] for line in listed.splitlines() if project.name in line]


def assert_nothing_runs(project):
    """A container that was never started may stay until the next command."""

    def running():
        return processes_of(project) or [state for state in containers_of(project) if state != "created"]

    wait_until(lambda: not running(), lambda: f"the end of {running()}", 60)


def assert_store_is_whole(root):
    for blob in root.glob("blobs/*"):
        assert hashlib.sha256(blob.read_bytes()).hexdigest() == blob.name
    for record in root.glob("records/*/[!.]*"):
        json.loads(record.read_bytes().partition(b"\n")[2])
    for lock in root.glob("roots/[!.]*"):
        assert read_lock(lock).digest == f"sha256:{lock.name}"
    onlooker = Store(root)
    onlooker.lease = Path.exists  # A lease is a write, and the disk may be full.
    for index in root.glob("index/*"):
        assert is_indexed(onlooker, f"sha256:{index.name[:64]}"), index


def assert_tags_are_whole(repository):
    for tag in tags_of(repository):
        manifest = manifest_of(repository, tag)
        for blob in [manifest["config"], *manifest["layers"]] if "config" in manifest else []:
            content = ask(repository, f"blobs/{blob['digest']}")
            assert content is not None and f"sha256:{hashlib.sha256(content).hexdigest()}" == blob["digest"], tag
        for listed in manifest.get("manifests", ()):
            assert ask(repository, f"manifests/{listed['digest']}"), tag


def results_of(project):
    return [read_result(path) for path in project.root.glob("results/*/*/result.json")]


def assert_could_not_find_out(outcome, cause):
    """Status 3, and a message of ours that names the cause, which is a pattern."""
    assert outcome.status == 3, f"exit {outcome.status}\n{outcome.text}"
    assert "Traceback" not in outcome.text and "internal error" not in outcome.text, outcome.text
    assert re.search(cause, outcome.stderr.partition("error: ")[2]), f"no {cause!r} in\n{outcome.text}"
