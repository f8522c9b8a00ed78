import contextlib
import hashlib
import random
import zipfile

import pytest

from imagebuilder.common.errors import BadInput
from imagebuilder.store.store import Store
from imagebuilder.store.wheels import StoredWheel
from tests.support.packages import make_wheel, wheel_files


@pytest.fixture
def read(tmp_path):
    with contextlib.closing(Store(tmp_path / "store")) as store:
        yield lambda data: StoredWheel(store, store.add(data), "the wheel").contents()


def test_files_of_any_size_and_density_are_read_whole(tmp_path, read):
    noise = random.Random(0).randbytes(2**20 + 1)
    sizes = (0, 1, 2**15, 2**20 - 1, 2**20, 2**20 + 1, 3 * 2**20 + 300)
    files = {f"zeros{size}": bytes(size) for size in sizes} | {f"noise{size}": noise[:size] for size in sizes}
    files["mixed"] = noise + bytes(2**21) + noise[:999] * 2000
    found = {file.path: file.sha256 for file in read(make_wheel(tmp_path, "a", "1", files).read_bytes()).files}
    assert {path: found[path] for path in files} == {p: hashlib.sha256(data).hexdigest() for p, data in files.items()}


@pytest.mark.parametrize("installed", [b"as RECORD says", b"not what it says"])
def test_a_locked_wheel_has_the_same_list_whatever_its_record_states(tmp_path, read, installed):
    files = wheel_files("a", "1", {"a/data": b"as RECORD says", "a-1.data/scripts/go": "#!python\n"}, (), None, "any")
    with zipfile.ZipFile(tmp_path / "a.whl", "w") as wheel:
        for name, content in (files | {"a/data": installed}).items():
            wheel.writestr(name, content)
    data = (tmp_path / "a.whl").read_bytes()
    hashed = read(data)
    with contextlib.closing(Store(tmp_path / "fresh store")) as store:
        assert StoredWheel(store, store.add(data), "the wheel").locked_contents(hashed.digest) == hashed


@pytest.mark.parametrize("offset", [34, 40, 200])
def test_a_damaged_stream_is_named(tmp_path, read, offset):
    data = bytearray(make_wheel(tmp_path, "a", "1", {"file": " ".join(map(str, range(999)))}).read_bytes())
    data[offset] ^= 0xFF
    with pytest.raises(BadInput, match="the wheel is not a valid wheel"):
        read(bytes(data))
