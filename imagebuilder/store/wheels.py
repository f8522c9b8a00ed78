"""Reading wheels in the store, patched where the lock says so."""

from __future__ import annotations

import configparser
import contextlib
import copy
import functools
import hashlib
import io
import itertools
import posixpath
import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import IO, Literal, NamedTuple

from isal import isal_zlib

from imagebuilder.common.errors import BadInput
from imagebuilder.common.text import canonical
from imagebuilder.model.lock import ProjectFile
from imagebuilder.model.wheel import Metadata, Scheme, WheelContents, WheelFile, launcher_body, parse_metadata
from imagebuilder.store.archives import DAMAGED, Allowance
from imagebuilder.store.patching import patched_files
from imagebuilder.store.records import Record
from imagebuilder.store.store import Store
from imagebuilder.store.wheel_record import stated_hashes
from imagebuilder.tools.parallel import BUSY_WORKERS, each

_SCHEMES: dict[str, Scheme] = {
    "purelib": "lib",
    "platlib": "lib",
    "scripts": "scripts",
    "data": "data",
    "headers": "headers",
}
_LARGE_BYTES = 2**20
_INSTALLERS_OWN = ("RECORD", "RECORD.jws", "RECORD.p7s", "INSTALLER")
_NOT_A_WHEEL = (*DAMAGED, isal_zlib.error, NotImplementedError, configparser.Error, UnicodeDecodeError)
_ENTRY_POINT = re.compile(r"([\w.]+)\s*:\s*([\w.]+)\s*(\[.*\])?")

_CONTENTS = Record("wheel-contents", WheelContents)
_METADATA = Record("wheel-metadata", Metadata)


class Deflated(NamedTuple):
    """A file as a wheel holds it. `crc` and `size` are what the wheel states of the inflated bytes."""

    chunks: Iterator[bytes]
    crc: int
    size: int


class StoredWheel:
    """A wheel in the store, with its patches. `what` names it in errors."""

    def __init__(self, store: Store, sha256: str, what: str, patches: Sequence[ProjectFile] = ()) -> None:
        self.what = what
        self._store = store
        self._sha256 = sha256
        self._patches = list(patches)
        self._key = " ".join([sha256, *(patch.sha256 for patch in patches)])

    def contents(self) -> WheelContents:
        """Return the files that it installs. The answer is kept in the store."""
        contents = _CONTENTS.recall(self._store, self._key)
        if contents is None:
            with self.open() as wheel:
                contents = wheel.contents()
            _CONTENTS.remember(self._store, self._key, contents)
        return contents

    def locked_contents(self, pinned: str | None) -> WheelContents:
        """Return `contents`, without inflating the wheel if its RECORD gives the list that a lock pins.

        Verify then compares the files that were installed with that list.
        """
        key = f"{self._key} as {pinned}"
        contents = _CONTENTS.recall(self._store, self._key) or _CONTENTS.recall(self._store, key)
        if contents:
            return contents
        with self.open() as wheel:
            contents = wheel.contents(by_record=True)
        if contents.digest != pinned:
            return self.contents()
        _CONTENTS.remember(self._store, key, contents)
        return contents

    def metadata(self) -> Metadata:
        """Return what its METADATA says. The answer is kept in the store."""
        metadata = _METADATA.recall(self._store, self._key)
        if metadata is None:
            with self.open() as wheel:
                metadata = wheel.metadata
            _METADATA.remember(self._store, self._key, metadata)
        return metadata

    @contextlib.contextmanager
    def open(self) -> Iterator[OpenWheel]:
        """Open it for reading, within the limits for archives."""
        path = self._store.path(self._sha256, self.what)
        try:
            with zipfile.ZipFile(path) as archive:
                Allowance(path, self.what).take_zip(archive)
                originals = functools.partial(_read_members, archive)
                changed = patched_files(self._store, self.what, self._patches, originals)
                yield OpenWheel(archive, changed, self.what)
        except _NOT_A_WHEEL as error:  # type: ignore[misc]
            raise BadInput(f"{self.what} is not a valid wheel: {error}") from error


def _read_members(archive: zipfile.ZipFile, paths: list[str]) -> dict[str, bytes]:
    names = set(archive.namelist())
    return {path: archive.read(path) for path in paths if path in names}


def _starts_as_a_script(stream: IO[bytes]) -> bool:
    head = stream.read(10)
    stream.seek(0)
    return re.match(rb"#!pythonw?\s", head) is not None


