"""Where a squashfs departs from its image, apart from what enroot or `export` make of that image's config."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from imagebuilder.common.files import within
from imagebuilder.image.config import ImageConfig
from imagebuilder.image.enroot.start_files import exported_files, first_exported_files, imported_files
from imagebuilder.image.enroot.tree import opened_to_owner, working_folders
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.index.layer_tree import PLAIN_FOLDER
from imagebuilder.image.index.view import View


class Departure(NamedTuple):
    """What a squashfs should have at a path, and what it has. None stands for nothing."""

    expected: Entry | None
    found: Entry | None


def departures(config: ImageConfig, view: View, found: Mapping[str, Entry]) -> dict[str, Departure]:
    """Return each path at which the entries of a squashfs are not those of the image.

    Owners and capabilities are not compared: under enroot the caller owns every file, and none has any.
    """
    etc = view.resolve("/etc")
    start_files = _closest_start_files(config, etc, found)
    made_folders = {etc, *working_folders(config, view)}
    departed = {}
    for path in (view.entries.keys() | found.keys() | start_files.keys()) - {"/"}:
        expected = start_files.get(path) or view.get(path)
        entry = found.get(path)
        if path in start_files:
            fits = _is_start_file(start_files[path], entry)
        elif path in made_folders and _is_made_folder(expected, entry):
            fits = True
        elif entry is None and within(path, "/dev"):
            fits = True  # enroot unpacks nothing there.
        else:
            fits = _is_packed_form(path, expected, entry)
        if not fits:
            departed[path] = Departure(expected, entry)
    return departed


def departures_between(one: Mapping[str, Entry], other: Mapping[str, Entry]) -> dict[str, Departure]:
    """Return each path at which two squashfs files differ, but for the bits and devices that depend on who packed."""
    departed = {}
    for path in one.keys() | other.keys():
        first, second = one.get(path), other.get(path)
        if not _is_packed_form(path, first, second) and not _is_packed_form(path, second, first):
            departed[path] = Departure(first, second)
    return departed


def _closest_start_files(config: ImageConfig, etc: str, found: Mapping[str, Entry]) -> dict[str, Entry]:
    """Return enroot's files in the one form that most of the squashfs's have. Forms may not be mixed."""
    forms = []
    for files in (*imported_files(config), exported_files(config), first_exported_files(config)):
        forms.append({f"{etc}/{name}": _file_of(content) for name, content in files.items()})
    return max(forms, key=lambda form: sum(_is_start_file(form[path], found.get(path)) for path in form))


def _file_of(content: bytes) -> Entry:
    return Entry(Kind.FILE, 0o644, len(content), hashlib.sha256(content).digest())


def _is_start_file(expected: Entry, found: Entry | None) -> bool:
    """Its mode depends on the umask of whoever imported it."""
    return found is not None and found.sha256 == expected.sha256 and found.mode & 0o7400 == 0o400


def _is_made_folder(expected: Entry | None, found: Entry | None) -> bool:
    """enroot makes these anew over the image's own, with the mode that the umask gives."""
    if found is None or found.kind is not Kind.FOLDER or (expected or PLAIN_FOLDER).kind is not Kind.FOLDER:
        return False
    return found.mode & 0o7702 == 0o700


def _is_packed_form(path: str, expected: Entry | None, found: Entry | None) -> bool:
    if expected is None:
        return found is None
    if found is None:
        return expected.kind is Kind.DEVICE
    if found.kind is not expected.kind or found.sha256 != expected.sha256:
        return False
    if expected.kind is not Kind.FILE and found.link != expected.link:
        return False
    if expected.kind is Kind.SYMLINK or found.mode == expected.mode:
        return True
    opened = opened_to_owner(path, expected).mode
    # How deep enroot makes folders writable depends on where it takes the image from.
    return found.mode == opened or (expected.kind is Kind.FOLDER and found.mode == opened | 0o200)
