"""What counts as read from a mount. This process stands for a container, or for a colleague."""

import errno
import mmap
import os
import py_compile
import subprocess
from pathlib import Path

import pytest

from imagebuilder.common.progress import Progress
from imagebuilder.run.inputs import open_files
from imagebuilder.run.inputs.on_node import NodeInputs
from imagebuilder.tools.host.file_events import FileEvents

OURS = "models--org--ours"


class Mount:
    def __init__(self, root):
        self.root = root
        self.inputs = NodeInputs("a-run", Progress())

    def write(self, *names, text="x"):
        for name in names:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def read(self, *names):
        for name in names:
            (self.root / name).read_bytes()

    def watch(self, writable=False, ignored=()):
        self.inputs.watch(str(self.root), writable, [str(self.root / name) for name in ignored])

    def use(self):
        return self.inputs.use_of(str(self.root))

    def seen(self):
        use = self.use()
        assert use.unknown is None
        return [file.path for file in use.files], use.changes


@pytest.fixture
def mount(tmp_path, monkeypatch):
    monkeypatch.setattr(open_files, "_processes", lambda run: [Path("/proc/self")])
    mount = Mount(tmp_path / "mount")
    mount.root.mkdir()
    yield mount
    mount.inputs.close()


def test_short_reads_open_files_and_maps_count_and_nothing_else(mount):
    mount.write("a/short", "open", "mapped", "unread", "results/log")
    mount.watch(ignored=["results"])
    mount.read("a/short", "results/log")
    with (mount.root / "mapped").open() as file:
        mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    with mapped, (mount.root / "open").open():
        assert mount.seen() == (["a/short", "mapped", "open"], {})
    mount.watch()
    assert mount.seen() == ([], {})


