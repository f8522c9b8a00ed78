import hashlib
import io
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imagebuilder.common.errors import Unavailable
from imagebuilder.image import tar
from imagebuilder.image.image import indexed_view, open_image
from imagebuilder.image.index import indexer, view
from imagebuilder.image.index.entry import Kind
from imagebuilder.image.streams import ChunkReader, Damaged
from tests.support.images import digest, file, folder, hard_link, make_tar, symlink


@pytest.mark.parametrize("order", [1, -1], ids=["marker first", "marker last"])
def test_an_opaque_folder_hides_only_what_is_below(view_of, order):
    upper = [("site/.wh..wh..opq", ""), ("site/new/code.py", "new")][::order]
    seen = view_of({"site/old/code.py": "old", "site-other/x": ""}, upper)
    assert list(seen.walk("/")) == ["/site", "/site-other", "/site-other/x", "/site/new", "/site/new/code.py"]


def test_a_whiteout_takes_a_whole_folder_and_a_later_layer_starts_it_afresh(view_of):
    seen = view_of({"a/b/c": "", "a/b.txt": ""}, {"a/.wh.b": ""}, {"a/b/d": ""})
    assert list(seen.walk("/a")) == ["/a/b", "/a/b.txt", "/a/b/d"]
    assert seen.listdir("/a") == ["b", "b.txt"]


def test_a_folder_replaces_a_lower_symlink_but_a_layers_own_symlink_is_followed(view_of):
    base = {"usr/lib/libc": "", "lib": symlink("usr/lib")}
    assert view_of(base, {"lib/new": ""}).listdir("/lib") == ["new"]
    assert view_of({**base, "lib/new": ""}).listdir("/usr/lib") == ["libc", "new"]


def test_a_hard_link_keeps_the_bytes_that_it_was_made_with(view_of):
    seen = view_of([("a", "first"), ("b", hard_link("a")), ("a", "second")], {".wh.a": ""})
    assert seen.get("/a") is None
    assert seen.get("/b").digest == digest(b"first")


def test_a_hard_links_header_changes_the_mode_of_the_file_itself(view_of):
    assert view_of({"a": "x", "b": hard_link("a", 0o4755)}).get("/a").mode == 0o4755


def test_names_cannot_leave_the_image_and_nothing_is_unpacked(view_of, tmp_path):
    seen = view_of({"../../up": "", f"/{tmp_path}/absolute": "", "./a/../b": ""})
    assert {"/up", f"{tmp_path}/absolute", "/b"} <= seen.entries.keys()
    assert not (tmp_path / "absolute").exists()


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_long_and_undecodable_names_survive_the_index(view_of, format):
    name = "/" + "d" * 120 + "/caf\udce9 é"
    seen = view_of(make_tar({name: "x", "link": symlink("caf\udce9")}, format))
    assert seen.get(name).digest == digest(b"x")
    assert seen.get("/link").link == "caf\udce9"


@pytest.mark.parametrize("options", ["-Hgnu", *(f"-Hpax --sparse-version={v}" for v in ("0.0", "0.1", "1.0"))])
def test_sparse_files_as_gnu_tar_writes_them(view_of, tmp_path, options):
    with (tmp_path / "holes").open("wb") as sparse:
        for island in range(30):
            sparse.seek(island * 65536 + 5000)
            sparse.write(b"island")
        sparse.truncate(3_000_000)
    (tmp_path / "after").write_text("after")
    command = ["tar", "--sparse", *options.split(), "-C", tmp_path, "-c", "holes", "after"]
    layer = subprocess.run(command, capture_output=True, check=True).stdout
    assert len(layer) < 1_000_000
    seen = view_of(layer)
    assert seen.get("/holes").digest == digest((tmp_path / "holes").read_bytes())
    assert seen.get("/after").digest == digest(b"after")


def test_symlinks_resolve_inside_the_image(view_of):
    links = {"abs": "/real/deep", "rel": "../../real", "loop": "loop", "dangling": "nowhere/x"}
    seen = view_of({"real/deep/f": "", **{name: symlink(target) for name, target in links.items()}})
    assert seen.resolve("/abs/../deep/f") == seen.resolve("/rel/deep/./f") == "/real/deep/f"
    assert seen.resolve("/abs", follow_last=False) == "/abs"
    assert seen.resolve("/dangling/y") == "/nowhere/x/y"
    assert seen.stat("/loop") is seen.stat("/loop/x") is seen.stat("/dangling") is None
    assert seen.listdir("/abs") == ["f"]
    assert list(seen.walk("/abs")) == list(seen.walk("/real/deep/f")) == seen.listdir("/real/deep/f") == []


