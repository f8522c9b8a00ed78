"""Writing to one repository. Nothing counts as written until the registry has been asked for it again."""

from __future__ import annotations

import contextlib
import hashlib
import io
import time
from collections.abc import Iterable, Iterator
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
_SETTLING_SECONDS = (0.05, 0.2, 0.8)


class RegistryWriter(Registry):
    """`mount_from` names the other repositories of this registry that blobs may be taken from."""

    def __init__(self, reference: Reference, mount_from: Iterable[str] = ()) -> None:
        scopes = [f"repository:{name}:pull" for name in sorted(set(mount_from) - {reference.repository})]
        super().__init__(reference, push=True, scopes=scopes)

    def find_manifest(self, tag_or_digest: str) -> FetchedManifest | None:
        """None if it is absent. So is what we may not read: if the login is at fault, the first write says so."""
        with contextlib.suppress(NotFound, Forbidden):
            return self.manifest(tag_or_digest)
        return None

    def has_blob(self, digest: str) -> bool:
        with self.request("HEAD", f"blobs/{digest}") as response, contextlib.suppress(NotFound, Forbidden):
            self.checked(response, f"blob {digest} of {self.reference.name}")
            return True
        return False

    def serves_blob(self, digest: str, task: Task | None = None) -> bool:
        """Whether it has the blob, and the bytes that it sends for it have that digest."""
        return self.has_blob(digest) and self._hash_served(digest, task) == digest

    def mount(self, digest: str, repository: str) -> bool:
        """Whether the registry took the blob from another of its repositories. It need not."""
        with self.request("POST", "blobs/uploads/", params={"mount": digest, "from": repository}) as response:
            status, begun = response.status_code, response.headers.get("Location")
        if status == 202 and begun:
            self.request("DELETE", begun).close()
        return status == 201 and self.has_blob(digest)

    def upload(self, digest: str, file: BinaryIO, task: Task | None = None) -> None:
        """Sends the blob and reads it back, so `task` counts its size twice.

        An upload that broke off may not be continued, so it is begun again.
        """
        what = f"the upload of {digest} to {self.reference.name}"
        body = _Counted(file, task or Task())
        for attempt in reversed(range(_UPLOAD_ATTEMPTS)):
            with self.checked(self.request("POST", "blobs/uploads/"), what) as begun:
                location = begun.headers.get("Location")
            if not location:
                raise Unavailable(f"{self.reference.registry} gave no address for {what}")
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
                break
            except Unavailable as error:
                if not attempt or isinstance(error, http.Denied | http.RateLimited):
                    raise
        found = next(filter(None, (self._hash_served(digest, task) for _ in _while_it_settles())), None)
        if found is None:
            raise Unavailable(f"{self.reference.registry} accepted {what}, and does not have it")
        if found != digest:
            raise Unavailable(
                f"{self.reference.registry} accepted {what}, and serves other bytes for it",
                hint="its storage or a proxy is at fault; delete that blob there, and try again",
            )

    def put_blob(self, content: bytes) -> str:
        digest = digest_of(content)
        if not self.serves_blob(digest):
            self.upload(digest, io.BytesIO(content))
        return digest

    def put_manifest(self, body: bytes, media_type: str, tag: str | None = None) -> None:
        """Writes it under the tag, or else under its digest alone, and reads it back.

        What is there already is not written again, which immutable tags would forbid. Where a rule withholds the
        manifest, as Harbor's does until it is signed, the digest in the registry's answer has to do.
        """
        digest = digest_of(body)
        name = tag or digest
        what = f"{self.reference.name}{':' if tag else '@'}{name}"
        with contextlib.suppress(AgainstPolicy):
            if self._digest_under(name) == digest:
                return
        for _ in _while_it_settles():
            response = self.request("PUT", f"manifests/{name}", headers={"Content-Type": media_type}, data=body)
            if response.status_code != 400:  # As for a blob that it does not know.
                break
        self.checked(response, what).close()
        try:
            found = next(filter(None, (self._digest_under(name) for _ in _while_it_settles())), "nothing")
        except AgainstPolicy:
            found = response.headers.get("Docker-Content-Digest", "nothing")
        if found != digest:
            raise Unavailable(
                f"the registry accepted {what}, and does not serve it: expected {digest}, found {found}",
                hint="try again; another push may have come between",
            )

    def withholds(self, tag_or_digest: str) -> bool:
        """Whether the manifest is there, and a rule keeps it from being read."""
        try:
            self.find_manifest(tag_or_digest)
        except AgainstPolicy:
            return True
        return False

    def lists_referrers(self, digest: str) -> bool:
        """Whether the registry itself keeps the list of the manifests that have this one as their subject."""
        with self.request("GET", f"referrers/{digest}") as response:
            return response.status_code == 200

    def _hash_served(self, digest: str, task: Task | None) -> str | None:
        """Of the bytes that it sends for this blob. None if it denies having it."""
        hasher, task = hashlib.sha256(), task or Task()
        try:
            for chunk in self.blob(digest):
                hasher.update(chunk)
                task.advance(len(chunk))
        except NotFound:
            return None
        return f"sha256:{hasher.hexdigest()}"

    def _digest_under(self, tag_or_digest: str) -> str | None:
        found = self.find_manifest(tag_or_digest)
        return found.digest if found else None


def _while_it_settles() -> Iterator[None]:
    """A few tries. While another client writes the same blob or tag, a registry may for a moment deny having it."""
    yield
    for seconds in _SETTLING_SECONDS:
        time.sleep(seconds)
        yield


class _Counted:
    """A file that reports how far it has been read, and counts no byte twice."""

    def __init__(self, file: BinaryIO, task: Task) -> None:
        self._file, self._task, self._furthest = file, task, 0
        self._size = file.seek(0, io.SEEK_END)
        self.seek, self.tell = file.seek, file.tell

    def __len__(self) -> int:
        return self._size

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        self._task.advance(max(0, self.tell() - self._furthest))
        self._furthest = max(self._furthest, self.tell())
        return data
