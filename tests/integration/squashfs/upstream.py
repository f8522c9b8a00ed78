"""An upstream image with much of what enroot treats specially, and the two ways to a squashfs of it."""

import tarfile
from pathlib import Path

from tests.support.engine import run_program
from tests.support.images import TinyImage, distribution_files, file, folder, hard_link, python_files, symlink

IMPORT = Path(__file__).parents[2] / "support/enroot_import.sh"
SITE = "/usr/local/lib/python3.11/site-packages"
BELOW = {
    **python_files(),
    **distribution_files("vllm", "1.0", {"vllm/a.py": "a", "vllm/b.py": "b"}),
    "/etc": folder(0o555),
    "/etc/environment": "STALE=1\n",
    "/etc/shadow": file("secret", 0o000),
    "/usr/read-only": folder(0o555),
    "/usr/a/b/c/deep": folder(0o555),
    "/tmp": folder(0o1777),
    "/owned": file("x", 0o4755, uid=1000, gid=1000),
    "/twin": hard_link("/owned", 0o4755),
    "/link": symlink("owned"),
    "/pipe": file("", type=tarfile.FIFOTYPE),
    "/dev": folder(),
    "/dev/null": file("", 0o666, type=tarfile.CHRTYPE, devmajor=1, devminor=3),
    "/dev/shm": folder(),
    "/gone": "x",
    "/hidden/old": "x",
}
ABOVE = {"/.wh.gone": "", "/hidden/.wh..wh..opq": "", "/hidden/new": "new"}
RUNTIME = {
    "Entrypoint": ["printf", "%s|"],
    "Cmd": ["it's", "", "a  $b", "tab\there", "é"],
    "WorkingDir": "/tmp/made/here",
    "Volumes": {"/models": {}, "/data": {}},
}


def upstream(more=None, **options):
    options = {"env": {"PATH": "/usr/local/bin", "A": "b c"}, "labels": {"by": "them"}, "runtime": RUNTIME} | options
    return TinyImage([BELOW, ABOVE | (more or {})], compression="gzip", **options)


def enroot_import(registry, tag, path, locale="C.UTF-8"):
    run_program(["env", f"LC_ALL={locale}", IMPORT, registry.address, "team/image", tag, path])
    return path


def repacked(path, script):
    """Return a copy of a squashfs that a shell script has changed, as `enroot create` and `export` would."""
    tree, copy = path.with_name("tree"), path.with_name("patched.sqsh")
    run_program(["sh", "-ec", f'rm -rf "$1"; unsquashfs -d "$1" "$0"; cd "$1"; {script}', path, tree])
    run_program(["mksquashfs", tree, copy, "-noappend", "-quiet", "-all-root", "-comp", "lz4"])
    return copy
