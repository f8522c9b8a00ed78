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
    """The entries of some layers, each laid over those before it.

    `fetch` gets a real path's bytes from the image, for the rare kept kind of file that links to another name.
    """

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
        """Return a view of a saved list of files. It can find paths, but has no contents to read."""
        view = cls([])
        view.entries.update(entries)
        return view

    def get(self, path: str) -> Entry | None:
        """Return the entry at a real path. No symlink is followed."""
        return self.entries.get(path)

    def resolve(self, path: str, follow_last: bool = True) -> str:
        """Return the real path. Symlinks are followed inside the image, and missing parts stay as written."""
        return resolve(self.entries, path, follow_last)

    def stat(self, path: str) -> Entry | None:
        """Return the entry that a path leads to, through any symlinks."""
        entry = self.entries.get(self.resolve(path))
        if entry is None or entry.kind is Kind.SYMLINK:  # Only a loop resolves to a link.
            return None
        return entry

    def listdir(self, path: str) -> list[str]:
        """Return the names in a folder."""
        folder = self.resolve(path).rstrip("/")
        position, end = self._range(folder)
        names = []
        while position < end:
            name, deeper, _ = self._sorted[position][len(folder) + 1 :].partition("/")
            if deeper:  # Skip all that is below this child.
                position = bisect_left(self._sorted, f"{folder}/{name}0", position, end)
            else:
                names.append(name)
                position += 1
        return names

    def walk(self, path: str) -> Iterator[str]:
        """Yield every real path below a folder, sorted. A file or a symlink gives nothing."""
        start, end = self._range(self.resolve(path, follow_last=False).rstrip("/"))
        return iter(self._sorted[start:end])

    def read(self, path: str) -> bytes | None:
        """Return a file's bytes, or None if it is absent, not a file, or of a kind that the index does not keep."""
        entry = self.stat(path)
        if entry is None or entry.kind is not Kind.FILE:
            return None
        data = self._payload(Trait.TEXT_KEPT, entry)
        if data is not None:
            return data
        real = self.resolve(path)
        if not is_kept_kind(path, entry.size) and not is_kept_kind(real, entry.size):
            return None
        if entry.size > MAX_KEPT_BYTES:
            raise Unavailable(f"{path} in the image is larger than the limit of {MAX_KEPT_BYTES // 2**20} MiB")
        if not entry.size:
            return b""
        if self._fetch is None:
            raise Unavailable(f"{path} is a link to a file that the index does not keep, and the image is not at hand")
        return self._fetch(self, real)

    def read_text(self, path: str) -> str | None:
        """Return what `read` does, decoded."""
        data = self.read(path)
        if data is None:
            return None
        return decode(data, "replace")

    def binary(self, path: str) -> BinaryFacts | None:
        """Return the facts of an ELF file or a file of GPU code, or None for any other path."""
        entry = self.stat(path)
        if entry is None or not entry.traits & Trait.BINARY.value:
            return None
        # The facts last asked for stay decoded: each use moves them to the end, and the first are dropped.
        facts = self._facts.pop(entry.sha256, None)
        if facts is None:
            facts = msgspec.msgpack.decode(self._payload(Trait.BINARY, entry) or b"", type=BinaryFacts)
        self._facts[entry.sha256] = facts
        if len(self._facts) > _FACTS_HELD:
            self._facts.pop(next(iter(self._facts)), None)
        return facts

    @cached_property
    def _sorted(self) -> list[str]:
        """Every path but the root."""
        return sorted(self.entries)[1:]

    def _range(self, folder: str) -> tuple[int, int]:
        """Return where the paths below a folder start and end in `_sorted`."""
        # "0" is the character after "/".
        return bisect_left(self._sorted, f"{folder}/"), bisect_left(self._sorted, f"{folder}0")

    def _payload(self, trait: Trait, entry: Entry) -> bytes | None:
        if not entry.traits & trait.value:
            return None
        for layer in reversed(self.layers):
            data = layer.payload(trait, entry.sha256)
            if data is not None:
                return data
        return None

    def _lay(self, layer: LayerIndex, lower: Sequence[LayerIndex]) -> None:
        """Lay a layer over the `lower` ones, whose entries are in place."""
        entries = self.entries
        # Anything but a folder hides a lower folder of its name, with all that is in it.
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
