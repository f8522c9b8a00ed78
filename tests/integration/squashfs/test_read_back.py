"""A squashfs is held to its image's index, whatever sqfstar or an older receipt says."""

import base64
import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from imagebuilder.common.digests import digest_of_file
from imagebuilder.common.errors import Refused
from imagebuilder.model.project import Project
from imagebuilder.model.site import Site
from imagebuilder.run.images import ImageFinder
from imagebuilder.run.options import RunOptions
from imagebuilder.run.runtimes.enroot import EnrootRuntime
from imagebuilder.store.workspace import Workspace
from tests.support.cli import imagebuilder
from tests.support.engine import run_program
from tests.support.images import TinyImage, file, folder, hard_link, symlink
from tests.support.programs import tool_path

LIBRARY = b"".join(hashlib.sha512(bytes([n])).digest() * 40 for n in range(200))
RECORDED = base64.urlsafe_b64encode(hashlib.sha256(LIBRARY).digest()).decode().rstrip("=")
FILES = {
    "/site/pkg/lib.so": file(LIBRARY, 0o755),
    "/site/pkg/edited.py": "by the vendor",
    "/site/pkg-1.dist-info/RECORD": f"pkg/lib.so,sha256={RECORDED},{len(LIBRARY)}\npkg/edited.py,sha256=abc,3\n",
    "/copy.so": LIBRARY,
    "/holes": bytes(400_000) + b"x",
    "/setuid": file("x", 0o4755),
    "/tmp": folder(0o1777),
    "/link": symlink("copy.so"),
    "/empty": "",
    '/a b/"q"\\ #*\t\udcff\nL x': "odd",
    "/z\nz": hard_link('/a b/"q"\\ #*\t\udcff\nL x'),
    "/odd link": symlink("a b\nc D 0 755 0 0"),
}
# Each changes the tar on its way to the real sqfstar, which then exits 0.
FAULTS = {
    "/site/pkg/lib.so has other contents": "if m.name.endswith('lib.so'): data = data[:9] + b'?' + data[10:]",
    "/setuid has mode 755, not 4755": "if m.name == 'setuid': m.mode = 0o755",
    "/link links to empty, not to copy.so": "if m.name == 'link': m.linkname = 'empty'",
    "/empty is missing; /stray is not in the image": "if m.name == 'empty': m.name = 'stray'",
}
REWRITE = """
import io, sys, tarfile
with tarfile.open(fileobj=sys.stdin.buffer, mode="r|") as source:
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", format=tarfile.GNU_FORMAT) as output:
        for m in source:
            data = source.extractfile(m).read() if m.isfile() else b""
            {}
            output.addfile(m, io.BytesIO(data))
"""


class Adopted:
    def __init__(self, tmp_path, *options, more=None, runtime=None):
        self.root, self.folder = tmp_path, tmp_path / "images"
        self.reference = TinyImage([FILES | (more or {})], runtime=runtime).write_oci(tmp_path / "oci")
        imagebuilder("init", "t", "--from-image", self.reference, *options, cwd=tmp_path)

    def export(self, **how):
        return imagebuilder("export", "t", "--image", self.reference, "--squashfs", self.folder, cwd=self.root, **how)

    def faulty_sqfstar(self, fault):
        (self.root / "bin").mkdir(exist_ok=True)
        (self.root / "rewrite.py").write_text(REWRITE.format(fault))
        script = f'#!/bin/sh\n{sys.executable} {self.root}/rewrite.py | {shutil.which("sqfstar")} "$@"\n'
        (self.root / "bin/sqfstar").write_text(script)
        (self.root / "bin/sqfstar").chmod(0o755)
        return {"PATH": f"{self.root}/bin:{os.environ['PATH']}"}

    def export_as_release_0_1(self, damaged):
        """Its receipt has the hash of whatever was written."""
        path = Path(self.export().stdout.strip())
        if damaged:
            run_program(["unsquashfs", "-d", self.root / "tree", path])
            (self.root / "tree/site/pkg/lib.so").write_bytes(b"?" + LIBRARY[1:])
            run_program(["mksquashfs", self.root / "tree", path, "-noappend", "-quiet"])
        receipt = json.loads(path.with_suffix(".sqsh.json").read_text())
        del receipt["read_back"]
        receipt["starts_without_entrypoint"] = True
        receipt["verdict"]["checks"].remove("entrypoint")
        receipt["verdict"]["findings"] = []
        receipt |= {"sha256": digest_of_file(path), "size": path.stat().st_size}
        path.with_suffix(".sqsh.json").write_text(json.dumps(receipt))
        return path

    def find_for_a_run(self, path):
        with Workspace.open() as workspace:
            site = Site(runtime="enroot", squashfs=str(self.folder))
            finder = ImageFinder(workspace, Project(self.root), site, "t", RunOptions(image=str(path)))
            return EnrootRuntime().image_for(finder).image


