"""Every path in the image is the base's, or is accounted for, with the right bytes, mode, owner and link."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator

from imagebuilder.common.errors import Refused
from imagebuilder.compose.composition import MANIFEST, compose
from imagebuilder.compose.planned_tree import Change, PlannedTree, matches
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


def check(subject: Subject, claims: ImageManifest, base_env: dict[str, str]) -> Iterator[Finding]:
    """Also tells the subject whose each file is."""
    lock = subject.lock
    base = subject.image.view(len(lock.base.diff_ids))
    tree, own_files = PlannedTree(base), dict(claims.files)
    if (theirs := base.read(manifest.VERSIONS)) is not None:
        own_files[manifest.BASE_VERSIONS] = theirs
    try:
        if not lock.prebuilt:
            for _, layer in compose(tree, find_python(base, base_env), lock, claims.parts, own_files):
                _note_added_files(subject, layer)
    except Refused as error:
        yield Finding(check="manifest", message=f"its lists cannot be laid over the base: {error.message}")
        return
    _assign_files(subject, tree)
    yield from _overwrites(subject, tree)
    yield from _first_differences(subject, tree)


def against(subject: Subject, expected: View) -> Iterator[Finding]:
    """For an image that should hold just these files."""
    return _first_differences(subject, PlannedTree(expected))


def _first_differences(subject: Subject, tree: PlannedTree) -> Iterator[Finding]:
    differences = _differences(subject, tree, subject.view)
    yield from itertools.islice(differences, MAX_FINDINGS)
    if more := sum(1 for _ in differences):
        yield Finding(check="files", message=f"{more} more paths differ")


def _note_added_files(subject: Subject, layer: dict[str, Change]) -> None:
    for path, (owner, entry, _) in layer.items():
        if entry and entry.kind is Kind.FILE and entry.sha256 != _EMPTY_SHA256:
            subject.added_files[path] = owner


def _assign_files(subject: Subject, tree: PlannedTree) -> None:
    installed, packages = subject.lock.installed(), {package.name for package in subject.lock.packages}
    for path, (owner, entry, _) in tree.changes.items():
        if entry and entry.kind is not Kind.FOLDER and (owner in installed or owner in packages):
            is_patch = owner in installed and installed[owner].kind == "base"
            if not is_patch:
                (subject.component_files if owner in installed else subject.package_files).setdefault(owner, []).append(
                    path
                )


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
            yield Finding(
                check="overwrite", severity="warning", component=owner, path=path, message="replaces a file of the base"
            )


def _differences(subject: Subject, tree: PlannedTree, view: View) -> Iterator[Finding]:
    changes, base = tree.changes, tree.base.entries
    suspects = [path for path, entry in view.entries.items() if path in changes or base.get(path) is not entry]
    suspects += [path for path in itertools.chain(base, changes) if path not in view.entries]
    differing = sorted({path for path in suspects if path != "/" and not _same(tree.get(path), view.get(path))})
    claimed = _claimed_paths(subject) if differing else {}
    parents = {path.rpartition("/")[0] for path in differing}
    for path in differing:
        planned, found = tree.get(path), view.get(path)
        if path in parents and not (planned and found):
            continue  # what is in the folder says more
        if path in _MOUNT_POINTS and not planned and found and found.kind is Kind.FOLDER:
            continue
        change = changes.get(path)
        if planned is None:
            message = (
                f"should have been removed with {change.owner}"
                if change
                else "was added, and nothing in the lock owns it"
            )
        else:
            message = ("is missing" if found is None else "was changed") + ("" if change else " (a file of the base)")
        owner = change.owner if change and change.owner != MANIFEST else claimed.get(path)
        yield Finding(
            check="files",
            component=owner,
            path=path,
            message=message,
            expected=_shown(planned, found),
            found=_shown(found, planned),
        )


def _same(planned: Entry | None, found: Entry | None) -> bool:
    return matches(planned, found) if planned and found else planned is found


def _claimed_paths(subject: Subject) -> dict[str, str]:
    """The culprit behind a path that the lock does not own: the distribution whose RECORD has it."""
    names = {pin.distribution: name for name, pin in subject.lock.installed().items()}
    distributions = subject.python.all_distributions if subject.python else []
    return {path: names.get(d.name, d.name) for d in distributions for path in d.files}


def _shown(entry: Entry | None, other: Entry | None) -> str | None:
    if entry is None:
        return None
    if entry.kind is Kind.SYMLINK:
        return f"a link to {entry.link}"
    if entry.kind is not Kind.FILE:
        text = "a folder" if entry.kind is Kind.FOLDER else entry.link
    else:
        text = entry.digest if entry.sha256 else f"a script for {entry.link}"
    if other and other.kind is entry.kind:
        text += f", mode {entry.mode:o}" if other.mode != entry.mode else ""
        text += f", owner {entry.uid}:{entry.gid}" if (other.uid, other.gid) != (entry.uid, entry.gid) else ""
        text += ", with capabilities" if entry.capabilities and entry.capabilities != other.capabilities else ""
    return text
