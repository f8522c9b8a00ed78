"""The content-addressed store.

blobs/<hex>           bytes, named by their sha256
records/<kind>/<key>  small JSON values, such as which blobs an artefact key stands for
roots/<hex>           the locks in use, whose inputs `prune` keeps
work/<lease>/         a running command's scratch files, and the list of what it has touched
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from imagebuilder.common.digests import digest_of, digest_of_file, hex_of
from imagebuilder.common.errors import Refused
from imagebuilder.common.files import full_disk_named


class Corrupt(Refused):
    """A blob does not have the hash that names it. It has been removed, so it can be fetched or made again."""


class WrongHash(Refused):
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
        self._hasher.update(data)
        self.size += len(data)
        return self.file.write(data)

    def tell(self) -> int:
        return self.size

    @property
    def digest(self) -> str:
        return f"sha256:{self._hasher.hexdigest()}"


class Store:
    """Safe to share between threads and between processes. Close it to give up its lease."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._guard = threading.Lock()
        self._work: Path | None = None
        self._lease = -1
        self._leased: set[Path] = set()
        self._checked: set[str] = set()

    def close(self) -> None:
        if self._work:
            shutil.rmtree(self._work, ignore_errors=True)
            os.close(self._lease)
            self._work = None

    def blob_path(self, digest: str) -> Path:
        """Where the blob is or would be, unchecked."""
        if "/" in digest:  # An index chooses the hashes that it lists, and `path` removes a file that has another.
            raise Refused(f"expected a sha256, found {digest!r}", hint="check the index or page that lists it")
        return self.root / "blobs" / hex_of(digest)

    def has(self, digest: str) -> bool:
        return self.lease(self.blob_path(digest))

    def path(self, digest: str, what: str = "a file") -> Path:
        """The blob, its hash checked."""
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
        """The blob appears when the block ends well, and only if it has the expected hash."""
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
        with self.writer(expected) as blob:
            for chunk in [content] if isinstance(content, bytes) else content:
                blob.write(chunk)
        return blob.digest

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder on the store's disk."""
        with (
            full_disk_named(self.root),
            tempfile.TemporaryDirectory(dir=self._work_folder(), ignore_cleanup_errors=True) as folder,
        ):
            yield Path(folder)

    @contextlib.contextmanager
    def exclusive(self, name: str) -> Iterator[None]:
        """Only one thread of one process is inside for each name, so that the same work is not done twice."""
        with file_lock(self.root / "mutexes" / hex_of(digest_of(name.encode(errors="surrogateescape")))[:32]):
            yield

    def lease(self, path: Path) -> bool:
        """Keep `prune` away from a path in the store while this command runs; whether it exists."""
        if path not in self._leased:
            self._work_folder()
            with self.pruning_paused(), full_disk_named(self.root):
                os.write(self._lease, os.fsencode(path.relative_to(self.root)) + b"\n")
                with contextlib.suppress(OSError):
                    os.utime(path)  # `prune` goes by the time of last use
            self._leased.add(path)
        return path.exists()

    def pruning_paused(self) -> contextlib.AbstractContextManager[None]:
        """`prune` takes this file exclusively while it reads the leases and deletes."""
        return file_lock(self.root / "prune.lock", fcntl.LOCK_SH)

    def _work_folder(self) -> Path:
        with self._guard:
            if self._work is None:
                (self.root / "work").mkdir(parents=True, exist_ok=True)
                with self.pruning_paused():
                    work = Path(tempfile.mkdtemp(dir=self.root / "work", prefix=f"{os.getpid()}-"))
                    self._lease = os.open(work / "lease", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
                    fcntl.flock(self._lease, fcntl.LOCK_EX)  # the kernel frees it however we end
                self._work = work
            return self._work


@contextlib.contextmanager
def file_lock(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        fcntl.flock(file, mode)
        yield
