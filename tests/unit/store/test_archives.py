import subprocess
import sys
from pathlib import Path

import pytest

import imagebuilder
from imagebuilder.common.errors import BadInput
from imagebuilder.store import archives
from tests.support.images import file, folder, hard_link, make_tar, symlink

# As on Debian 12, whose Python 3.11.2 is older than tarfile's filters.
WITHOUT_FILTERS = """
import pathlib, sys, tarfile
for name in ("data_filter", "tar_filter", "FilterError"):
    vars(tarfile).pop(name, None)
del tarfile.TarFile.extractall, tarfile.TarFile.extract
from imagebuilder.store.archives import unpack
unpack(pathlib.Path(sys.argv[1]), "x.tar", pathlib.Path(sys.argv[2]), "the source")
"""


def test_a_tar_is_unpacked_whole_by_a_python_without_filters(tmp_path):
    members = [
        ("top/closed", folder(0o000)),
        ("top/closed/text", "old"),
        ("top/closed/text", file("new", 0o466, uid=1234)),
        ("top/configure", file("#!/bin/sh", 0o6777)),
        ("top/deep/link", symlink("../closed/text")),
        ("top/twin", hard_link("top/configure")),
    ]
    (tmp_path / "archive").write_bytes(make_tar(members))
    source = tmp_path / "src"
    command = [sys.executable, "-c", WITHOUT_FILTERS, tmp_path / "archive", source]
    subprocess.run(command, cwd=Path(imagebuilder.__file__).parent.parent, check=True)

    assert (source / "deep/link").is_symlink() and (source / "deep/link").read_text() == "new"
    assert (source / "twin").read_text() == "#!/bin/sh"
    modes = {name: (source / name).stat().st_mode & 0o7777 for name in ("closed/text", "configure")}
    assert modes == {"closed/text": 0o644, "configure": 0o755}
    assert (source / "closed/text").stat().st_uid == tmp_path.stat().st_uid


@pytest.mark.parametrize(
    "members",
    [
        [("a", "file"), ("a/b", "below a file")],
        [("a/b", "x"), ("a", "in a folder's place")],
        [("twin", hard_link("missing"))],
        [("a", "x"), ("link", symlink("a")), ("twin", hard_link("link"))],
    ],
)
def test_a_tar_that_contradicts_itself_is_bad_input(tmp_path, members):
    (tmp_path / "archive").write_bytes(make_tar(members))
    with pytest.raises(BadInput, match="cannot unpack the source"):
        archives.unpack(tmp_path / "archive", "x.tar", tmp_path / "src", "the source")
