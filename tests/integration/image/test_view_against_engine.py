"""Our view of seeded random stacks of layers, against what the engine exports."""

import io
import random
import subprocess
import tarfile
from collections import Counter

import pytest

from imagebuilder.image.image import open_image
from imagebuilder.image.index.entry import Kind
from imagebuilder.store.workspace import Workspace
from tests.support.engine import docker
from tests.support.images import TinyImage, digest, file, folder, hard_link, make_tar, symlink

NAMES = ["a", "b", "a.b", "é \udcff", "n" * 110]
STACKS_AN_IMAGE = 60
LAYERS = 4


def random_layer(chance, root, lists_parents):
    """Members under `root` that an engine accepts. Later ones may replace earlier ones, or follow their links."""
    items = [(root, folder())] if lists_parents else []
    kinds, links, used, listed = {}, {}, Counter(), set()

    def real(path):
        first, slash, rest = path.partition("/")
        return links[first] + slash + rest if slash and first in links else path

    for _ in range(chance.randint(1, 9)):
        written = "/".join(chance.choices(NAMES, [5, 5, 1, 1, 1], k=chance.randint(1, 3)))
        path = real(written)
        parents = [path.rsplit("/", depth)[0] for depth in range(1, path.count("/") + 1)]
        if any(kinds.get(parent, "folder") != "folder" for parent in parents):
            continue
        if written != path and kinds.get(path.partition("/")[0]) != "folder":
            continue
        kind = chance.choice(["file", "file", "folder", "folder", "symlink", "hard", "whiteout", "opaque", "fifo"])
        files = [other for other, its in kinds.items() if its == "file" and not f"{other}/".startswith(f"{path}/")]
        parent, slash, name = written.rpartition("/")
        mode, owner = chance.choice([0o644, 0o755, 0o4711, 0o1777]), {"uid": chance.choice([0, 1000])}
        if kind == "whiteout" and path not in kinds:
            item = f"{parent}{slash}.wh.{name}", file("")
        elif kind == "opaque" and kinds.get(path, "folder") == "folder":
            item, kind = (f"{written}/.wh..wh..opq", file("")), "folder"
        elif kind == "hard" and files:
            item, kind = (written, hard_link(f"{root}/{chance.choice(files)}", mode)), "file"
        elif kind == "symlink":
            target = chance.choice(NAMES[:2])
            item = written, symlink(chance.choice([target, f"/{root}/{target}"]))
        elif kind == "folder":
            item = written, folder(mode, **owner)
        elif kind == "fifo":
            item = written, file("", mode, type=tarfile.FIFOTYPE)
        else:
            item, kind = (written, file(chance.randbytes(chance.choice([0, 5, 700])), mode, **owner)), "file"
        # Engines set the times of listed folders last, and fail if one is gone by then.
        if kind != "folder" and any(f"{other}/".startswith((f"{path}/", f"{written}/")) for other in listed):
            continue
        # overlay2 refuses a name that is spelled the same twice, so a repeat is written as an absolute path.
        used[item[0]] += 1
        if used[item[0]] > 2:
            continue
        start = "//" if used[item[0]] == 2 else chance.choice(["", "./", "x/../"])
        if kind != "folder":
            kinds = {other: its for other, its in kinds.items() if not other.startswith(f"{path}/")}
        listed |= {written, path} if item[1].header.get("type") == tarfile.DIRTYPE else set()
        for unlisted in reversed([path] * item[0].endswith(".opq") + parents):
            if lists_parents and unlisted not in kinds:
                items.append((f"{root}/{unlisted}", folder()))
                listed.add(unlisted)
        links.pop(path, None)
        links |= {path: target} if kind == "symlink" and "/" not in path else {}
        kinds |= {**dict.fromkeys(parents, "folder"), path: kind}
        items.append((f"{start}{root}/{item[0]}", item[1]))
    return items


def exported(name, env):
    container = docker("create", name, "none", env=env)
    try:
        options = ["--host", env["DOCKER_HOST"]] if env else []
        data = subprocess.run(["docker", *options, "export", container], capture_output=True, check=True).stdout
    finally:
        docker("rm", container, env=env)
    found = {}
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for member in archive:
            path = f"/{member.name}"
            if member.islnk():
                found[path] = found[f"/{member.linkname}"]
            elif member.isreg():
                found[path] = Kind.FILE, digest(archive.extractfile(member).read()), member.mode, member.uid
            else:
                kind = Kind.FOLDER if member.isdir() else Kind.SYMLINK if member.issym() else Kind.DEVICE
                found[path] = kind, member.linkname, member.mode, member.uid
    return found


def assert_same_view(layers, env, tmp_path, unique_name):
    name = f"{unique_name('stack', env)}:latest"
    ref = TinyImage(layers).write_archive(tmp_path / "image.tar", name)
    docker("load", "--input", tmp_path / "image.tar", env=env)
    with Workspace.open() as workspace:
        entries = open_image(workspace, ref).view().entries
    ours = {
        path: (e.kind, e.digest if e.kind is Kind.FILE else e.link * (e.kind is Kind.SYMLINK), e.mode, e.uid)
        for path, e in entries.items()
        if path != "/"
    }
    theirs = {path: found for path, found in exported(name, env).items() if path.startswith("/stack")}
    assert ours and ours == theirs


@pytest.mark.parametrize("seed", range(4))
def test_random_stacks(each_engine, seed, tmp_path, unique_name):
    chance = random.Random(seed)
    # For a parent that a layer does not list, containerd copies mode and owner from below, or refuses the layer.
    strict = "containerd" in docker("info", "--format", "{{.DriverStatus}}", env=each_engine)
    layers = [
        make_tar(
            [item for stack in range(STACKS_AN_IMAGE) for item in random_layer(chance, f"stack{stack}", strict)],
            chance.choice([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]),
        )
        for _ in range(LAYERS)
    ]
    assert_same_view(layers, each_engine, tmp_path, unique_name)


def test_marks_that_the_overlay_file_system_reads(engine, tmp_path, unique_name):
    lower = {f"stack/{name}/old": "" for name in ("kept", "device", "attribute")}
    upper = {
        ".wh..wh..opq": "",
        "stack/device": file("", type=tarfile.CHRTYPE),
        "stack/attribute": folder(pax_headers={"SCHILY.xattr.trusted.overlay.opaque": "y"}),
    }
    assert_same_view([lower, upper], engine, tmp_path, unique_name)
