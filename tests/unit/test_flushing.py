import errno
import os
import threading
import time

import pytest

from imagebuilder.common.flushing import flushing


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr("imagebuilder.common.flushing._STEP_BYTES", 4096)


def test_bytes_count_as_flushed_only_once_they_have_left_memory(tmp_path, monkeypatch):
    calls = []
    with flushing(tmp_path / "file") as flushed:
        monkeypatch.setattr(os, "fsync", lambda _: calls.append(("fsync", flushed.size)))
        monkeypatch.setattr(os, "posix_fadvise", lambda _, start, size, __: calls.append((start, size, flushed.size)))
        for size in (5000, 13000):
            (tmp_path / "file").touch()
            os.truncate(tmp_path / "file", size)
            while flushed.size < size - 4096:
                time.sleep(0.01)
    assert calls == [("fsync", 0), (0, 4096, 0), ("fsync", 4096), (4096, 8192, 4096)]


def test_a_failed_flush_is_raised(tmp_path, monkeypatch):
    tried = threading.Event()

    def fail(_):
        tried.set()
        raise OSError(errno.EIO, "the disk failed")

    (tmp_path / "file").write_bytes(bytes(4096))
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="the disk failed"), flushing(tmp_path / "file"):
        tried.wait()
