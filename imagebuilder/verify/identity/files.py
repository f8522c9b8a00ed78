"""Checks that every path in the image is the base's or the lock's, with the right bytes, mode, owner and link."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator

from imagebuilder.common.errors import Refused
from imagebuilder.compose.composition import MANIFEST, compose
from imagebuilder.compose.planned_tree import Change, PlannedTree, entry_of_bytes, matches
from imagebuilder.image.contents.python import find_python
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.index.view import View
from imagebuilder.model import manifest
from imagebuilder.model.verdict import Finding
from imagebuilder.verify.checks.manifest import ImageManifest
from imagebuilder.verify.checks.subject import Subject
from imagebuilder.verify.identity.file_lists import is_built

MAX_FINDINGS = 5000
# Runtimes mount over these, and builders leave them behind as empty folders.
_MOUNT_POINTS = ("/dev", "/proc", "/sys")
_EMPTY_SHA256 = hashlib.sha256().digest()


def check(subject: Subject, image_manifest: ImageManifest, base_env: dict[str, str]) -> Iterator[Finding]:
    """Work out which files the image should have, and yield a finding for each that differs.

    This also tells the subject whose each file is.
    """
    lock = subject.lock
    base = subject.image.view(len(lock.base.diff_ids))
    tree = PlannedTree(base, keep_bytes=False)
    own_files = dict(image_manifest.files)
    base_versions = base.read(manifest.VERSIONS)
    if base_versions is not None:
        own_files[manifest.BASE_VERSIONS] = entry_of_bytes(base_versions)
    try:
        if not lock.prebuilt:
            for _, layer in compose(tree, find_python(base, base_env), lock, image_manifest.parts, own_files):
                _note_added_files(subject, layer)
    except Refused as error:
        yield Finding(check="manifest", message=f"its lists cannot be laid over the base: {error.message}")
        return
    _assign_files(subject, tree)
    yield from _overwrites(subject, tree)
    yield from _first_differences(subject, tree)


def against(subject: Subject, expected: View) -> Iterator[Finding]:
    """Yield a finding for each path that differs, in an image that should hold just these files."""
    return _first_differences(subject, PlannedTree(expected))


def _first_differences(subject: Subject, tree: PlannedTree) -> Iterator[Finding]:
    differences = _differences(subject, tree, subject.view)
    yield from itertools.islice(differences, MAX_FINDINGS)
    more = sum(1 for _ in differences)
    if more:
        yield Finding(check="files", message=f"{more} more paths differ")


def _note_added_files(subject: Subject, layer: dict[str, Change]) -> None:
    for path, change in layer.items():
        entry = change.entry
        if entry and entry.kind is Kind.FILE and entry.sha256 != _EMPTY_SHA256:
            subject.added_files[path] = change.owner


def _assign_files(subject: Subject, tree: PlannedTree) -> None:
    installed = subject.lock.installed()
    packages = {package.name for package in subject.lock.packages}
    for path, change in tree.changes.items():
        owner, entry = change.owner, change.entry
        if entry is None or entry.kind is Kind.FOLDER:
            continue
        if owner in installed:
            # Of a component in the base, these are only the patched files. Its RECORD has them all.
            if installed[owner].kind != "base":
                subject.component_files.setdefault(owner, []).append(path)
        elif owner in packages:
            subject.package_files.setdefault(owner, []).append(path)


def _overwrites(subject: Subject, tree: PlannedTree) -> Iterator[Finding]:
    """A list that only a build vouches for must not explain away bytes that the lock proves."""
    lock = subject.lock

    def built(owner: str | None) -> bool:
        return owner in lock.components and lock.components[owner].kind != "base" and is_built(lock, owner)

    for path, owner, earlier in tree.overwrites:
        if earlier not in (None, owner, manifest.SYSTEM, MANIFEST) and built(owner) != built(earlier):
            yield Finding(check="overwrite", component=owner, path=path, message=f"replaces a file of {earlier}")
        elif earlier == owner and not built(owner):
            yield Finding(check="overwrite", component=owner, path=path, message="is listed twice with different bytes")
        elif earlier in (None, manifest.SYSTEM) and built(owner):
            message = "replaces a file of the base"
            yield Finding(check="overwrite", severity="warning", component=owner, path=path, message=message)


def _differences(subject: Subject, tree: PlannedTree, view: View) -> Iterator[Finding]:
    differing = _differing_paths(tree, view)
    if not differing:
        return
    recorded_owners = _recorded_owners(subject)
    parents = {path.rpartition("/")[0] for path in differing}
    for path in differing:
        planned = tree.get(path)
        found = view.get(path)
        if path in parents and not (planned and found):
            continue  # What is in the folder says more.
        if path in _MOUNT_POINTS and not planned and found and found.kind is Kind.FOLDER:
            continue
        change = tree.changes.get(path)
        owner = recorded_owners.get(path)
        if change and change.owner != MANIFEST:
            owner = change.owner
        yield Finding(
            check="files",
            component=owner,
            path=path,
            message=_what_happened(planned, found, change),
            expected=_shown(planned, found),
            found=_shown(found, planned),
        )


def _differing_paths(tree: PlannedTree, view: View) -> list[str]:
    changes = tree.changes
    base = tree.base.entries
    # A path that nothing changed has the base's very entry, so most need no comparing.
    suspects = [path for path, entry in view.entries.items() if path in changes or base.get(path) is not entry]
    suspects += [path for path in itertools.chain(base, changes) if path not in view.entries]
    return sorted({path for path in suspects if path != "/" and not _same(tree.get(path), view.get(path))})


def _what_happened(planned: Entry | None, found: Entry | None, change: Change | None) -> str:
    if planned is None and change:
        return f"should have been removed with {change.owner}"
    if planned is None:
        return "was added, and nothing in the lock owns it"
    message = "was changed"
    if found is None:
        message = "is missing"
    if change is None:
        message += " (a file of the base)"
    return message


def _same(planned: Entry | None, found: Entry | None) -> bool:
    if planned and found:
        return matches(planned, found)
    return planned is found


def _recorded_owners(subject: Subject) -> dict[str, str]:
    """Return whose RECORD has each path, to name the culprit for one that the lock does not own."""
    if subject.python is None:
        return {}
    components = {pin.distribution: name for name, pin in subject.lock.installed().items()}
    owners: dict[str, str] = {}
    for distribution in subject.python.all_distributions:
        owner = components.get(distribution.name, distribution.name)
        owners.update(dict.fromkeys(distribution.files, owner))
    return owners


def _shown(entry: Entry | None, other: Entry | None) -> str | None:
    """Describe an entry, with those of its attributes that the other does not share."""
    if entry is None:
        return None
    text = _content(entry)
    if entry.kind is Kind.SYMLINK or other is None or other.kind is not entry.kind:
        return text
    if other.mode != entry.mode:
        text += f", mode {entry.mode:o}"
    if (other.uid, other.gid) != (entry.uid, entry.gid):
        text += f", owner {entry.uid}:{entry.gid}"
    if entry.capabilities and entry.capabilities != other.capabilities:
        text += ", with capabilities"
    return text


def _content(entry: Entry) -> str:
    if entry.kind is Kind.SYMLINK:
        return f"a link to {entry.link}"
    if entry.kind is Kind.FOLDER:
        return "a folder"
    if entry.kind is not Kind.FILE:
        return entry.link
    if entry.sha256:
        return entry.digest
    return f"a script for {entry.link}"
