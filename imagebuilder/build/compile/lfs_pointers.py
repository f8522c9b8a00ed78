"""Keeps a Git LFS pointer from reaching an image in place of its data. One that a build never reads does no harm."""

from __future__ import annotations

import contextlib
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, NamedTuple

from imagebuilder.build.failures.diagnosis import BuildFailed
from imagebuilder.common.progress import Progress
from imagebuilder.fetch.lfs import source_pointers
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.lock import ComponentPin, GitPin, Lock
from imagebuilder.store.artefacts import Artefact
from imagebuilder.store.records import Record
from imagebuilder.store.store import Store
from imagebuilder.tools.git.lfs import OID, pointers_in, tracked_pointers_in

# Enough for a pointer's `oid` line that lies across two chunks.
_OVERLAP_BYTES = 100

# The hashes of all the pointers in an artefact.
_MENTIONS = Record("lfs-mentions", list[str])


class LfsPlaceholder(NamedTuple):
    """A file of a source that is only a pointer, and how to get its data."""

    path: str
    remedy: str


LfsPlaceholders = Mapping[str, LfsPlaceholder]
"""By the hash of the data that each stands for."""


def of_build(upstream: Upstream, name: str, pin: ComponentPin, source: Path, *, is_checkout: bool) -> LfsPlaceholders:
    """Return all the pointers that a build is given. `source` is its laid-out source."""
    placeholders = dict(_of_commits(upstream, name, pin))
    if is_checkout:
        placeholders.update(_of_checkout(upstream.store, source))
    elif not pin.git:
        placeholders.update(_of_archive(source))
    return placeholders


def refuse_in_stored(upstream: Upstream, lock: Lock, artefacts: Mapping[str, Artefact]) -> None:
    """Refuse a stored artefact that holds a pointer. It may have been built by a release without this check."""
    for name, artefact in artefacts.items():
        if name in lock.components:
            refuse_in(upstream.store, name, artefact, _of_commits(upstream, name, lock.components[name]))


def _of_commits(upstream: Upstream, name: str, pin: ComponentPin) -> LfsPlaceholders:
    """Return the pointers of a component's git sources whose data the lock does not pin."""
    assert pin.build
    sources = {f"[components.{name}]": pin.git}
    sources |= {f"[components.{name}.inputs.{key}]": source.git for key, source in pin.build.inputs.items()}
    placeholders = {}
    for table, git in sources.items():
        if not git or not _is_stored(upstream, git):
            continue
        remedy = f"under {table}, set lfs = true, or list this file in `lfs`"
        for path, pointer in source_pointers(upstream, name, git).items():
            if path not in git.lfs:
                placeholders[pointer.sha256] = LfsPlaceholder(path, remedy)
    return placeholders


def _is_stored(upstream: Upstream, pin: GitPin) -> bool:
    """Return whether the store has the source. An artefact from the shared store may come without it."""
    commits = [str(pin.commit), *(submodule.commit for submodule in pin.submodules)]
    return all(map(upstream.stored_pack, commits))


def _of_checkout(store: Store, folder: Path) -> LfsPlaceholders:
    """Return the pointers in a copy of the user's own work tree."""
    with store.scratch() as scratch:
        pointers = tracked_pointers_in(folder, scratch)
    remedy = "run `git lfs pull` in the checkout, and in its submodules"
    return {pointer.sha256: LfsPlaceholder(path, remedy) for path, pointer in pointers.items()}


def _of_archive(folder: Path) -> LfsPlaceholders:
    """Return the pointers in an unpacked archive, which need not hold the .gitattributes that would tell."""
    remedy = "the archive was made without that data: name the repository with `git`, or delete the file with a patch"
    return {pointer.sha256: LfsPlaceholder(path, remedy) for path, pointer in pointers_in(folder).items()}


@contextlib.contextmanager
def named_on_failure(progress: Progress, name: str, placeholders: LfsPlaceholders) -> Iterator[None]:
    """Mention the pointers if the build fails, since a compiler that is given one complains of anything but that."""
    try:
        yield
    except BuildFailed:
        if placeholders:
            first, *others = placeholders.values()
            paths = first.path
            if others:
                paths += f" and {len(others)} more"
            progress.warn(f"{name} was given only a Git LFS pointer for {paths}; if that is the cause, {first.remedy}")
        raise


def refuse_in(store: Store, name: str, artefact: Artefact, placeholders: LfsPlaceholders) -> None:
    """Refuse the artefact if it holds one of the pointers, as a file or within one."""
    if not placeholders:
        return
    mentioned = _MENTIONS.recall(store, artefact.digest)
    if mentioned is None:
        mentioned = sorted({digest for file in _files(store, artefact) for digest in _mentions(file)})
        _MENTIONS.remember(store, artefact.digest, mentioned)
    for digest in mentioned:
        if placeholder := placeholders.get(digest):
            message = f"{name} would install the Git LFS pointer of {placeholder.path} in place of its data"
            raise BuildFailed(name, message, hint=placeholder.remedy)


def _files(store: Store, artefact: Artefact) -> Iterator[IO[bytes]]:
    if artefact.rootfs:
        with store.path(artefact.rootfs).open("rb") as tar:
            yield tar
    for blob in artefact.wheels.values():
        with zipfile.ZipFile(store.path(blob)) as wheel:
            for member in wheel.infolist():
                with wheel.open(member) as file:
                    yield file


def _mentions(file: IO[bytes]) -> Iterator[str]:
    text = b""
    while chunk := file.read(2**20):
        text = text[-_OVERLAP_BYTES:] + chunk
        yield from (digest.decode() for digest in OID.findall(text))
