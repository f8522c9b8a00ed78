"""Writing a verified image as a squashfs for enroot, in a folder that many jobs share."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import re
import shlex
import shutil
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from imagebuilder.common.digests import digest_of, digest_of_file, short
from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.common.files import flush_to_disk, write_atomically
from imagebuilder.common.progress import Progress
from imagebuilder.image.config import ImageConfig
from imagebuilder.image.contents.python import find_python
from imagebuilder.image.image import Image
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.index.view import View
from imagebuilder.model.verdict import Verdict
from imagebuilder.squashfs.contents import first_fault
from imagebuilder.squashfs.flatten import flat_entries, write_flat_tar
from imagebuilder.squashfs.receipt import (
    Receipt,
    damage,
    files_path,
    read_receipt,
    receipt_path,
    squashfs_path,
    write_receipt,
)
from imagebuilder.store.store import file_lock
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.squashfs import packing

# What a file system without locks answers.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
# enroot reads /etc/environment by lines, fills in `${NAME}`, and drops quotes around a value.
_CHANGED_BY_ENROOT = re.compile(r"""\n|\$\{\w+\}|\A(["']).*\1\Z""")


class Squashfs(NamedTuple):
    """An intact squashfs of an image."""

    path: Path
    receipt: Receipt
    reused: bool
    """Whether it was there already."""

    @property
    def receipt_path(self) -> Path:
        """The file that holds its receipt."""
        return receipt_path(self.path)


def ensure_squashfs(workspace: Workspace, image: Image, verdict: Verdict | None, folder: Path) -> Squashfs:
    """Return the image's squashfs in the folder. It is written, unless an intact one is there.

    Only `run --unverified` gives no verdict.
    """
    if verdict and not (verdict.ok and verdict.image_id == image.id):
        raise Refused(f"{image.name} has not passed verify, so it is not written as a squashfs")
    progress = workspace.progress
    path = squashfs_path(folder.absolute(), image.id)
    path.parent.mkdir(parents=True, exist_ok=True)
    with _only_writer(path, progress):
        receipt = read_receipt(path)
        fault = _why_not_reusable(progress, path, receipt, image)
        if receipt and not fault:
            return Squashfs(path, _renew_receipt(path, receipt, verdict), reused=True)
        if path.exists():
            progress.warn(f"replacing {path}: {fault}")
        return Squashfs(path, _write(progress, image, verdict, path), reused=False)


def _why_not_reusable(progress: Progress, path: Path, receipt: Receipt | None, image: Image) -> str | None:
    if receipt is None:
        return "it has no receipt"
    if fault := damage(path, receipt, read_all=True):
        return fault
    if not receipt.read_back:
        fault = read_back(progress, path, image.config, image.view())
        if fault:
            return fault
    if receipt.image_id != image.id:
        return "its receipt is of another image"
    return None


def _renew_receipt(path: Path, receipt: Receipt, verdict: Verdict | None) -> Receipt:
    """Note that the file has been read back, and the newest verdict on its image."""
    renewed = msgspec.structs.replace(receipt, verdict=verdict or receipt.verdict, read_back=True)
    if renewed != receipt:
        write_receipt(path, renewed)
    return renewed


def read_back(progress: Progress, path: Path, config: ImageConfig, view: View) -> str | None:
    """Read the whole squashfs, and return how it differs from the image, if it does."""
    expected = flat_entries(view, _enroot_files(config, view))
    size = sum(entry.size for entry in expected.values())
    with progress.task("reading the squashfs back", size) as task:
        return first_fault(path, expected, task)


@contextlib.contextmanager
def _only_writer(path: Path, progress: Progress) -> Iterator[None]:
    """Keep other processes from writing this squashfs, and delete what dead ones left of it.

    Where the file system has no locks, each writer goes ahead with a partial file of its own.
    sqfstar 4.5 stamps the root folder with the time, so their hashes may differ. A file that ends
    up beside the other's receipt then counts as damaged.
    """
    lock = path.with_name(f".{path.name}.lock")
    lock.touch()
    # Other users export to this folder too. Only the lock's owner can open it to them.
    with contextlib.suppress(PermissionError):
        lock.chmod(0o666)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_lock_or_wait(lock, path, progress))
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
        else:
            for abandoned in path.parent.glob(f".{path.name}.*.partial"):
                abandoned.unlink(missing_ok=True)
        yield


def _lock_or_wait(lock: Path, path: Path, progress: Progress) -> contextlib.ExitStack:
    """Take the lock, and tell the user if that means waiting. Return what releases it."""
    held = contextlib.ExitStack()
    try:
        held.enter_context(file_lock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB))
    except BlockingIOError:
        progress.say(f"waiting for another process that is writing {path.name}")
        held.enter_context(file_lock(lock))
    return held