def test_what_an_entry_records(view_of):
    script = file("#!/usr/bin/python3\nbody", 0o755, uid=3_000_000, gid=7)
    capable = file("", pax_headers={"SCHILY.xattr.security.capability": "\x01\x02"})
    seen = view_of({"script": script, "ping": capable, "null": file("", type=tarfile.CHRTYPE, devmajor=1, devminor=3)})
    entry = seen.get("/script")
    assert (entry.mode, entry.uid, entry.gid, entry.link) == (0o755, 3_000_000, 7, "#!/usr/bin/python3")
    assert entry.body_sha256 == hashlib.sha256(b"body").digest()
    assert seen.get("/ping").capabilities == b"\x01\x02"
    assert (seen.get("/null").kind, seen.get("/null").link) == (Kind.DEVICE, "char 1:3")


def test_only_kept_kinds_are_read_from_the_index(workspace, oci):
    files = {"x.dist-info/METADATA": "Name: x", "weights.pth": bytes(2**19), "code.py": "pass"}
    image = open_image(workspace, oci({**files, "data/versions.txt": "A=1", "app": symlink("data")}))
    image.view()
    seen = indexed_view(workspace, image.config.diff_ids)
    assert seen.read_text("/x.dist-info/METADATA") == "Name: x"
    assert seen.read_text("/app/versions.txt") == "A=1"
    assert seen.read("/weights.pth") is seen.read("/code.py") is seen.read("/data") is None
    assert image.read_files(["/code.py", "/absent", "/data"]) == {"/code.py": b"pass"}


@pytest.mark.parametrize("link", [symlink("notes"), hard_link("notes")])
def test_a_kept_kind_that_links_to_another_name_does_not_look_absent(workspace, oci, link):
    image = open_image(workspace, oci({"notes": "import hook", "hook.pth": link}))
    assert image.view().read_text("/hook.pth") == "import hook"
    with pytest.raises(Unavailable, match=r"hook\.pth"):
        indexed_view(workspace, image.config.diff_ids).read("/hook.pth")


def test_a_kept_kind_over_the_limit_does_not_look_absent(view_of, monkeypatch):
    for module in (indexer, view):
        monkeypatch.setattr(module, "MAX_KEPT_BYTES", 10)
    with pytest.raises(Unavailable, match="larger than the limit"):
        view_of({"x.dist-info/RECORD": "r" * 11}).read("/x.dist-info/RECORD")


def test_a_spooled_binary_gives_the_same_facts_as_one_in_memory(view_of, monkeypatch):
    program = Path(sys.executable).read_bytes()
    in_memory = view_of({"small": program}).binary("/small")
    monkeypatch.setattr(indexer, "_MAX_BINARY_IN_MEMORY", 0)
    spooled = view_of({"longer": program + bytes(9999), "cut": program[:200], "whole": program})
    assert in_memory.machine and spooled.binary("/whole") == in_memory
    assert spooled.binary("/cut").needed == []


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        ({"b": hard_link("absent")}, "hard link"),
        ({"a": "", "a/b": ""}, "not a folder"),
        ({"a": file("", type=b"Z")}, "unknown tar type"),
        ({"a/" * 2100: folder()}, "longer than the limit"),
        ({"a": folder(pax_headers={"SCHILY.xattr.trusted.overlay.redirect": "/b"})}, "overlay attribute"),
        ({"a": file("", pax_headers={"comment": "x" * 2**20})}, "larger than the limit"),
    ],
)
def test_a_layer_that_cannot_be_followed_is_an_error(view_of, layer, cause):
    with pytest.raises(Damaged, match=f"layer 1 of .*{cause}"):
        view_of(layer)


def test_a_damaged_header_is_not_taken_for_the_end(view_of):
    layer = bytearray(make_tar({"a": "", "b": "", "c": ""}))
    layer[512] ^= 1
    with pytest.raises(Damaged, match="byte 512"):
        view_of(bytes(layer))


def _listed(chunks):
    return [(member.name, b"".join(member.content)) for member in tar.members(ChunkReader(chunks))]


@given(st.dictionaries(st.text("abé", min_size=1, max_size=200), st.binary(max_size=1200)), st.integers(1, 2000))
def test_any_chunking_gives_the_same_members(files, size):
    stream = io.BytesIO(make_tar(files))
    assert _listed(iter(lambda: stream.read(size), b"")) == list(files.items())


@given(st.lists(st.tuples(st.integers(0, 2047), st.sampled_from(b"\0\x80\xff 0179-xgLKS=\n")), min_size=1, max_size=8))
def test_any_damage_gives_members_or_a_clear_error(edits):
    layer = bytearray(make_tar({"n" * 150: "content"}))
    for position, byte in edits:
        layer[position] = byte
    for start in (0, 1024):  # With the checksums mended, the damage reaches the parser.
        layer[start + 148 : start + 156] = b" " * 8
        layer[start + 148 : start + 155] = b"%06o\0" % sum(layer[start : start + 512])
    try:
        assert len(_listed([bytes(layer)])) <= 2
    except Damaged as error:
        assert error.exit_code == 3
