import errno
import os

import pytest

from imagebuilder.image.extent import Extent
from imagebuilder.image.streams import Damaged


def refuse(*_):
    raise OSError(errno.EINVAL, "not on this file system")


@pytest.mark.parametrize("kernel_copies", [True, False])
def test_a_part_is_sent_in_its_turn_and_a_shortened_file_is_noticed(tmp_path, monkeypatch, kernel_copies):
    if not kernel_copies:
        monkeypatch.setattr(os, "sendfile", refuse)
    (tmp_path / "layer").write_bytes(b"0123456789")
    part = Extent.of((tmp_path / "layer").open("rb")).part(2, 6).part(1, 100)
    reading, writing = os.pipe()
    with open(reading, "rb", buffering=0) as source, open(writing, "wb") as pipe:
        pipe.write(b"<")
        part.send(pipe)
        pipe.write(b">")
        pipe.flush()
        assert source.read(100) == b"<34567>"
        os.truncate(tmp_path / "layer", 5)
        with pytest.raises(Damaged, match="cut short"):
            part.send(pipe)
