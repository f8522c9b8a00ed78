import random

import pytest

from imagebuilder.image.extent import Extent
from imagebuilder.image.streams import Damaged
from imagebuilder.squashfs.skimming import skimmed
from tests.support.engine import run_program
from tests.support.images import make_tar


def contents(path):
    found = {}
    for member, extent in skimmed(Extent.of(path.open("rb"))):
        found[member.name.lstrip("./")] = b"".join(extent.chunks() if extent else member.content)
    return found


def test_every_member_is_whole_wherever_a_large_one_ends(tmp_path):
    sizes = [2**17 - 512, 1, 2**18 - 1536, 2**17, 2**17 + 1, 0, 2**19 + 511, 2**17 - 1, 2**20]
    files = {f"{number}{'n' * 20 * number}": random.Random(number).randbytes(size) for number, size in enumerate(sizes)}
    (tmp_path / "layer").write_bytes(make_tar(files))
    assert contents(tmp_path / "layer") == files


@pytest.mark.parametrize(
    "options", [["--format=gnu"], *(["--format=pax", f"--sparse-version={one}"] for one in ("0.0", "0.1", "1.0"))]
)
def test_a_large_sparse_file_gets_its_holes(tmp_path, options):
    with (tmp_path / "holes").open("wb") as file:
        file.seek(2**20)
        file.write(b"x" * 2**19)
    (tmp_path / "next").write_text("next")
    run_program(["tar", "--sparse", *options, "-C", tmp_path, "-cf", tmp_path / "layer", "holes", "next"])
    assert (tmp_path / "layer").stat().st_size < 2**20
    assert contents(tmp_path / "layer") == {"holes": bytes(2**20) + b"x" * 2**19, "next": b"next"}


def test_a_layer_that_ends_within_a_large_member_is_damaged(tmp_path):
    (tmp_path / "layer").write_bytes(make_tar({"large": bytes(2**20)})[: 2**19])
    with pytest.raises(Damaged, match="truncated"):
        contents(tmp_path / "layer")
