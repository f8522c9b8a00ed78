"""A layer that is written for a registry is the same layer as any other."""

import contextlib
import errno
import functools
import gzip
import random
import threading
import time
import zipfile
import zlib

import pytest

from imagebuilder.build.assemble.gzipped_layer import write_gzipped_layer
from imagebuilder.build.assemble.headers import by_tarfile, header
from imagebuilder.build.assemble.layers import PlannedContents, layer_blob
from imagebuilder.compose.composition import add_file_list
from imagebuilder.compose.planned_tree import PlannedTree
from imagebuilder.image.destinations.gzipping import GZIPPED
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.index.indexer import index_layer
from imagebuilder.image.index.layer_index import index_path
from imagebuilder.image.index.view import View
from imagebuilder.model.lock import PythonLayout
from imagebuilder.model.manifest import FileList
from imagebuilder.store.store import Store
from imagebuilder.store.wheels import StoredWheel
from tests.support.packages import wheel_files

PYTHON = PythonLayout(version="3.11.2", executable="/usr/bin/python3", prefix="/usr", site_packages="/usr/site")
LARGE = random.Random(0).randbytes(2**20) + bytes(2**21)
FILES = {
    "alpha/__init__.py": "",
    "alpha/large.bin": LARGE,
    "alpha/stored.txt": "not deflated",
    f"alpha/{'é' * 120}.py": "a long name",
    "alpha-1.0.data/scripts/tool": "#!python\nprint()\n",
}


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(Store(tmp_path / "store")) as opened:
        yield opened


def write_both_ways(store, path):
    wheel = StoredWheel(store, store.add(path.read_bytes()), "alpha")
    tree = PlannedTree(View([]))
    add_file_list(tree, "alpha", FileList(wheels=[wheel.contents()]), PYTHON)
    contents = functools.partial(PlannedContents, store, {"alpha": wheel})
    write = functools.partial(layer_blob, store, tree.end_layer(), contents, reuse=False)
    return write(for_registry=True), write(for_registry=False)


@contextlib.contextmanager
def wheel_at(path):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in wheel_files("alpha", "1.0", FILES, scripts={"run": "alpha:main"}).items():
            archive.writestr(name, content, zipfile.ZIP_STORED if "stored" in name else zipfile.ZIP_DEFLATED)
        yield archive


def deflated(content):
    return zlib.compress(content)[2:-4]


def test_the_blob_holds_the_wheels_own_bytes_and_unpacks_to_the_layer(store, tmp_path):
    with wheel_at(tmp_path / "wheel"):
        pass
    diff_id, plain = write_both_ways(store, tmp_path / "wheel")
    assert diff_id == plain
    blob = store.read(GZIPPED.recall(store, diff_id))
    assert gzip.decompress(blob) == store.read(diff_id)
    assert deflated(LARGE) in blob

    index = index_path(store, diff_id).read_bytes()
    assert index_path(store, index_layer(store, [blob])).read_bytes() == index


@pytest.mark.parametrize(
    "held",
    [
        deflated(b"text") + b"padding",
        deflated(b"text and more"),
        gzip.compress(b"text")[10:] + gzip.compress(b"text")[:-8],
    ],
    ids=["bytes after the stream", "a longer stream", "a second gzip member"],
)
def test_a_file_that_only_a_zip_reader_takes_gives_the_same_layer(store, tmp_path, held):
    with wheel_at(tmp_path / "wheel") as archive:
        archive.writestr("alpha/odd.txt", held)
        odd = archive.getinfo("alpha/odd.txt")
        odd.compress_type, odd.file_size, odd.CRC = zipfile.ZIP_DEFLATED, 4, zlib.crc32(b"text")
    diff_id, plain = write_both_ways(store, tmp_path / "wheel")
    assert diff_id == plain
    assert GZIPPED.recall(store, diff_id) is None


def test_a_header_is_the_one_that_tarfile_writes():
    for name in ("a", "usr/a b.py", "~" * 99, "~" * 100, "~" * 101, "é"):
        for size in (0, 513, 8**11 - 1, 8**11):
            for entry in (Entry(Kind.FILE, 0o644), Entry(Kind.FILE, 0o7777), Entry(Kind.FILE, 0, uid=8**7)):
                assert header(f"/{name}", entry, size) == by_tarfile(name, entry, size)


def test_a_full_disk_is_reported_while_the_layer_is_still_being_inflated(store, monkeypatch):
    waited_for, ended = threading.Event(), threading.Event()

    def pieces():
        yield header("/first", Entry(Kind.FILE, 0o644), 0) + header("/large", Entry(Kind.FILE, 0o644), 2**23)
        yield from [LARGE[: 2**20]] * 3
        waited_for.set()
        ended.wait()

    def fill_the_disk(*_):
        waited_for.wait()
        time.sleep(0.05)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("imagebuilder.image.index.indexer._add", fill_the_disk)
    try:
        with pytest.raises(OSError, match="No space left"):
            write_gzipped_layer(store, pieces())
    finally:
        ended.set()
