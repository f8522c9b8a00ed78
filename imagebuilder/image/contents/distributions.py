"""The Python distributions in an image, read from their metadata."""

from __future__ import annotations

import csv
import posixpath
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from imagebuilder.common.text import canonical
from imagebuilder.image.index.view import View
from imagebuilder.model.wheel import Metadata, parse_metadata

_MAX_RECORD_LINE = 8192
_COMMIT_IN_DIRECT_URL = re.compile(r'"commit_id":\s*"([0-9a-f]{40})"')
# With no `g` before it, a run of digits alone is more likely a date, as is `d20250101`.
_COMMIT_IN_LOCAL_VERSION = re.compile(r"(?:^|\.)(?:git|g|(?=\d*[a-f])(?!d\d{8}))([0-9a-f]{7,40})(?:\.|$)")
_COMMIT_IN_VERSION_FILE = re.compile(r"""commit_id\w* = ['"]g([0-9a-f]{7,40})['"]""")


@dataclass
class Distribution:
    """One installed copy of a Python distribution."""

    view: View
    info_path: str
    """Its .dist-info or .egg-info."""
    metadata: Metadata

    @cached_property
    def name(self) -> str:
        """Its canonical name."""
        return canonical(self.metadata.name)

    @property
    def version(self) -> str:
        """Its version, as its metadata spells it."""
        return self.metadata.version

    @cached_property
    def site(self) -> str:
        """The folder that it is installed in."""
        return posixpath.dirname(self.info_path)

    @cached_property
    def files(self) -> dict[str, str]:
        """Each path that it lists as its own, with RECORD's `sha256=<base64>` for it, or "". The path may be gone."""
        record = self._text("RECORD")
        if record is None:
            return dict.fromkeys(self._files_without_record(), "")
        lines = [line for line in record.replace("\0", "").splitlines() if len(line) < _MAX_RECORD_LINE]
        return {self._real(self.site, row[0]): row[1] if len(row) > 1 else "" for row in csv.reader(lines) if row}

    @property
    def is_from_a_checkout(self) -> bool:
        """Whether it was installed from a repository or a folder, and not from a published file."""
        origin = self._text("direct_url.json") or ""
        return '"vcs_info"' in origin or '"dir_info"' in origin

    def commit_seen(self) -> str | None:
        """Return the commit, or the start of it, that its own files name."""
        found = (
            _COMMIT_IN_DIRECT_URL.search(self._text("direct_url.json") or "")
            or _COMMIT_IN_LOCAL_VERSION.search(self.version.partition("+")[2])
            or _COMMIT_IN_VERSION_FILE.search(self._version_files())
        )
        if found is None:
            return None
        return found[1]

    def _version_files(self) -> str:
        """Return the text of the `_version.py` of each of its top packages."""
        pattern = re.compile(rf"{re.escape(self.site)}/\w+/_version\.py")
        return "".join(self.view.read_text(path) or "" for path in self.files if pattern.fullmatch(path))

    def _files_without_record(self) -> list[str]:
        lines = (self._text("installed-files.txt") or "").splitlines()
        paths = [self._real(self.info_path, line) for line in lines]
        roots = [self.info_path]
        if not paths:  # System packages and old installers leave no list of files.
            roots = [*self._top_modules(), self.info_path]
        for root in roots:
            paths += [root, *self.view.walk(root)]
        return paths

    def _top_modules(self) -> list[str]:
        """Return the packages and modules that top_level.txt names, or else those named after the distribution."""
        tops = (self._text("top_level.txt") or self.name.replace("-", "_")).split()
        pattern = re.compile("|".join(rf"{re.escape(top)}(\.py|(\.[\w-]+)?\.so)?" for top in tops))
        return [f"{self.site}/{name}" for name in self.view.listdir(self.site) if pattern.fullmatch(name)]

    def _text(self, name: str) -> str | None:
        return self.view.read_text(f"{self.info_path}/{name}")

    def _real(self, folder: str, relative: str) -> str:
        """Return the real path of a listed file. If the file is a symlink itself, that is not followed."""
        plain = f"{folder}/{relative}"
        if plain in self.view.entries:
            return sys.intern(plain)
        path = posixpath.normpath(posixpath.join(folder, relative))
        if path in self.view.entries:
            return path
        return self.view.resolve(path, follow_last=False)


def distributions_in(view: View, folder: str) -> Iterator[Distribution]:
    """Yield each distribution whose metadata is directly in a folder."""
    folder = view.resolve(folder)
    for name in view.listdir(folder):
        if name.lower().endswith((".dist-info", ".egg-info")) or name == "EGG-INFO":
            path = f"{folder.rstrip('/')}/{name}"
            # An .egg-info may be a file, and is then the metadata itself.
            texts = (view.read_text(f"{path}{inner}") for inner in ("/METADATA", "/PKG-INFO", ""))
            metadata = parse_metadata(next(filter(None, texts), ""))
            if metadata.name:
                yield Distribution(view, path, metadata)
