"""Writing an image as a squashfs with the real sqfstar, in a folder that others write to as well."""

import collections
import os
import shutil
import subprocess
import threading

import pytest

from imagebuilder.common.digests import digest_of_file
from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.image.enroot.start_files import first_exported_files
from imagebuilder.image.image import open_image
from imagebuilder.model.verdict import Verdict
from imagebuilder.squashfs.export import ensure_squashfs
from imagebuilder.store.workspace import Workspace
from tests.support.cli import imagebuilder
from tests.support.engine import run_program
from tests.support.images import TinyImage, file, folder, hard_link, symlink

LONG = "/opt/" + "/".join(["a long näme"] * 12)


@pytest.fixture
def pack(tmp_path):
    def pack(layers=({"/bin/tool": "tool"},), ok=True, **options):
        source = TinyImage(layers, **options)
        with Workspace.open() as workspace:
            image = open_image(workspace, source.write_oci(tmp_path / f"oci-{os.urandom(4).hex()}"))
            names = {"target": "t", "hardware": "cpu", "platform": "linux/amd64", "image": "t"}
            verdict = Verdict(ok=ok, lock_digest=source.diff_ids[0], image_id=source.id, **names)
            return ensure_squashfs(workspace, image, verdict, tmp_path / "images")

    return pack


@pytest.fixture
def wrap_sqfstar(tmp_path, monkeypatch):
    real = shutil.which("sqfstar")
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")

    def wrap(script):
        (tmp_path / "bin/sqfstar").write_text(f"#!/bin/sh\nREAL={real}\nfor OUTPUT; do :; done\n{script}\n")
        (tmp_path / "bin/sqfstar").chmod(0o755)

    return wrap


