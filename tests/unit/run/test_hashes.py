"""Hashing a folder, and what is remembered of it."""

import hashlib
import os
import subprocess

import pytest

from imagebuilder.common.errors import Refused
from imagebuilder.common.progress import Progress
from imagebuilder.run.inputs import hashes
from imagebuilder.run.inputs.hashes import digest_of_files, hash_files, hash_folder
from imagebuilder.run.inputs.on_node import NodeInputs
from imagebuilder.run.inputs.stamps import Stamp, list_files


@pytest.fixture
def files_read(monkeypatch):
    names = []
    real = hashes._digest_if_unchanged

    def noting(path, *rest):
        names.append(path.name)
        return real(path, *rest)

    monkeypatch.setattr(hashes, "_digest_if_unchanged", noting)
    return names


def test_only_a_changed_file_is_read_again_even_with_its_old_size_and_mtime(tmp_path, files_read):
    (tmp_path / "a").write_text("1")
    (tmp_path / "b").write_text("1")
    first = hash_folder(tmp_path)
    files_read.clear()
    assert (hash_folder(tmp_path), files_read) == (first, [])
    before = (tmp_path / "b").stat()
    (tmp_path / "b").write_text("2")
    os.utime(tmp_path / "b", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert hash_folder(tmp_path)[1].sha256 == f"sha256:{hashlib.sha256(b'2').hexdigest()}"
    assert files_read == ["b"]


def test_a_second_write_within_the_tick_of_a_coarse_clock_is_hashed(tmp_path, monkeypatch):
    file = tmp_path / "a"
    file.write_text("1")
    second = file.stat().st_ctime_ns // 10**9 * 10**9
    monkeypatch.setattr(Stamp, "of", lambda status: Stamp(0, status.st_ino, status.st_size, second, second))
    monkeypatch.setattr(hashes.time, "sleep", lambda seconds: seconds >= 1 and file.write_text("2"))
    assert hash_folder(tmp_path)[0].sha256 == f"sha256:{hashlib.sha256(b'2').hexdigest()}"


def test_links_are_followed_but_not_in_circles_and_a_pipe_is_not_opened(tmp_path):
    (tmp_path / "blob").write_text("w")
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    (snapshot / "model").symlink_to("../blob")
    (snapshot / "again").symlink_to(".")
    (snapshot / "broken").symlink_to("nowhere")
    os.mkfifo(snapshot / "pipe")
    assert [(file.path, file.size) for file in hash_folder(snapshot)] == [("model", 1)]


def test_the_digest_is_that_of_sha256sums_list(tmp_path):
    names = ["a\nb", "z", "é"]
    for name in names:
        (tmp_path / name).write_text(name)
    listed = subprocess.run(["sha256sum", "--zero", *names], cwd=tmp_path, capture_output=True, check=True).stdout
    assert digest_of_files(hash_folder(tmp_path)) == f"sha256:{hashlib.sha256(listed).hexdigest()}"


def test_a_file_that_is_still_being_written_gets_no_hash(tmp_path):
    (tmp_path / "a").write_text("1")
    stamps = list_files(tmp_path)
    (tmp_path / "a").write_text("12")
    with pytest.raises(Refused, match="a changed while it was read"):
        hashes.require_all(tmp_path, hash_files(tmp_path, stamps))


def test_a_damaged_cache_is_not_believed(tmp_path, private_home):
    (tmp_path / "a").write_text("1")
    [right] = hash_folder(tmp_path)
    [cache] = (private_home / "store/hashes").iterdir()
    cache.write_text(cache.read_text().replace(right.sha256, f"sha256:{'0' * 64}"))
    assert hash_folder(tmp_path) == [right]


def test_weights_that_lie_in_a_mount_are_not_hashed_twice(tmp_path, files_read):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/shard").write_text("1")
    inputs = NodeInputs("a-run", Progress())
    inputs.pin(str(tmp_path / "model"))
    inputs.watch(str(tmp_path), False, [])
    (tmp_path / "model/shard").read_text()
    [file] = inputs.use_of(str(tmp_path)).files
    inputs.close()
    assert (file.path, files_read) == ("model/shard", ["shard"])
