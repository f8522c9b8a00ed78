"""The content-addressed store.

blobs/<hex>           bytes, named by their sha256
records/<kind>/<key>  small JSON values; see records.py
roots/<hex>           the locks in use, whose inputs `prune` keeps
work/<lease>/         a running command's scratch files, its host's name, and the list of what it has touched
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import hashlib
import os
import platform
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from imagebuilder.common.digests import digest_of, digest_of_file, hex_of
from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.common.files import full_disk_named
from imagebuilder.store.loans import Loans

# What a file system without locks answers.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_MOVE_THE_STORE = "set IMAGEBUILDER_CACHE to move the store, for example to a local disk"


class NoLocks(Unavailable):
    """A file system has no flock, like Lustre when it is mounted without that option."""


class Corrupt(Refused):
    """A blob does not have the hash that names it.

    It has been removed, so it can be fetched or made again.
    """


class WrongHash(Refused):
    """The bytes that were written do not have the hash that was expected of them."""

    def __init__(self, expected: str, found: str) -> None:
        super().__init__(f"expected {expected}, found {found}")
        self.found = found


class BlobWriter:
    """A write-only file that hashes what it is given."""

    def __init__(self, path: Path) -> None:
        self.file = path.open("wb")
        self._hasher = hashlib.sha256()
        self.size = 0

    def write(self, data: bytes) -> int:
        """Write and hash the bytes, and return how many they were."""
        self._hasher.update(data)
        self.size += len(data)
        return self.file.write(data)

    def tell(self) -> int:
        """Return how many bytes have been written."""
        return self.size

    @property
    def digest(self) -> str:
        """The digest of what has been written so far."""
        return f"sha256:{self._hasher.hexdigest()}"


class Store:
    """A folder of blobs, safe to share between threads and processes.

    Whatever it touches is leased, so that `prune` leaves that alone. Close it to give up its
    leases.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.loans = Loans()
        self._guard = threading.Lock()
        self._work: Path | None = None
        self._lease = -1
        self._leased: set[Path] = set()
        self._checked: set[str] = set()

    def close(self) -> None:
        """Delete this command's scratch files, and give up its leases."""
        if self._work:
            shutil.rmtree(self._work, ignore_errors=True)
            os.close(self._lease)
            self._work = None

    def blob_path(self, digest: str) -> Path:
        """Return where the blob is or would be, without checking it."""
        # An index chooses the hashes that it lists, and `path` removes a file that has another.
        if "/" in digest:
            raise Refused(f"expected a sha256, found {digest!r}", hint="check the index or page that lists it")
        return self.root / "blobs" / hex_of(digest)

    def has(self, digest: str) -> bool:
        """Return whether the blob is there, without checking it."""
        return self.lease(self.blob_path(digest))

    def path(self, digest: str, what: str = "a file") -> Path:
        """Return the blob's file, with its hash checked. `what` names it in an error."""
        path = self.blob_path(digest)
        self.lease(path)
        if digest not in self._checked:
            found = digest_of_file(path)
            if found != digest:
                path.unlink(missing_ok=True)
                raise Corrupt(
                    f"the store's copy of {what} is corrupt: expected {digest}, found {found}",
                    hint="it has been removed; the same command, with a network, gets it again",
                )
            self._checked.add(digest)
        return path

    def read(self, digest: str, what: str = "a file") -> bytes:
        """Return the blob's bytes, with its hash checked."""
        return self.path(digest, what).read_bytes()

    def read_if_intact(self, digest: str) -> bytes | None:
        """Return the blob's bytes, or None if it is missing or corrupt."""
        if not self.has(digest):
            return None
        try:
            return self.read(digest)
        except Corrupt:
            return None

    @contextlib.contextmanager
    def writer(self, expected: str | None = None) -> Iterator[BlobWriter]:
        """Write a new blob. It appears when the block ends well, if it has the expected hash."""
        partial = self._work_folder() / os.urandom(8).hex()
        blob = BlobWriter(partial)
        try:
            with full_disk_named(self.root), blob.file:
                yield blob
            if expected and blob.digest != expected:
                raise WrongHash(expected, blob.digest)
            path = self.blob_path(blob.digest)
            self.lease(path)
            path.parent.mkdir(exist_ok=True)
            # No fsync: a blob that a power cut tore fails its hash on the next read.
            partial.replace(path)
            self._checked.add(blob.digest)
        finally:
            partial.unlink(missing_ok=True)

    def add(self, content: bytes | Iterable[bytes], expected: str | None = None) -> str:
        """Store bytes, given whole or in chunks, and return their digest."""
        if isinstance(content, bytes):
            content = [content]
        with self.writer(expected) as blob:
            for chunk in content:
                blob.write(chunk)
        return blob.digest

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """Make an empty folder on the store's disk, for as long as the block runs."""
        with (
            full_disk_named(self.root),
            tempfile.TemporaryDirectory(dir=self._work_folder(), ignore_cleanup_errors=True) as folder,
        ):
            yield Path(folder)

    @contextlib.contextmanager
    def exclusive(self, name: str) -> Iterator[None]:
        """Let one thread of one process in at a time for each name, so that no work is done twice."""
        digest = digest_of(name.encode(errors="surrogateescape"))
        with file_lock(self.root / "mutexes" / hex_of(digest)[:32]):
            yield

    def lease(self, path: Path) -> bool:
        """Keep `prune` away from a path while this command runs, and return whether it exists."""
        if path not in self._leased:
            self._work_folder()
            with self.pruning_paused(), full_disk_named(self.root):
                os.write(self._lease, os.fsencode(path.relative_to(self.root)) + b"\n")
                with contextlib.suppress(OSError):
                    os.utime(path)  # `prune` goes by the time of last use
            self._leased.add(path)
        return path.exists()

    def pruning_paused(self) -> contextlib.AbstractContextManager[None]:
        """Keep `prune` from starting. It locks this file exclusively while it works."""
        return file_lock(self.root / "prune.lock", fcntl.LOCK_SH)

    def _work_folder(self) -> Path:
        """Return this command's folder in work/, made with its file of leases on first use."""
        with self._guard:
            if self._work is None:
                (self.root / "work").mkdir(parents=True, exist_ok=True)
                with self.pruning_paused():
                    work = Path(tempfile.mkdtemp(dir=self.root / "work", prefix=f"{os.getpid()}-"))
                    (work / f"host.{platform.node()}").touch()  # Empty, so that it can be made on a full disk.
                    self._lease = os.open(work / "lease", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
                    fcntl.flock(self._lease, fcntl.LOCK_EX)  # the kernel frees it however we end
                self._work = work
            return self._work


@contextlib.contextmanager
def file_lock(path: Path, mode: int = fcntl.LOCK_EX, *, hint: str = _MOVE_THE_STORE) -> Iterator[None]:
    """Hold a lock on a file, which is made if need be. Waits until it is free.

    `hint` says what to do if its file system has no locks.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, mode)
        except OSError as error:
            if error.errno in _NO_LOCKS:
                raise NoLocks(f"cannot lock {path}: its file system has no file locks", hint=hint) from None
            raise
        yield
