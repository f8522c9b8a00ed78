"""The store that a team shares: one repository of any OCI registry, with a tag for each thing.

file-<sha256>     an input, checked by its hash
commit-<id>       a git pack, checked by its commit
artefact-<key>    what the first build of a key made, checked against locks/T.built
  …-<digest>      a further build of that key, by the start of the digest of what it installs
base-<image ID>   a base image, checked by its ID; see image/base.py

It only ever saves work. Its failures are warnings, and after the first it is left alone until the command ends.
"""

from __future__ import annotations

import contextlib
import hashlib
import posixpath
import re
import tarfile
import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from imagebuilder.common.credentials import without_login
from imagebuilder.common.digests import Digest, hex_of
from imagebuilder.common.errors import BadInput, ImagebuilderError, NotFound, Refused, Unavailable
from imagebuilder.common.progress import Progress
from imagebuilder.model.image_ref import plain_registry
from imagebuilder.model.reference import Reference
from imagebuilder.model.settings import UserSettings
from imagebuilder.store.artefacts import Artefact, built_here, installed_digest, keep_artefact
from imagebuilder.store.held_back import note_passed, unchecked_credentials
from imagebuilder.store.records import COMMIT_PACKS, Record
from imagebuilder.store.store import Corrupt, Store, WrongHash
from imagebuilder.store.vouchers import Vouchers
from imagebuilder.tools.git import repository as git

if TYPE_CHECKING:
    from imagebuilder.tools.registry.client import Registry
    from imagebuilder.tools.registry.oci_artifact import Blob
    from imagebuilder.tools.registry.writer import RegistryWriter

_TYPE = "application/vnd.imagebuilder.store.v1"
_FIRST_ANSWER_SECONDS = 10

_SHARED = Record("shared", bool)
"""The entries and builds that were once seen in a repository."""


class _Unusable(Refused):
    """One entry is damaged, which says nothing of the others."""


def file_tag(digest: str) -> str:
    """Return the tag of an input file."""
    return f"file-{hex_of(digest)}"


def commit_tag(commit: str) -> str:
    """Return the tag of a commit's git pack."""
    return f"commit-{commit}"


def artefact_tag(key: str, installed: str | None = None) -> str:
    """Return the tag of a key's first build, or with `installed` that of a further one."""
    tag = f"artefact-{hex_of(key)}"
    if not installed:
        return tag
    return f"{tag}-{hex_of(installed)[:32]}"  # A tag takes 128 characters at most.


def base_tag(image_id: str) -> str:
    """Return the tag of a base image."""
    return f"base-{hex_of(image_id)}"