def _write(progress: Progress, image: Image, verdict: Verdict | None, path: Path) -> Receipt:
    """Write the squashfs, which gets its name and its receipt only once it has been read back."""
    partial = path.with_name(f".{path.name}.{os.urandom(6).hex()}.partial")
    try:
        _pack(progress, image, partial)
        if fault := read_back(progress, partial, image.config, image.view()):
            raise Unavailable(
                f"sqfstar left no whole squashfs in {path.parent}: {fault}",
                hint="try another version of squashfs-tools, and check that disk",
            )
        outline = _encode_outline(image.view())
        receipt = _new_receipt(image, verdict, partial, outline)
        write_atomically(files_path(path), outline)
        partial.replace(path)
        write_receipt(path, receipt)
        return receipt
    finally:
        partial.unlink(missing_ok=True)


def _pack(progress: Progress, image: Image, path: Path) -> None:
    view = image.view()
    size = sum(entry.size for entry in view.entries.values() if entry.kind is Kind.FILE)
    _require_space(path.parent, size)
    with progress.task(f"writing the squashfs of {short(image.id)}", size) as task, packing(path) as tar:
        write_flat_tar(image, tar, _enroot_files(image.config, view), path.parent, task)
    with path.open("rb+") as file:
        flush_to_disk(file)


def _require_space(folder: Path, unpacked: int) -> None:
    """Require space for the unpacked size.

    The packed size is not known beforehand, and GPU libraries are often compressed already.
    """
    free = shutil.disk_usage(folder).free
    if free < unpacked:
        raise Unavailable(
            f"{folder} has {free / 2**20:.0f} MiB free, and the squashfs may need {unpacked / 2**20:.0f} MiB",
            hint="delete old images there, or name another folder",
        )


def _new_receipt(image: Image, verdict: Verdict | None, squashfs: Path, outline: bytes) -> Receipt:
    receipt = Receipt(
        image_id=image.id,
        platform=image.config.platform,
        sha256=digest_of_file(squashfs),
        size=squashfs.stat().st_size,
        files_sha256=digest_of(outline),
        env=image.config.env,
        python=None,
        python_folders=[],
        verdict=verdict,
        read_back=True,
    )
    if python := find_python(image.view(), image.config.env):
        receipt.python = python.layout.executable
        receipt.python_folders = [python.stdlib, *python.site_folders]
        receipt.editable_packages = python.editable_packages()
    return receipt


def _enroot_files(config: ImageConfig, view: View) -> dict[str, bytes]:
    """Return the files from which enroot takes what Docker takes from the image's config."""
    variables = [f"{name}={value}" for name, value in config.env.items() if "\n" not in value]
    lines_by_name = {"rc": _start_script(config), "rc.local": [], "environment": variables, "fstab": []}
    etc = view.resolve("/etc")
    files = {}
    for name, lines in lines_by_name.items():
        files[f"{etc}/{name}"] = "".join(f"{line}\n" for line in lines).encode()
    return files


def _start_script(config: ImageConfig) -> list[str]:
    """Return the lines of /etc/rc, which enroot runs with the container's command as arguments."""
    entrypoint = shlex.join(config.runtime.get("Entrypoint") or ())
    default_command = shlex.join(config.runtime.get("Cmd") or ())
    if not entrypoint and not default_command:
        default_command = "/bin/sh"
    workdir = shlex.quote(config.runtime.get("WorkingDir") or "/")
    return [
        f"mkdir -p {workdir} 2>/dev/null; cd {workdir} 2>/dev/null || cd /",
        # pyxis skips the entrypoint by writing an `exec` into this file.
        "if [ -s /etc/rc.local ]; then . /etc/rc.local; fi",
        f'[ "$#" -gt 0 ] || set -- {default_command}',
        f'exec {entrypoint} "$@"',
    ]


def changed_by_enroot(env: Mapping[str, str]) -> list[str]:
    """Return the names of the variables whose values /etc/environment cannot carry."""
    return sorted(name for name, value in env.items() if _CHANGED_BY_ENROOT.search(value))


def _encode_outline(view: View) -> bytes:
    """Return the `.sqsh.files` of an image: each path, with its kind and a symlink's target."""
    rows = []
    for path, entry in sorted(view.entries.items()):
        link = entry.link if entry.kind is Kind.SYMLINK else ""
        # As bytes, because a path need not be UTF-8.
        rows.append((os.fsencode(path), entry.kind, os.fsencode(link)))
    return zlib.compress(msgspec.msgpack.encode(rows), 1)


def outline_of(squashfs: Path) -> View:
    """Return the image's names and links, with no contents, from the list beside its squashfs."""
    packed = zlib.decompress(files_path(squashfs).read_bytes())
    rows = msgspec.msgpack.decode(packed, type=list[tuple[bytes, Kind, bytes]])
    entries = {os.fsdecode(path): Entry(kind, 0, link=os.fsdecode(link)) for path, kind, link in rows}
    return View.of_entries(entries)
