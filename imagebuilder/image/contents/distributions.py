"""The Python distributions in an image, read from their metadata."""

from __future__ import annotations

import csv
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from imagebuilder.common.text import canonical
from imagebuilder.image.index.view import View
from imagebuilder.model.wheel import Metadata, parse_metadata


@dataclass
class Distribution:
    view: View
    info_path: str
    """Its .dist-info or .egg-info."""
    metadata: Metadata

    @cached_property
    def name(self) -> str:
        return canonical(self.metadata.name)

    @property
    def version(self) -> str:
        return self.metadata.version

    @cached_property
    def site(self) -> str:
        return posixpath.dirname(self.info_path)

    @cached_property
    def files(self) -> dict[str, str]:
        """Each path that it claims, with RECORD's `sha256=<base64>` for it, or "". The path may be gone."""
        if (record := self._text("RECORD")) is not None:
            rows = csv.reader(line for line in record.replace("\0", "").splitlines() if len(line) < 8192)
            return {self._real(self.site, row[0]): row[1] if len(row) > 1 else "" for row in rows if row}
        listed = [self._real(self.info_path, line) for line in (self._text("installed-files.txt") or "").splitlines()]
        # System packages and old installers leave no list of files.
        tops = (self._text("top_level.txt") or self.name.replace("-", "_")).split()
        modules = re.compile("|".join(rf"{re.escape(top)}(\.py|(\.[\w-]+)?\.so)?" for top in tops))
        roots = [] if listed else [f"{self.site}/{n}" for n in self.view.listdir(self.site) if modules.fullmatch(n)]
        found = [path for root in (*roots, self.info_path) for path in (root, *self.view.walk(root))]
        return dict.fromkeys(listed + found, "")

    def commit_seen(self) -> str | None:
        """The commit, or the start of it, that its own files name."""
        if found := re.search(r'"commit_id":\s*"([0-9a-f]{40})"', self._text("direct_url.json") or ""):
            return found[1]
        # A run of digits alone is more likely a date.
        local = self.version.partition("+")[2]
        if found := re.search(r"(?:^|\.)(?:git|g|(?=\d*[a-f])(?!d\d{8}))([0-9a-f]{7,40})(?:\.|$)", local):
            return found[1]
        own = (path for path in self.files if re.fullmatch(rf"{re.escape(self.site)}/\w+/_version\.py", path))
        found = re.search(
            r"""commit_id\w* = ['"]g([0-9a-f]{7,40})['"]""", "".join(self.view.read_text(p) or "" for p in own)
        )
        return found[1] if found else None

    def _text(self, name: str) -> str | None:
        return self.view.read_text(f"{self.info_path}/{name}")

    def _real(self, folder: str, relative: str) -> str:
        if (plain := f"{folder}/{relative}") in self.view.entries:
            return plain
        path = posixpath.normpath(posixpath.join(folder, relative))
        return path if path in self.view.entries else self.view.resolve(path, follow_last=False)


def distributions_in(view: View, folder: str) -> Iterator[Distribution]:
    folder = view.resolve(folder)
    for name in view.listdir(folder):
        if name.lower().endswith((".dist-info", ".egg-info")) or name == "EGG-INFO":
            path = f"{folder.rstrip('/')}/{name}"
            texts = (view.read_text(f"{path}{inner}") for inner in ("/METADATA", "/PKG-INFO", ""))
            metadata = parse_metadata(next(filter(None, texts), ""))
            if metadata.name:
                yield Distribution(view, path, metadata)