class SharedStore:
    """The team's store. Each `take_…` puts a thing in the local store, and says whether it could."""

    def __init__(self, store: Store, settings: UserSettings, progress: Progress) -> None:
        self.repository = _repository(settings.shared_store or "")
        self._store = store
        self._progress = progress
        self._writable = not settings.shared_read_only
        self._reachable: bool | None = None
        # Tags whose entries were damaged, and tags of builds that nothing vouches for.
        self._damaged: set[str] = set()
        self._passed_over: set[str] = set()
        self._guard = threading.RLock()

    def take_file(self, what: str, digest: str) -> bool:
        """Download the input that has this digest."""
        with self._taking(what, file_tag(digest)):
            if layers := self._layers(file_tag(digest)):
                self._download(what, layers[0], digest)
                return True
        return False

    def take_commit(self, what: str, commit: str) -> bool:
        """Download a commit's pack, and keep it if it holds the whole commit."""
        from imagebuilder.store.archives import Allowance

        with self._taking(what, commit_tag(commit)), self._store.scratch() as folder:
            if layers := self._layers(commit_tag(commit)):
                pack = self._download(what, layers[0])
                repository = git.Repository(folder)
                try:
                    repository.read_pack(commit, self._store.path(pack))
                    repository.git("rev-list", "--objects", "--quiet", f"{commit}^{{commit}}")
                    repository.walk(commit, Allowance(self._store.path(pack), what).take)
                except Unavailable:
                    raise _Unusable(f"it does not hold the whole of commit {commit}") from None
                COMMIT_PACKS.remember(self._store, commit, pack)
                return True
        return False

    def take_artefact(self, name: str, key: str, vouchers: Vouchers) -> Artefact | None:
        """Download a build of the key that the vouchers accept.

        Whoever can write to the registry could have put any build there.
        """
        what = f"the build of {name}"
        recorded = vouchers.recorded_for(key)
        tags = [artefact_tag(key, installed) for installed in recorded]
        for tag in (*tags, artefact_tag(key)):
            if tag in self._passed_over:
                continue
            with self._taking(what, tag):
                layers = self._layers(tag)
                if not layers:
                    continue
                record = self._download(what, layers[0])
                artefact = _parse_artefact(self._store.read(record), key)
                # With nothing that could vouch for them, its files are not worth the download.
                if recorded or vouchers.allow_self_reported or built_here(self._store, artefact.digest):
                    self._download_artefact(what, artefact, layers[1:])
                    if vouchers.accept(self._store, artefact):
                        keep_artefact(self._store, artefact, "shared")
                        self._progress.say(f"took {name} from the shared store")
                        return artefact
                self._passed_over.add(tag)
                self._progress.warn(f"the shared store's build of {name} is not used: no .built file here lists it")
        return None

    def _download_artefact(self, what: str, artefact: Artefact, layers: list[Blob]) -> None:
        if not {layer.digest for layer in layers} >= set(artefact.blobs()):
            raise _Unusable("it lacks some of its files")
        for layer in layers:
            self._download(what, layer)
        _require_whole(self._store, artefact, what)

    def artefact_entry(self, artefact: Artefact) -> tuple[str, list[str]]:
        """Return the tag and the blobs under which to share a build.

        Another build of its key may be someone's only copy, and is not replaced.
        """
        blobs = [self._store.add(msgspec.json.encode(artefact)), *artefact.blobs()]
        first = artefact_tag(artefact.key)
        further = artefact_tag(artefact.key, installed_digest(self._store, artefact))
        with self._taking("a build", first):
            layers = self._layers(first)
            if layers and layers[0].digest != blobs[0]:
                return further, blobs
        return first, blobs

    def offer_artefact(self, name: str, artefact: Artefact) -> None:
        """Share a build, as `offer` does, unless it may hold a credential."""
        known = f"{self.repository} {artefact.digest}"
        if not self._writable or _SHARED.recall(self._store, known):
            return
        if paths := unchecked_credentials(self._store, artefact):
            self._progress.warn(f"{name} is kept out of the shared store until an image with its {paths[0]} has passed")
            return
        self.offer(f"the build of {name}", *self.artefact_entry(artefact))
        if self._writable and self._reachable:
            _SHARED.remember(self._store, known, True)

    def offer_if_held_back(self, name: str, artefact: Artefact) -> None:
        """Share a build that had to wait for the check `credentials`, which its image has now passed."""
        if unchecked_credentials(self._store, artefact):
            note_passed(self._store, artefact)
            self.offer_artefact(name, artefact)

    def offer(self, what: str, tag: str, blobs: Sequence[str]) -> None:
        """Upload an entry as `put` does, but only warn of a failure.

        An entry that was once seen there is not asked about again.
        """
        known = _SHARED.recall(self._store, f"{self.repository}:{tag}") and tag not in self._damaged
        if known or not self._writable or not self.reachable():
            return
        try:
            self.put(what, tag, blobs)
        except Corrupt:
            raise
        except ImagebuilderError as error:
            with self._guard:
                if self._writable:
                    self._progress.warn(f"nothing more is put in the shared store: {error.message}")
                self._writable = False

    def put(self, what: str, tag: str, blobs: Sequence[str]) -> bool:
        """Upload an entry, and return whether it was new. The first whole entry under a tag stands."""
        from imagebuilder.tools.registry.oci_artifact import put_artifact

        is_new = tag in self._damaged or not self._is_whole(tag)
        if is_new:
            layers = [self._upload(what, digest, again=tag in self._damaged) for digest in blobs]
            # All entries have one config blob, and a registry may deny having it while a second
            # upload of it ends.
            with self._guard:
                put_artifact(self._writer, tag, _TYPE, layers)
            self._damaged.discard(tag)
        _SHARED.remember(self._store, f"{self.repository}:{tag}", True)
        return is_new

    def _upload(self, what: str, digest: str, *, again: bool) -> Blob:
        """Upload a blob that the registry lacks, or with `again` one that it has."""
        from imagebuilder.tools.registry.oci_artifact import Blob

        path = self._store.path(digest, what)
        blob = Blob("application/octet-stream", digest, path.stat().st_size)
        if again or not self._writer.serves_blob(digest):
            with self._progress.task(f"sharing {what}", 2 * blob.size) as task, path.open("rb") as file:
                self._writer.upload(digest, file, task)
        return blob

    def reachable(self) -> bool:
        """Return whether the registry answers. It is asked once."""
        with self._guard:
            if self._reachable is None:
                self._reachable = True
                try:
                    self._ask_for_an_absent_tag()
                except Unavailable as error:
                    self._give_up(error)
            return self._reachable

    def _ask_for_an_absent_tag(self) -> None:
        """Ask with a short time limit, so that a silent registry costs little."""
        from imagebuilder.tools.network.http import timeout_seconds

        seconds = timeout_seconds(_FIRST_ANSWER_SECONDS)
        with contextlib.suppress(NotFound):
            answer = self._reader.request("GET", "manifests/absent", timeout=seconds)
            if answer.status_code == 403:  # Artifactory's word for an absent tag, or a refusal.
                answer.close()
                self._reader.manifest("absent")
            else:
                self._reader.checked(answer, self.repository.name).close()

    @cached_property
    def _reader(self) -> Registry:
        from imagebuilder.tools.registry.client import Registry

        return Registry(self.repository)

    @cached_property
    def _writer(self) -> RegistryWriter:
        from imagebuilder.tools.registry.writer import RegistryWriter

        return RegistryWriter(self.repository)

    def _give_up(self, error: Unavailable) -> None:
        with self._guard:
            if self._reachable:
                self._progress.warn(f"going on without the shared store: {error.message}")
            self._reachable = False

    @contextlib.contextmanager
    def _taking(self, what: str, tag: str) -> Iterator[None]:
        """Turn a failure in the block into a warning, and go on after the block."""
        try:
            yield
        except (_Unusable, WrongHash, NotFound) as error:
            self._damaged.add(tag)
            self._progress.warn(f"the shared store's copy of {what} is damaged, and is not used: {error.message}")
        except Unavailable as error:
            self._give_up(error)

    def _layers(self, tag: str) -> list[Blob]:
        """Return an entry's blobs, or none if there is no such entry or no answer."""
        if tag in self._damaged or not self.reachable():
            return []
        return self._listed(self._reader, tag)

    def _listed(self, registry: Registry, tag: str) -> list[Blob]:
        from imagebuilder.tools.registry.oci_artifact import parse_artifact

        try:
            fetched = registry.manifest(tag)
        except NotFound:
            return []
        try:
            return parse_artifact(fetched, _TYPE, tag).layers
        except Unavailable as error:
            raise _Unusable(error.message) from None

    def _is_whole(self, tag: str) -> bool:
        from imagebuilder.tools.registry.client import Forbidden

        with contextlib.suppress(_Unusable, Forbidden):
            layers = self._listed(self._writer, tag)
            return bool(layers) and all(self._writer.has_blob(layer.digest) for layer in layers)
        return False

    def _download(self, what: str, blob: Blob, expected: str | None = None) -> str:
        digest = expected or blob.digest
        if not self._store.has(digest):
            with self._progress.task(f"taking {what}", blob.size) as task, self._store.writer(digest) as writer:
                for chunk in self._reader.blob(blob.digest):
                    task.advance(writer.write(chunk))
                    if writer.size > blob.size:
                        raise _Unusable(f"it is longer than the {blob.size} bytes that it should have")
        return digest


