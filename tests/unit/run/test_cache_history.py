"""A cache's history, as a node keeps it."""

import os
from pathlib import Path

import pytest

from imagebuilder.run.caches.copies import CacheRules
from imagebuilder.run.machine import Machine


class Use:
    """One deployment's use of the cache in a folder."""

    def __init__(self, root, run="run"):
        self.machine = Machine(run)
        self.opened = self.machine.open_cache(str(root / "cache"), str(root / "old"))
        self.folder = Path(self.opened.folder)

    def write(self, files):
        for path, text in files.items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_text(text)
        return self

    def look(self, **rules):
        return self.machine.look_at_cache(str(self.folder), "measurement", CacheRules(**rules))

    def release(self):
        self.machine.release_cache(str(self.folder))

    def keep(self):
        self.look()
        self.machine.keep_cache(str(self.folder))
        self.release()

    def files(self):
        files = (file for file in self.folder.rglob("*") if file.is_file())
        return {str(file.relative_to(self.folder)): file.read_text() for file in files}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGEBUILDER_CACHE", str(tmp_path / "store"))
    return tmp_path


def test_all_that_was_not_kept_is_undone_and_the_rest_is_not_copied(root):
    clean = {"a/kernel": "good", "a/gone": "1", "b/c/d": "2", "same": "3", os.fsdecode(b"\xff"): "4"}
    first = Use(root, "first").write(clean)
    (first.folder / "a/kernel").chmod(0o755)
    before = {path: (first.folder / path).stat() for path in clean}
    first.keep()

    tainted = Use(root).write({"a/kernel": "evil", "new/kernel": "evil"})
    os.utime(tainted.folder / "a/kernel", ns=(0, before["a/kernel"].st_mtime_ns))
    (tainted.folder / "a/gone").unlink()
    (tainted.folder / "b/c").rename(root / "outside")
    (root / "outside/d").write_text("outside")
    (tainted.folder / "b/c").symlink_to(root / "outside")
    os.mkfifo(tainted.folder / "pipe")
    tainted.release()

    last = Use(root)
    assert (last.folder, last.files()) == (first.folder, clean)
    assert (last.opened.digest, last.opened.runs) == (tainted.opened.digest, ["first"])
    kernel = (last.folder / "a/kernel").stat()
    assert (kernel.st_mode, kernel.st_mtime_ns) == (before["a/kernel"].st_mode, before["a/kernel"].st_mtime_ns)
    assert (last.folder / "same").stat().st_ctime_ns == before["same"].st_ctime_ns
    assert (root / "outside/d").read_text() == "outside"
    assert not last.look().listed


def test_what_is_written_after_the_last_look_is_not_kept(root):
    use = Use(root).write({"kernel": "good", "other": "good"})
    use.look()
    use.write({"kernel": "evil", "late": "evil"})
    use.machine.keep_cache(str(use.folder))
    use.release()
    assert Use(root).files() == {"other": "good"}


def test_two_runs_at_once_see_nothing_of_each_other_and_both_add(root):
    Use(root).write({"index": "base", "stale": "1"}).keep()
    one = Use(root, "one").write({"index": "one", "data": "one", "only-one": "1", "clash/file": "1"})
    two = Use(root, "two")
    assert two.files() == {"index": "base", "stale": "1"}
    two.write({"index": "two", "data": "two", "clash": "2"})
    (two.folder / "stale").unlink()
    one.keep()
    two.keep()
    last = Use(root)
    assert last.files() == {"index": "two", "data": "two", "only-one": "1", "clash": "2"}
    assert last.opened.runs == ["run", "one", "two"]
    assert len(list((root / "cache/files").iterdir())) == 3


def test_a_container_that_outlives_its_run_cannot_reach_the_next(root):
    Use(root).write({"kernel": "good"}).keep()
    lost = Use(root)
    mounted = os.open(lost.folder, os.O_RDONLY)
    lost.machine.close()
    following = Use(root)
    with pytest.raises(FileNotFoundError):
        os.mkdir("late", dir_fd=mounted)
    os.close(mounted)
    assert following.files() == {"kernel": "good"}
    assert len([copy for copy in (root / "cache/copies").iterdir() if copy.is_dir()]) == 1


@pytest.mark.parametrize("damage", ["edited", "deleted", "list"])
def test_a_damaged_history_starts_empty_and_says_so(root, damage):
    Use(root).write({"kernel": "good"}).keep()
    [stored] = (root / "cache/files").iterdir()
    next(root.glob("cache/copies/*/kernel")).unlink()
    if damage == "deleted":
        stored.unlink()
    elif damage == "edited":
        stored.write_text("evil")
    else:
        (root / "cache/history.json").write_text("{")
    use = Use(root)
    assert use.files() == {} and "starts empty" in use.opened.warnings[0]
    use.write({"kernel": "good"}).keep()
    Use(root)
    assert Use(root).files() == {"kernel": "good"}


def test_a_cache_with_no_history_is_left_whole_and_not_used(root):
    (root / "old").mkdir()
    (root / "old/kernel").write_text("unknown")
    use = Use(root)
    assert use.files() == {} and "is not used" in use.opened.warnings[0]
    assert (root / "old/kernel").read_text() == "unknown"


def test_logs_locks_downloads_and_our_own_files_are_no_compile(root):
    Use(root).write({"kernel": "same"}).keep()
    use = Use(root).write({"kernel": "same", "jit.log": "x", "build/lock_moe": "", "in/note": "", "hf/data": "x"})
    use.write({"build/.ninja_log": "x", "hfx": "x"})
    (use.folder / "gemm.so").symlink_to("/image/gemm.so")
    changes = use.look(mount_points={"in/note/"}, downloads={"hf/"}, prebuilt_kernels={"/image/gemm.so"})
    assert [(file.path, file.downloaded) for file in changes.listed] == [("hfx", False), ("hf/data", True)]
    assert changes.compiled == 1
    use.machine.keep_cache(str(use.folder))
    assert set(Use(root).files()) == {"kernel", "hf/data", "hfx", "build/.ninja_log"}
