"""Writing to one repository. Nothing counts as written until it has been read back."""

from __future__ import annotations

import contextlib
import hashlib
import io
import time
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import NotFound, Unavailable
from imagebuilder.common.progress import Task
from imagebuilder.model.reference import Reference
from imagebuilder.tools.network import http
from imagebuilder.tools.registry.client import AgainstPolicy, FetchedManifest, Forbidden, Registry

# A registry answers the last request of an upload only once it has moved gigabytes into its storage.
_UPLOAD_TIMEOUT_SECONDS = 600
_UPLOAD_ATTEMPTS = 2
_CHUNK_BYTES = 2**18
_SETTLING_SECONDS = (0.05, 0.2, 0.8)


class RegistryWriter(Registry):
    """A client that may write to one repository.

    `mount_from` names the other repositories of this registry that blobs may be taken from.
    """

    def __init__(self, reference: Reference, mount_from: Iterable[str] = ()) -> None:
        others = sorted(set(mount_from) - {reference.repository})
        scopes = [f"repository:{name}:pull" for name in others]
        super().__init__(reference, push=True, scopes=scopes)
        self._served: set[str] = set()
        """What `put_blob` has seen come back."""

    def find_manifest(self, tag_or_digest: str) -> FetchedManifest | None:
        """Return a manifest, or None if it is absent.

        One that we may not read counts as absent. If the login is at fault, the first write says so.
        """
        with contextlib.suppress(NotFound, Forbidden):
            return self.manifest(tag_or_digest)
        return None

    def has_blob(self, digest: str) -> bool:
        """Return whether the registry says that it has a blob."""
        with self.request("HEAD", f"blobs/{digest}") as response, contextlib.suppress(NotFound, Forbidden):
            self.checked(response, f"blob {digest} of {self.reference.name}")
            return True
        return False

    def serves_blob(self, digest: str, task: Task | None = None) -> bool:
        """Return whether the registry has a blob, and sends the right bytes for it."""
        return self.has_blob(digest) and self._hash_served(digest, task) == digest

    def mount(self, digest: str, repository: str) -> bool:
        """Ask the registry to take a blob from another repository, and return whether it did."""
        with self.request("POST", "blobs/uploads/", params={"mount": digest, "from": repository}) as response:
            status = response.status_code
            location = response.headers.get("Location")
        if status == 202 and location:
            # A registry that declines begins an ordinary upload, which we cancel.
            self.request("DELETE", location).close()
        return status == 201 and self.has_blob(digest)

    def upload(self, digest: str, file: BinaryIO, task: Task | None = None) -> None:
        """Send a blob and read it back, so that `task` counts its size twice."""
        what = f"the upload of {digest} to {self.reference.name}"
        self._send_blob(digest, _CountedFile(file, task or Task()), what)
        served = _once_settled(lambda: self._hash_served(digest, task))
        if served is None:
            raise Unavailable(f"{self.reference.registry} accepted {what}, and does not have it")
        if served != digest:
            raise Unavailable(
                f"{self.reference.registry} accepted {what}, and serves other bytes for it",
                hint="its storage or a proxy is at fault; delete that blob there, and try again",
            )

    def _send_blob(self, digest: str, body: _CountedFile, what: str) -> None:
        """Upload a blob. An upload that broke off may not be continued, so it is begun again."""
        for attempt in range(1, _UPLOAD_ATTEMPTS + 1):
            location = self._begin_upload(what)
            body.seek(0)
            try:
                response = self.request(
                    "PUT",
                    location,
                    params={"digest": digest},
                    headers={"Content-Type": "application/octet-stream"},
                    data=body if len(body) else b"",
                    timeout=http.timeout_seconds(_UPLOAD_TIMEOUT_SECONDS),
                )
                self.checked(response, what).close()
                return
            except (http.Denied, http.RateLimited):
                raise
            except Unavailable:
                if attempt == _UPLOAD_ATTEMPTS:
                    raise

    def _begin_upload(self, what: str) -> str:
        """Return the address to send a new blob to."""
        with self.checked(self.request("POST", "blobs/uploads/"), what) as response:
            location = response.headers.get("Location")
        if not location:
            raise Unavailable(f"{self.reference.registry} gave no address for {what}")
        return location

    def put_blob(self, content: bytes) -> str:
        """Upload some bytes, unless the registry serves them already, and return their digest."""
        digest = digest_of(content)
        if digest not in self._served and not self.serves_blob(digest):
            self.upload(digest, io.BytesIO(content))
        self._served.add(digest)
        return digest

    def put_manifest(self, body: bytes, media_type: str, tag: str | None = None) -> None:
        """Write a manifest under a tag, or else under its digest alone, and read it back."""
        digest = digest_of(body)
        name = tag or digest
        what = self._full_name(name)
        # What is there already is not written again, which immutable tags would forbid.
        with contextlib.suppress(AgainstPolicy):
            if self._digest_under(name) == digest:
                return
        for _ in _while_it_settles():
            response = self.request("PUT", f"manifests/{name}", headers={"Content-Type": media_type}, data=body)
            if response.status_code != 400:  # Its answer to a blob that it does not know yet.
                break
        self.checked(response, what).close()
        try:
            found = _once_settled(lambda: self._digest_under(name)) or "nothing"
        except AgainstPolicy:
            # A rule withholds the manifest, as Harbor's does until it is signed. The digest in the
            # registry's answer has to do.
            found = response.headers.get("Docker-Content-Digest", "nothing")
        if found != digest:
            raise Unavailable(
                f"the registry accepted {what}, and does not serve it: expected {digest}, found {found}",
                hint="try again; another push may have come between",
            )

    def withholds(self, tag_or_digest: str) -> bool:
        """Return whether a manifest is there, and a rule keeps it from being read."""
        try:
            self.find_manifest(tag_or_digest)
        except AgainstPolicy:
            return True
        return False

    def lists_referrers(self, digest: str) -> bool:
        """Return whether the registry itself lists the manifests whose subject is this one."""
        with self.request("GET", f"referrers/{digest}") as response:
            return response.status_code == 200

    def _hash_served(self, digest: str, task: Task | None) -> str | None:
        """Return the digest of what the registry sends for a blob, or None if it denies having it."""
        hasher = hashlib.sha256()
        task = task or Task()
        try:
            for chunk in self.blob(digest):
                hasher.update(chunk)
                task.advance(len(chunk))
        except NotFound:
            return None
        return f"sha256:{hasher.hexdigest()}"

    def _digest_under(self, tag_or_digest: str) -> str | None:
        if found := self.find_manifest(tag_or_digest):
            return found.digest
        return None


def _while_it_settles() -> Iterator[None]:
    """Yield a few times, with pauses between.

    While another client writes the same blob or tag, a registry may for a moment deny having it.
    """
    yield
    for seconds in _SETTLING_SECONDS:
        time.sleep(seconds)
        yield


def _once_settled(ask: Callable[[], str | None]) -> str | None:
    """Ask a few times, and return the first answer that is not None."""
    for _ in _while_it_settles():
        if answer := ask():
            return answer
    return None


class _CountedFile:
    """A request's body that reports how far it has been sent, and counts no byte twice.

    It has no `read`, which would be asked for 16 kB at a time.
    """

    def __init__(self, file: BinaryIO, task: Task) -> None:
        self._file = file
        self._task = task
        self._furthest = 0
        self._size = file.seek(0, io.SEEK_END)
        self.seek = file.seek
        self.tell = file.tell

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[bytes]:
        while chunk := self._file.read(_CHUNK_BYTES):
            self._task.advance(max(0, self.tell() - self._furthest))
            self._furthest = max(self._furthest, self.tell())
            yield chunk
