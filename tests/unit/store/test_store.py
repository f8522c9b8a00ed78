import errno
import fcntl
import io
import os
import tarfile
import zipfile

import pytest

from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import BadInput, Unavailable
from imagebuilder.model.index_settings import PYPI, Index
from imagebuilder.store import archives
from imagebuilder.store.records import Record
from imagebuilder.store.store import Corrupt, Store, WrongHash
from imagebuilder.store.wheels import StoredWheel
from imagebuilder.tools.uv_settings import index_settings
from tests.support.images import file, hard_link, make_tar, symlink
from tests.support.packages import make_wheel


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "store")
    yield store
    store.close()


def test_a_write_that_fails_or_has_the_wrong_hash_leaves_nothing(store):
    with pytest.raises(WrongHash):
        store.add(b"one", expected=digest_of(b"two"))
    with pytest.raises(KeyboardInterrupt), store.writer() as blob:
        blob.write(b"half")
        raise KeyboardInterrupt
    store.close()
    assert [path.name for path in store.root.rglob("*") if path.is_file()] == ["prune.lock"]


def test_reads_check_hashes_and_a_damaged_record_counts_as_absent(store):
    digest = store.add(b"bytes")
    record = Record("kind", dict)
    record.remember(store, "key", {"a": 1})
    store.blob_path(digest).write_bytes(b"bites")
    path = record.path(store, "key")
    path.write_bytes(path.read_bytes().replace(b'"a":1', b'"a":2'))
    later = Store(store.root)
    with pytest.raises(Corrupt, match="the wheel"):
        later.read(digest, "the wheel")
    assert not later.has(digest) and record.recall(later, "key") is None
    later.close()


@pytest.mark.parametrize(
    "members",
    [
        [("../escaped", "x")],
        [("link", symlink("..")), ("link/escaped", "x")],
        [("link", symlink("/tmp"))],
        [("a/up", symlink("..")), ("a/up/b", symlink("..")), ("b/escaped", "x")],
        [("hard", hard_link("../../archive"))],
        [("null", file(b"", type=tarfile.CHRTYPE))],
    ],
)
def test_an_archive_cannot_write_outside_its_folder(tmp_path, members):
    (tmp_path / "archive").write_bytes(make_tar(members))
    with pytest.raises(BadInput, match="cannot unpack the source"):
        archives.unpack(tmp_path / "archive", "x.tar", tmp_path / "in/src", "the source")
    assert not list(tmp_path.rglob("escaped"))


def test_a_bomb_is_refused_before_it_is_written(tmp_path):
    header = tarfile.TarInfo("zeros")
    header.size = 2**32
    (tmp_path / "bomb").write_bytes(header.tobuf() + bytes(4096))
    with pytest.raises(BadInput, match="expands past the limit of 256 MiB"):
        archives.unpack(tmp_path / "bomb", "x.tar", tmp_path / "src", "the source")
    assert not list(tmp_path.rglob("zeros"))


def test_a_zip_keeps_its_programs_and_loses_its_top_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "archive", "w") as archive:
        program = zipfile.ZipInfo("top/configure")
        program.external_attr = 0o755 << 16
        archive.writestr(program, "#!/bin/sh")
    archives.unpack(tmp_path / "archive", "x.zip", tmp_path / "src", "the source")
    assert (tmp_path / "src/configure").stat().st_mode & 0o111


@pytest.mark.parametrize("path", ["../x.py", "/etc/x", "a/../../x", "pkg/.wh.other.py", "pkg-1.0.data/unknown/x"])
def test_a_wheel_cannot_reach_outside_its_folders(store, tmp_path, path):
    wheel = make_wheel(tmp_path, "pkg", "1.0", files={path: ""})
    with pytest.raises(BadInput, match="the wheel"):
        StoredWheel(store, store.add(wheel.read_bytes()), "the wheel").contents()


def test_a_wheels_contents_digest_is_of_its_files_and_not_of_its_zip(store, tmp_path):
    original = make_wheel(tmp_path, "pkg", "1.0", scripts={"run": "pkg:app.main"})
    repacked = io.BytesIO()
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(repacked, "w") as copy:
        for name in reversed(source.namelist()):
            copy.writestr(name, source.read(name))
    edited = make_wheel(
        tmp_path / "edited", "pkg", "1.0", files={"pkg/__init__.py": ""}, scripts={"run": "pkg:app.main"}
    )
    blobs = (original.read_bytes(), repacked.getvalue(), edited.read_bytes())
    first, second, third = (StoredWheel(store, store.add(blob), "pkg").contents().digest for blob in blobs)
    assert first == second != third


def test_index_settings_come_from_uv_where_it_has_any_and_else_from_pip(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "pip.conf").write_text("[global]\nextra-index-url =\n  https://a/simple\n  https://b/simple\n")
    (tmp_path / "uv.toml").write_text('[[index]]\nurl = "https://uv/simple"\ndefault = true\n')
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_INDEX_URL", PYPI)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    assert index_settings(tmp_path).indexes == [Index("https://a/simple"), Index("https://b/simple"), Index(PYPI)]
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_INDEX", "team=https://team/simple?x=1")
    assert index_settings(tmp_path) == (
        [Index("https://team/simple?x=1"), Index("https://uv/simple")],
        [],
        "first-index",
        [],
    )


def test_a_store_on_a_file_system_with_no_locks_is_named_with_the_variable_that_moves_it(store, monkeypatch):
    def flock(file, mode):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", flock)
    for use in (lambda: store.add(b"one"), store.exclusive("work").__enter__):
        with pytest.raises(Unavailable, match=f"{store.root}.* no file locks") as failure:
            use()
        assert "IMAGEBUILDER_CACHE" in failure.value.hint