@pytest.fixture
def idle_run(mount, monkeypatch):
    """Lets a child stand for the run. The parent of a test may be a process that it cannot look into."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        monkeypatch.setattr(open_files, "_processes", lambda run: [Path(f"/proc/{child.pid}")])
        yield


def test_a_colleague_who_loads_and_downloads_models_leaves_no_trace(mount, idle_run):
    mount.write(f"{OURS}/blobs/a", "models--org--theirs/refs/main")
    mount.watch(writable=True)
    mount.read("models--org--theirs/refs/main")
    mount.write("models--org--theirs/blobs/small.incomplete")
    mount.use()
    with (mount.root / "models--org--theirs/blobs/b.incomplete").open("w"):
        mount.use()
    (mount.root / "models--org--theirs/blobs/b.incomplete").rename(mount.root / "models--org--theirs/blobs/b")
    mount.write("models--org--theirs/refs/main", text="moved")
    mount.read("models--org--theirs/blobs/b", "models--org--theirs/refs/main")
    with (mount.root / OURS / "blobs/a").open():
        assert mount.seen() == ([], {})


def test_the_branch_that_led_to_a_model_is_listed_and_moving_it_taints_nothing(mount):
    mount.write(f"{OURS}/blobs/a", f"{OURS}/refs/main")
    mount.watch()
    mount.read(f"{OURS}/refs/main", f"{OURS}/blobs/a")
    assert mount.seen() == ([f"{OURS}/blobs/a", f"{OURS}/refs/main"], {})
    mount.write(f"{OURS}/refs/main", text="moved")
    assert mount.seen() == ([f"{OURS}/blobs/a"], {})


def test_outputs_are_no_inputs_but_a_model_that_the_run_downloads_and_loads_is(mount):
    mount.write("log", "earlier-output", f"{OURS}/blobs/old")
    mount.watch(writable=True)
    with (mount.root / "log").open("a") as log:
        mount.use()
        log.write("more")
    mount.write("new/output", "earlier-output", f"{OURS}/blobs/downloaded")
    mount.read("new/output", "earlier-output", "log")
    mount.write("new/output")
    with (mount.root / OURS / "blobs/downloaded").open():
        assert mount.seen() == ([f"{OURS}/blobs/downloaded"], {})


@pytest.mark.parametrize("is_slow", [False, True])
def test_what_the_run_downloads_is_an_input_however_briefly_it_is_read(mount, is_slow):
    mount.watch(writable=True)
    partial = mount.root / OURS / "blobs/a.incomplete"
    partial.parent.mkdir(parents=True)
    if not is_slow:
        mount.use()
    with partial.open("w") as file:
        file.write("a tokenizer")
        if is_slow:
            mount.use()
    partial.rename(partial.with_suffix(""))
    for _cell in range(2):
        mount.read(f"{OURS}/blobs/a")
        assert mount.seen() == ([f"{OURS}/blobs/a"], {})
        mount.watch(writable=True)


def test_a_login_a_transfer_cache_and_a_lock_are_no_inputs(mount):
    mount.write("hf/token", "hf/xet/chunks/a", "hf/hub/version.txt", "data/token")
    mount.write("lock", text="")
    mount.watch(writable=True)
    mount.read("hf/token", "hf/xet/chunks/a", "data/token", "lock")
    (mount.root / "hf/xet/chunks/a").unlink()
    assert mount.seen() == (["data/token"], {})


def test_a_log_that_got_no_line_is_no_input_but_a_database_that_was_only_queried_is(mount):
    mount.write("log", "database")
    mount.watch(writable=True)
    with (mount.root / "log").open("a"), (mount.root / "database").open("r+"):
        assert mount.seen() == (["database"], {})


def test_an_older_file_that_is_updated_in_place_is_named(mount):
    mount.write("database")
    mount.watch(writable=True)
    with (mount.root / "database").open("r+") as file:
        file.write(file.read())
    mount.write("output")
    assert mount.use().rewritten == ["database"]


@pytest.mark.parametrize("writable", [False, True])
def test_a_file_that_was_read_must_not_be_rewritten_replaced_or_deleted(mount, writable):
    mount.write("rewritten", "replaced", "deleted", "other")
    mount.watch(writable)
    mount.read("rewritten", "replaced", "deleted")
    mount.write("rewritten")
    (mount.root / "other").rename(mount.root / "replaced")
    (mount.root / "deleted").unlink()
    assert mount.seen() == ([], {"deleted": "deleted", "replaced": "changed", "rewritten": "changed"})


def test_a_change_that_causes_no_event_in_the_mount_is_seen(mount, tmp_path):
    mount.write("data")
    os.link(mount.root / "data", tmp_path / "elsewhere")
    mount.watch()
    mount.read("data")
    mount.use()
    (tmp_path / "elsewhere").write_text("y")
    assert mount.seen() == ([], {"data": "changed"})


def test_cached_bytecode_stands_for_its_module(mount):
    mount.write("client.py")
    bytecode = py_compile.compile(mount.root / "client.py", mount.root / "__pycache__/client.cpython-311.pyc")
    mount.watch()
    mount.read(bytecode)
    assert mount.seen() == (["client.py"], {})


def test_a_link_to_what_was_read_is_listed_too(mount):
    mount.write("v1/data", "v2/data")
    (mount.root / "current").symlink_to("v1")
    mount.watch()
    mount.read("current/data")
    assert mount.seen() == (["current/data", "v1/data"], {})


def test_a_folder_that_takes_the_mounts_place_is_a_change_and_is_then_watched(mount, tmp_path):
    mount.watch()
    mount.root.rename(tmp_path / "old")
    mount.write("data")
    assert mount.seen() == ([], {".": "changed"})
    mount.watch()
    mount.read("data")
    assert mount.seen() == (["data"], {})


def test_a_mount_that_cannot_be_watched_is_unknown(mount, monkeypatch):
    def refuse(self, folder):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(FileEvents, "add", refuse)
    mount.watch()
    assert "inotify" in mount.use().unknown


def test_a_link_among_weights_that_is_pointed_away_and_back_is_a_change(mount):
    mount.write("blobs/a", "blobs/b", "model/gone")
    link = mount.root / "model/weights"
    link.symlink_to("../blobs/a")
    mount.inputs.pin(str(link.parent))
    for target in ("../blobs/b", "../blobs/a"):
        link.unlink()
        link.symlink_to(target)
    mount.write("model/new.py", "model/.cache/note")
    (mount.root / "model/gone").unlink()
    assert mount.inputs.changes(str(link.parent)) == {"gone": "deleted", "new.py": "added", "weights": "changed"}