def test_it_holds_what_a_container_would_see(pack, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    below = {
        "/usr/lib": folder(),
        "/lib": symlink("usr/lib"),
        "/escape": symlink(str(outside)),
        "/old": file("first", 0o755),
        "/twin": hard_link("/old", 0o755),
        "/same-size": "aaaa",
        "/gone/file": "x",
        "/hidden/file": "x",
        "/source.py": file("pass", mtime=1234567890),
        "/linked.py": hard_link("/source.py"),
        "/etc/environment": "STALE=1\n",
        LONG: "",
    }
    above = {"/old": "second", "/same-size": "bbbb", "/.wh.gone": "", "/hidden/.wh..wh..opq": "", "/hidden/new": "new"}
    packed = pack([below, above, {"/escape/planted": "x"}], env={"A": "b c"}, runtime={"WorkingDir": "/"})
    root = tmp_path / "unpacked"
    run_program(["unsquashfs", "-d", root, packed.path])
    texts = {name: (root / name).read_text() for name in ("old", "twin", "same-size", "hidden/new", LONG[1:])}
    assert list(texts.values()) == ["second", "first", "bbbb", "new", ""]
    assert not (root / "gone").exists() and os.listdir(root / "hidden") == ["new"]
    assert os.readlink(root / "lib") == "usr/lib" and (root / "twin").stat().st_mode & 0o777 == 0o755
    assert (root / "source.py").stat().st_mtime == 1234567890 and (root / "source.py").samefile(root / "linked.py")
    assert (root / "etc/environment").read_text() == "A=b c\n"
    assert start(root, "echo", "a  b") == "a  b\n"
    assert not list(outside.iterdir())


def test_large_files_are_read_back_whatever_their_names_and_links(pack, wrap_sqfstar, tmp_path):
    wrap_sqfstar(f'echo >> {tmp_path}/calls; exec $REAL "$@"')
    large = {f"/opt/{name}": name * 2**20 for name in ("a", "a+b", "a b", "[a]", "-a", "deep/er/a")}
    links = {f"/{name}/twin": hard_link("/opt/a") for name in ("first", "la st", "usr")}
    packed = pack([large | links | {"/opt/deep/small": "x", "/via": symlink("opt/deep")}])
    root = tmp_path / "unpacked"
    run_program(["unsquashfs", "-d", root, packed.path])
    assert {path: (root / path[1:]).read_text() for path in large} == large
    assert (root / "la st/twin").samefile(root / "opt/a")
    assert (tmp_path / "calls").read_text() == "\n", "the quick way failed, and the slow way hid that"


def start(root, *command):
    """As enroot does, through /etc/rc."""
    script = (root / "etc/rc").read_text().replace("/etc/rc.local", f"{root}/etc/rc.local")
    return run_program(["sh", "-c", script, "rc", *command]).stdout


def test_pyxis_can_skip_the_entrypoint_and_a_missing_working_folder_is_made(pack, tmp_path):
    runtime = {"Entrypoint": ["echo", "serving"], "WorkingDir": str(tmp_path / "made")}
    root = tmp_path / "unpacked"
    run_program(["unsquashfs", "-d", root, pack([{"/etc/rc.local": "exit 9"}], runtime=runtime).path])
    assert start(root, "pwd") == "serving pwd\n"
    (root / "etc/rc.local").write_text('exec "$@"\n')  # What --no-container-entrypoint does.
    assert start(root, "pwd") == f"{tmp_path}/made\n"


AWKWARD = {"LINES": "it's\nexec two\n", "LATER": "${HOME}/x", "QUOTED": '"a b"'}


def test_values_that_etc_environment_cannot_carry_reach_the_command(pack, tmp_path):
    root = tmp_path / "unpacked"
    run_program(["unsquashfs", "-d", root, pack(env=AWKWARD | {"no.name": "a\nb"}).path])
    (root / "etc/rc.local").write_text('exec "$@"\n')
    assert start(root, "printenv", "-0", *AWKWARD).split("\0")[:-1] == list(AWKWARD.values())
    assert pack(env=AWKWARD | {"no.name": "a\nb"}).reused


def test_a_file_that_lost_such_values_is_still_its_image_and_export_replaces_it(pack, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("imagebuilder.image.enroot.tree.exported_files", first_exported_files)
        old = pack(env=AWKWARD).path
    [layout] = tmp_path.glob("oci-*")
    imagebuilder("diff", f"oci:{layout}", old)
    assert not pack(env=AWKWARD).reused
    imagebuilder("diff", f"oci:{layout}", old)


def test_racing_writers_pack_once_and_a_damaged_file_is_replaced(pack, wrap_sqfstar, tmp_path):
    wrap_sqfstar(f'echo >> {tmp_path}/calls; sleep 1; ls {tmp_path}/images >> {tmp_path}/seen; exec $REAL "$@"')
    packed = []
    racers = [threading.Thread(target=lambda: packed.append(pack())) for _ in range(2)]
    for step in (threading.Thread.start, threading.Thread.join):
        for racer in racers:
            step(racer)
    assert sorted(one.reused for one in packed) == [False, True]
    assert (tmp_path / "calls").read_text() == "\n" and (tmp_path / "seen").read_text() == ""
    path = packed[0].path
    whole = path.read_bytes()
    wrap_sqfstar('sleep 1; exec $REAL "$@"')  # in another second, so the new file needs a new receipt
    for damaged in (whole[:100], whole[:100] + bytes(len(whole) - 100)):
        path.write_bytes(damaged)
        again = pack()
        assert not again.reused and again.receipt.sha256 == digest_of_file(path)
        assert subprocess.run(["unsquashfs", "-cat", path, "bin/tool"], capture_output=True).stdout == b"tool"
        assert pack().reused
    assert pack(platform="linux/arm64").path != path


def test_a_full_disk_is_named_and_leaves_no_partial_file(pack, wrap_sqfstar, tmp_path, monkeypatch):
    wrap_sqfstar('echo half > "$OUTPUT"; echo "Write failed because No space left on device" >&2; exit 1')
    with pytest.raises(Unavailable, match="No space left on device"):
        pack([{"/large": bytes(2**22)}])
    wrap_sqfstar('cat > /dev/null; echo half > "$OUTPUT"')
    with pytest.raises(Unavailable, match="no whole squashfs"):
        pack()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: collections.namedtuple("Usage", "free")(2**20))
    with pytest.raises(Unavailable, match="has 1 MiB free, and the squashfs may need 4 MiB"):
        pack([{"/large": bytes(2**22)}])
    assert {path.suffix for path in (tmp_path / "images").iterdir()} == {".lock"}


def test_an_image_that_failed_verify_is_not_written(pack, tmp_path):
    with pytest.raises(Refused, match="has not passed verify"):
        pack(ok=False)
    assert not (tmp_path / "images").exists()