def _repository(setting: str) -> Reference:
    text = plain_registry(setting)
    with contextlib.suppress(BadInput):
        found = Reference.parse(text)
        # With no host it would mean Docker Hub, where private sources must not land by mistake.
        if text.startswith(f"{found.registry}/") and not (found.tag or found.digest):
            return found
    raise BadInput(
        f"the shared store, {without_login(setting)!r}, is not a repository of a registry",
        hint="set shared-store or IMAGEBUILDER_SHARED_STORE to HOST/NAME, such as ghcr.io/team/store",
    )


def _require_whole(store: Store, artefact: Artefact, what: str) -> None:
    """Refuse an artefact whose bytes are not the listed ones: only the list is vouched for."""
    missing = {file.content for file in artefact.files if file.kind == "file"}
    try:
        installed_digest(store, artefact)
        if artefact.rootfs:
            with tarfile.TarFile(store.path(artefact.rootfs, what)) as bundle:
                for member in bundle:
                    if _hash_of_member(bundle, member) != member.name:
                        raise _Unusable("one of its files is not the one that it lists")
                    missing.discard(member.name)
    except (BadInput, tarfile.TarError) as error:
        raise _Unusable(str(error)) from None
    if missing:
        raise _Unusable("it lacks some of its files")


def _hash_of_member(bundle: tarfile.TarFile, member: tarfile.TarInfo) -> str | None:
    if not member.isfile():
        return None
    stream = bundle.extractfile(member)
    assert stream
    hasher = hashlib.sha256()
    while chunk := stream.read(2**20):
        hasher.update(chunk)
    return hasher.hexdigest()


def _parse_artefact(data: bytes, key: str) -> Artefact:
    """Read an artefact's record, and check its names, which become paths on this machine."""
    try:
        artefact = msgspec.json.decode(data, type=Artefact)
        msgspec.convert(artefact.blobs(), list[Digest])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise _Unusable(str(error)) from None
    if artefact.key != key:
        raise _Unusable(f"expected the key {key}, found {artefact.key}")
    if artefact.working_tree:
        raise _Unusable("it was made from a working tree")
    odd = [name for name in artefact.wheels if not re.fullmatch(r"\w[^/\0]*\.whl", name)]
    odd += [file.path for file in artefact.files if posixpath.normpath("/" + file.path.lstrip("/")) != file.path]
    if odd:
        raise _Unusable(f"it names the file {odd[0]!r}")
    return artefact
