"""A verified image as a squashfs for enroot, in a folder that many jobs share."""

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
from imagebuilder.squashfs.receipt import Receipt, damage, files_path, read_receipt, receipt_path, squashfs_path
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.squashfs import packing


class Squashfs(NamedTuple):
    path: Path
    receipt: Receipt
    reused: bool

    @property
    def receipt_path(self) -> Path:
        return receipt_path(self.path)


def ensure_squashfs(workspace: Workspace, image: Image, verdict: Verdict | None, folder: Path) -> Squashfs:
    """Reuses a sound file and replaces a damaged one. Only `run --unverified` gives no verdict."""
    if verdict and not (verdict.ok and verdict.image_id == image.id):
        raise Refused(f"{image.name} has not passed verify, so it is not written as a squashfs")
    path = squashfs_path(folder.absolute(), image.id)
    path.parent.mkdir(parents=True, exist_ok=True)
    with _alone(path, workspace.progress):
        receipt = read_receipt(path)
        fault = damage(path, receipt, read_all=True) if receipt else "it has no receipt"
        if receipt and not receipt.read_back:
            fault = fault or read_back(workspace.progress, path, image.config, image.view())
        if receipt is None or fault or receipt.image_id != image.id:
            if path.exists():
                workspace.progress.warn(f"replacing {path}: {fault or 'its receipt is of another image'}")
            return Squashfs(path, _write(workspace.progress, image, verdict, path), reused=False)
        renewed = msgspec.structs.replace(receipt, verdict=verdict or receipt.verdict, read_back=True)
        if renewed != receipt:
            _write_receipt(path, renewed)
        return Squashfs(path, renewed, reused=True)


def read_back(progress: Progress, path: Path, config: ImageConfig, view: View) -> str | None:
    """How the squashfs differs from the image, if it does."""
    expected = flat_entries(view, _enroot_files(config, view))
    with progress.task("reading the squashfs back", sum(entry.size for entry in expected.values())) as task:
        return first_fault(path, expected, task)


@contextlib.contextmanager
def _alone(path: Path, progress: Progress) -> Iterator[None]:
    """Where the file system has no locks, each writer has its own file.

    sqfstar 4.5 stamps the root folder with the time, so their hashes may differ. A file that ends up beside the
    other's receipt then counts as damaged.
    """
    descriptor = os.open(path.with_name(f".{path.name}.lock"), os.O_RDWR | os.O_CREAT, 0o666)
    try:
        with contextlib.suppress(PermissionError):
            os.fchmod(descriptor, 0o666)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                progress.say(f"waiting for another process that is writing {path.name}")
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
        else:
            for abandoned in path.parent.glob(f".{path.name}.*.partial"):
                abandoned.unlink(missing_ok=True)
        yield
    finally:
        os.close(descriptor)


def _write(progress: Progress, image: Image, verdict: Verdict | None, path: Path) -> Receipt:
    view = image.view()
    sizes = [entry.size for entry in view.entries.values() if entry.kind is Kind.FILE]
    _require_space(path.parent, sum(sizes))
    partial = path.with_name(f".{path.name}.{os.urandom(6).hex()}.partial")
    try:
        with progress.task(f"writing the squashfs of {short(image.id)}", sum(sizes)) as task, packing(partial) as tar:
            write_flat_tar(image, tar, _enroot_files(image.config, view), path.parent, task)
        with partial.open("rb+") as file:
            flush_to_disk(file)
        if fault := read_back(progress, partial, image.config, view):
            raise Unavailable(
                f"sqfstar left no whole squashfs in {path.parent}: {fault}",
                hint="try another version of squashfs-tools, and check that disk",
            )
        files = zlib.compress(msgspec.msgpack.encode(_outline(view)), 1)
        python = find_python(view, image.config.env)
        receipt = Receipt(
            image_id=image.id,
            platform=image.config.platform,
            sha256=digest_of_file(partial),
            size=partial.stat().st_size,
            files_sha256=digest_of(files),
            env=image.config.env,
            python=python.layout.executable if python else None,
            python_folders=[python.stdlib, *python.site_folders] if python else [],
            verdict=verdict,
            read_back=True,
        )
        write_atomically(files_path(path), files)
        partial.replace(path)
        _write_receipt(path, receipt)
        return receipt
    finally:
        partial.unlink(missing_ok=True)


def _write_receipt(path: Path, receipt: Receipt) -> None:
    write_atomically(receipt_path(path), msgspec.json.format(msgspec.json.encode(receipt)) + b"\n")


def _require_space(folder: Path, unpacked: int) -> None:
    """The packed size is not known beforehand, and GPU libraries are often compressed already."""
    free = shutil.disk_usage(folder).free
    if free < unpacked:
        raise Unavailable(
            f"{folder} has {free / 2**20:.0f} MiB free, and the squashfs may need {unpacked / 2**20:.0f} MiB",
            hint="delete old images there, or name another folder",
        )


def _enroot_files(config: ImageConfig, view: View) -> dict[str, bytes]:
    """enroot takes from these files what Docker takes from the config."""
    runtime = config.runtime
    entrypoint, default = (shlex.join(runtime.get(key) or ()) for key in ("Entrypoint", "Cmd"))
    workdir = shlex.quote(runtime.get("WorkingDir") or "/")
    start = [
        f"mkdir -p {workdir} 2>/dev/null; cd {workdir} 2>/dev/null || cd /",
        # pyxis skips the entrypoint by writing an `exec` into this file.
        "if [ -s /etc/rc.local ]; then . /etc/rc.local; fi",
        f'[ "$#" -gt 0 ] || set -- {default if default or entrypoint else "/bin/sh"}',
        f'exec {entrypoint} "$@"',
    ]
    variables = [f"{name}={value}" for name, value in config.env.items() if "\n" not in value]
    files = {"rc": start, "rc.local": [], "environment": variables, "fstab": []}
    etc = view.resolve("/etc")
    return {f"{etc}/{name}": "".join(f"{line}\n" for line in lines).encode() for name, lines in files.items()}


def changed_by_enroot(env: Mapping[str, str]) -> list[str]:
    """The variables that /etc/environment cannot carry: enroot reads lines, fills in `${NAME}` and drops quotes."""
    return sorted(name for name, value in env.items() if re.search(r"""\n|\$\{\w+\}|\A(["']).*\1\Z""", value))


def _outline(view: View) -> list[tuple[bytes, Kind, bytes]]:
    return [
        (os.fsencode(path), entry.kind, os.fsencode(entry.link if entry.kind is Kind.SYMLINK else ""))
        for path, entry in sorted(view.entries.items())
    ]


def outline_of(squashfs: Path) -> View:
    """The image's names and links, with no contents."""
    packed = zlib.decompress(files_path(squashfs).read_bytes())
    listed = msgspec.msgpack.decode(packed, type=list[tuple[bytes, Kind, bytes]])
    return View.of_entries({os.fsdecode(path): Entry(kind, 0, link=os.fsdecode(link)) for path, kind, link in listed})
