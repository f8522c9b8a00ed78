"""The files of an image, as a container sees them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

import msgspec

from imagebuilder.common.errors import Unavailable
from imagebuilder.common.files import decode
from imagebuilder.image.binary.facts import BinaryFacts
from imagebuilder.image.index.entry import Entry, Kind, Trait, resolve
from imagebuilder.image.index.kept_files import MAX_KEPT_BYTES, is_kept_kind
from imagebuilder.image.index.layer_index import LayerIndex
from imagebuilder.image.index.layer_tree import PLAIN_FOLDER

_FACTS_HELD = 64


class View:
    """`fetch` gets a real path's bytes from the image, for the rare kept kind of file that links to another name."""

    def __init__(self, layers: Sequence[LayerIndex], fetch: Callable[[View, str], bytes] | None = None) -> None:
        self.layers = layers
        self.entries: dict[str, Entry] = {"/": PLAIN_FOLDER}
        """By absolute real path."""
        self._fetch = fetch
        self._facts: dict[bytes, BinaryFacts] = {}
        for position, layer in enumerate(layers):
            self._lay(layer, layers[:position])

    @classmethod
    def of_entries(cls, entries: Mapping[str, Entry]) -> View:
        """For finding paths in a saved list of files. It has no contents to read."""
        view = cls([])
        view.entries.update(entries)
        return view

    def get(self, path: str) -> Entry | None:
        return self.entries.get(path)

    def resolve(self, path: str, follow_last: bool = True) -> str:
        """Symlinks are followed inside the image, and missing parts stay as written."""
        return resolve(self.entries, path, follow_last)

    def stat(self, path: str) -> Entry | None:
        """What the path leads to."""
        entry = self.entries.get(self.resolve(path))
        return None if entry is None or entry.kind is Kind.SYMLINK else entry

    def listdir(self, path: str) -> list[str]:
        folder = self.resolve(path).rstrip("/")
        position, end = self._range(folder)
        names = []
        while position < end:
            name, deeper, _ = self._sorted[position][len(folder) + 1 :].partition("/")
            if deeper:
                position = bisect_left(self._sorted, f"{folder}/{name}0", position, end)
            else:
                names.append(name)
                position += 1
        return names

    def walk(self, path: str) -> Iterator[str]:
        """Every real path below a folder, sorted. Nothing for a file or a symlink."""
        start, end = self._range(self.resolve(path, follow_last=False).rstrip("/"))
        return iter(self._sorted[start:end])

    def read(self, path: str) -> bytes | None:
        """None if it is absent, not a file, or of a kind that the index does not keep."""
        entry = self.stat(path)
        if entry is None or entry.kind is not Kind.FILE:
            return None
        if (data := self._payload(Trait.TEXT_KEPT, entry)) is not None:
            return data
        real = self.resolve(path)
        if not is_kept_kind(path, entry.size) and not is_kept_kind(real, entry.size):
            return None
        if entry.size > MAX_KEPT_BYTES:
            raise Unavailable(f"{path} in the image is larger than the limit of {MAX_KEPT_BYTES // 2**20} MiB")
        if entry.size and self._fetch is None:
            raise Unavailable(f"{path} is a link to a file that the index does not keep, and the image is not at hand")
        return self._fetch(self, real) if entry.size and self._fetch else b""

    def read_text(self, path: str) -> str | None:
        data = self.read(path)
        return None if data is None else decode(data, "replace")

    def binary(self, path: str) -> BinaryFacts | None:
        entry = self.stat(path)
        if entry is None or not entry.traits & Trait.BINARY.value:
            return None
        facts = self._facts.pop(entry.sha256, None)
        if facts is None:
            facts = msgspec.msgpack.decode(self._payload(Trait.BINARY, entry) or b"", type=BinaryFacts)
        self._facts[entry.sha256] = facts
        if len(self._facts) > _FACTS_HELD:
            self._facts.pop(next(iter(self._facts)), None)
        return facts

    @cached_property
    def _sorted(self) -> list[str]:
        return sorted(self.entries)[1:]

    def _range(self, folder: str) -> tuple[int, int]:
        # "0" is the character after "/".
        return bisect_left(self._sorted, f"{folder}/"), bisect_left(self._sorted, f"{folder}0")

    def _payload(self, trait: Trait, entry: Entry) -> bytes | None:
        if not entry.traits & trait.value:
            return None
        found = (layer.payload(trait, entry.sha256) for layer in reversed(self.layers))
        return next((data for data in found if data is not None), None)

    def _lay(self, layer: LayerIndex, lower: Sequence[LayerIndex]) -> None:
        entries = self.entries
        covered = [
            path
            for path, entry in zip(layer.paths, layer.entries, strict=True)
            if path in entries and entry.kind is not Kind.FOLDER
        ]
        for folder in (*layer.removed, *layer.opaque, *covered):
            old = entries.pop(folder, None)
            if old and old.kind is Kind.FOLDER:
                for earlier in lower:
                    for path in earlier.below(folder):
                        entries.pop(path, None)
        entries.update(zip(layer.paths, layer.entries, strict=True))