@pytest.fixture
def adopted(tmp_path):
    return Adopted(tmp_path)


def test_what_sqfstar_got_wrong_gets_no_receipt(adopted):
    for message, fault in FAULTS.items():
        assert message in adopted.export(env=adopted.faulty_sqfstar(fault), expect=3).stderr
        assert {path.suffix for path in adopted.folder.iterdir()} == {".lock"}
    adopted.export(env=adopted.faulty_sqfstar("pass"))


def test_the_newest_squashfs_tools_write_and_read_it_too(adopted):
    newest = tool_path("squashfs", "sqfstar").parent
    path = Path(adopted.export(env={"PATH": f"{newest}:{os.environ['PATH']}"}).stdout.strip())
    assert json.loads(path.with_suffix(".sqsh.json").read_text())["read_back"]


def test_a_sound_file_of_release_0_1_still_runs(adopted, monkeypatch, tmp_path):
    path = adopted.export_as_release_0_1(damaged=False)
    assert adopted.find_for_a_run(path).record.verified
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("IMAGEBUILDER_CACHE", str(tmp_path / "a store that has never seen the image"))
        assert not adopted.find_for_a_run(path).record.verified
        inode = path.stat().st_ino
        adopted.export()
        assert path.stat().st_ino == inode
        elsewhere.setenv("IMAGEBUILDER_CACHE", str(tmp_path / "a third store"))
        assert adopted.find_for_a_run(path).record.verified


def test_a_damaged_file_of_release_0_1_is_refused_and_replaced(adopted, monkeypatch, tmp_path):
    path = adopted.export_as_release_0_1(damaged=True)
    with pytest.raises(Refused, match=r"lib\.so has other contents"):
        adopted.find_for_a_run(path)
    monkeypatch.setenv("IMAGEBUILDER_CACHE", str(tmp_path / "a store that has never seen the image"))
    with pytest.raises(Refused, match=r"sqsh: /site/pkg/lib\.so differs from its RECORD$"):
        adopted.find_for_a_run(path)
    assert "lib.so has other contents" in adopted.export().stderr
    assert adopted.find_for_a_run(path).record.verified


def test_a_file_in_which_pyxis_cannot_skip_the_entrypoint_is_refused_and_replaced(tmp_path):
    adopted = Adopted(tmp_path, "--skip-entrypoint", runtime={"Entrypoint": ["/setuid"]})
    path = adopted.export_as_release_0_1(damaged=False)
    run_program(["unsquashfs", "-d", tmp_path / "tree", path])
    (tmp_path / "tree/etc/rc").write_text('mkdir -p /\nexec /setuid "$@"\n')
    run_program(["mksquashfs", tmp_path / "tree", path, "-noappend", "-quiet"])
    receipt = json.loads(path.with_suffix(".sqsh.json").read_text())
    del receipt["starts_without_entrypoint"]
    receipt |= {"sha256": digest_of_file(path), "size": path.stat().st_size}
    path.with_suffix(".sqsh.json").write_text(json.dumps(receipt))
    with pytest.raises(Refused, match="/etc/rc has other contents"):
        adopted.find_for_a_run(path)
    assert "/etc/rc has other contents" in adopted.export().stderr
    assert adopted.find_for_a_run(path).record.verified


def test_an_entrypoints_variables_are_not_lost_behind_a_receipt(tmp_path):
    script = {"/app/start": file('#!/bin/sh\nexport TUNED=1\nexec "$@"', 0o755)}
    runtime = {"Entrypoint": ["./start"], "WorkingDir": "/app"}
    adopted = Adopted(tmp_path, "--skip-entrypoint", more=script, runtime=runtime)
    target = tmp_path / "locks/t.toml"
    waived = target.read_text()
    for export in (lambda: adopted.export().stdout.strip(), lambda: adopted.export_as_release_0_1(damaged=False)):
        target.write_text(waived.partition("[[waivers]]")[0])
        path = export()
        with pytest.raises(Refused, match="entrypoint sets TUNED"):
            adopted.find_for_a_run(path)
        target.write_text(waived)
        assert adopted.find_for_a_run(path).record.verified