class OpenWheel:
    """A wheel's files, by where an installer puts them.

    `changed` holds what patches made of some: their new bytes, or None for a deleted one.
    """

    def __init__(self, archive: zipfile.ZipFile, changed: dict[str, bytes | None], what: str) -> None:
        self._archive = archive
        self._what = what
        members: dict[str, zipfile.ZipInfo | bytes] = {}
        self._executable = set()
        for member in archive.infolist():
            if not member.is_dir():
                members[member.filename] = member
                mode = member.external_attr >> 16
                if mode & 0o111:
                    self._executable.add(member.filename)
        members = {name: kept for name, kept in (members | changed).items() if kept is not None}
        folders = [name.partition("/")[0] for name in members if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
        if len(folders) != 1:
            raise BadInput(f"{what} is not a valid wheel: it has {len(folders)} .dist-info folders")
        self._dist_info = folders[0]
        installers_own = {f"{self._dist_info}/{name}" for name in _INSTALLERS_OWN}
        self._members = {
            self._place(name): (name, member) for name, member in members.items() if name not in installers_own
        }
        self.metadata = parse_metadata(self._text("METADATA"))
        self._add_launchers()

    def contents(self, *, by_record: bool = False) -> WheelContents:
        """Hash every file that the wheel installs, or `by_record` only those whose hash RECORD does not give."""
        stated = {}
        if by_record:
            with contextlib.suppress(KeyError):
                stated = stated_hashes(self._archive.read(f"{self._dist_info}/RECORD").decode(errors="replace"))
        # Large files are inflated side by side. Small ones would only wait for the interpreter's lock.
        large = [place for place in self._members if self._is_large(place)]
        small = [place for place in self._members if not self._is_large(place)]
        batches = [small, *([place] for place in large)]
        described = each(lambda batch: [self._describe(*place, stated) for place in batch], batches, BUSY_WORKERS)
        files = sorted(itertools.chain.from_iterable(described))
        return WheelContents(canonical(self.metadata.name), self.metadata.version, self._dist_info, files)

    def _is_large(self, place: tuple[Scheme, str]) -> bool:
        _, member = self._members[place]
        return isinstance(member, zipfile.ZipInfo) and member.file_size > _LARGE_BYTES

    def _describe(self, scheme: Scheme, path: str, stated: dict[str, str]) -> WheelFile:
        name, member = self._members[scheme, path]
        form: Literal["plain", "executable"] = "plain"
        if scheme == "scripts" or name in self._executable:
            form = "executable"
        if name in stated and scheme != "scripts" and isinstance(member, zipfile.ZipInfo):
            return WheelFile(scheme, path, stated[name], member.file_size, form)
        hasher = hashlib.sha256()
        size = 0
        with self._open(scheme, path) as stream:
            is_script = scheme == "scripts" and _starts_as_a_script(stream)
            if is_script:
                stream.readline()  # An installer replaces this line with the image's own Python.
            while chunk := stream.read(2**20):
                hasher.update(chunk)
                size += len(chunk)
        if is_script:
            return WheelFile(scheme, path, hasher.hexdigest(), size, "script")
        return WheelFile(scheme, path, hasher.hexdigest(), size, form)

    def stream(self, file: WheelFile) -> IO[bytes]:
        """Open the bytes that the file's hash is of: for a script, those after its first line."""
        stream = self._open(file.scheme, file.path)
        if file.form == "script":
            stream.readline()
        return stream

    def deflated(self, file: WheelFile) -> Deflated | None:
        """Return a file without inflating it, if the wheel holds it deflated and just as it is installed."""
        member = self._members[file.scheme, file.path][1]
        if file.form == "script" or isinstance(member, bytes) or member.compress_type != zipfile.ZIP_DEFLATED:
            return None
        return Deflated(self._as_it_is_held(member), member.CRC, member.file_size)

    def _as_it_is_held(self, member: zipfile.ZipInfo) -> Iterator[bytes]:
        # zipfile hands out the bytes themselves if it takes the member for one that is not compressed.
        raw = copy.copy(member)
        raw.compress_type = zipfile.ZIP_STORED
        raw.file_size = member.compress_size
        del raw.CRC  # It is of the inflated bytes.
        with self._archive.open(raw) as stream:
            while chunk := stream.read(2**20):
                yield chunk

    def _open(self, scheme: Scheme, path: str) -> IO[bytes]:
        member = self._members[scheme, path][1]
        if isinstance(member, bytes):
            return io.BytesIO(member)
        stream = self._archive.open(member)
        if member.compress_type == zipfile.ZIP_DEFLATED:
            # Twice as fast. zipfile has no public way to take it, and will ignore this line
            # if it ever renames its own.
            stream._decompressor = isal_zlib.decompressobj(-15)  # type: ignore[attr-defined]
        return stream

    def _text(self, name: str) -> str:
        """Return a file of the .dist-info folder, or "" if there is none."""
        path = f"{self._dist_info}/{name}"
        if ("lib", path) not in self._members:
            return ""
        with self._open("lib", path) as stream:
            return stream.read(16 * 2**20).decode(errors="replace")

    def _place(self, name: str) -> tuple[Scheme, str]:
        """Return the kind of folder in which a member is installed, and its path there."""
        path = posixpath.normpath(name)
        parts = path.split("/")
        # In a layer, a name that starts with .wh. would delete its neighbour.
        if parts[0] in ("", ".", "..") or any(part.startswith(".wh.") for part in parts):
            raise BadInput(f"{self._what} holds {name!r}, which would land outside its folder")
        if parts[0].lower() != f"{self._dist_info.removesuffix('.dist-info')}.data".lower():
            return "lib", path
        if len(parts) < 3 or parts[1] not in _SCHEMES:
            raise BadInput(f"{self._what} is not a valid wheel: {name!r} is in no known folder of .data")
        return _SCHEMES[parts[1]], "/".join(parts[2:])

    def _add_launchers(self) -> None:
        """Add a script for each entry point, as an installer does."""
        parser = configparser.RawConfigParser(delimiters="=", strict=False)
        parser.optionxform = str  # type: ignore[assignment, method-assign]
        parser.read_string("\n".join(line.strip() for line in self._text("entry_points.txt").splitlines()))
        for section in filter(parser.has_section, ("console_scripts", "gui_scripts")):
            for name, value in parser.items(section):
                entry = _ENTRY_POINT.fullmatch(value)
                if not entry or "/" in name or name.startswith("."):
                    raise BadInput(f"{self._what} has a script that cannot be installed: {name} = {value}")
                self._members["scripts", name] = (name, b"#!python\n" + launcher_body(entry[1], entry[2]))
