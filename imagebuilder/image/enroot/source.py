"""A squashfs as an image of one layer, for the commands that look at an image and do not run it."""

from __future__ import annotations

import collections
import json
import os
from collections.abc import Iterator
from pathlib import Path

from imagebuilder.common.errors import NotFound, Unavailable
from imagebuilder.image import tar_headers
from imagebuilder.image.enroot.reader import packed_paths
from imagebuilder.image.image import Image, indexed_view
from imagebuilder.image.index.entry import Kind, Trait
from imagebuilder.image.index.indexer import index_layer
from imagebuilder.image.index.view import View
from imagebuilder.image.sources.files import identity_of
from imagebuilder.image.sources.source import ImageSource
from imagebuilder.image.streams import counted, in_chunks
from imagebuilder.model.hardware import MACHINES
from imagebuilder.store.records import Record
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.squashfs import Unreadable, inode_count, pseudo_file, start_of

_LAYER = Record("squashfs-layer", str)
"""By the identity of a file: the digest under which its contents are indexed."""
_MAX_COPIED_BYTES = 16 * 2**20
_BINARIES_ASKED = 50


class SquashfsSource(ImageSource):
    """The files of a squashfs. Its config is made up of the variables and the programs that it holds."""

    def __init__(self, workspace: Workspace, path: Path) -> None:
        self._path = path
        identity = identity_of(path.stat())
        diff_id = _LAYER.recall(workspace.store, identity)
        view = indexed_view(workspace, [diff_id]) if diff_id else None
        if view is None:
            with workspace.progress.task(f"reading {path.name}") as task:
                diff_id = index_layer(workspace.store, counted(self.blob(0), task))
            if identity_of(path.stat()) != identity:
                raise Unavailable(f"{path} changed while it was read", hint="try again once it is written")
            _LAYER.remember(workspace.store, identity, diff_id)
            view = indexed_view(workspace, [diff_id])
        assert view
        config = {
            "os": "linux",
            "architecture": _architecture(view),
            "config": {"Env": self._variables(view)},
            "rootfs": {"type": "layers", "diff_ids": [diff_id]},
        }
        self.config_bytes = json.dumps(config).encode()

    def blob(self, position: int) -> Iterator[bytes]:
        """Yield all its files as a tar."""
        return in_chunks(self._pieces())

    def copy_out(self, path: str) -> bytes:
        """Return one small file."""
        return start_of(self._path, path, _MAX_COPIED_BYTES)

    def _pieces(self) -> Iterator[bytes]:
        inodes = 0
        for path, entry, content, first_name in packed_paths(pseudo_file(self._path), {}):
            if first_name:
                yield tar_headers.hard_link_header(_as_no_whiteout(path), _as_no_whiteout(first_name), entry.mode)
                continue
            inodes += 1
            yield tar_headers.header(_as_no_whiteout(path), entry)
            if entry.kind is Kind.FILE:
                yield from content
                yield tar_headers.padding(entry.size)
        # A line break in a symlink's target could pass for further lines of the list.
        if inodes != inode_count(self._path):
            raise Unreadable(f"unsquashfs lists {inodes} files, and it says that it has {inode_count(self._path)}")
        yield tar_headers.END

    def _variables(self, view: View) -> list[str]:
        entry = view.stat("/etc/environment")
        if entry is None or entry.kind is not Kind.FILE:
            return []
        text = self.copy_out(view.resolve("/etc/environment")).decode(errors="replace")
        return [line for line in text.split("\n") if "=" in line and not line.startswith("#")]


def open_squashfs(workspace: Workspace, name: str) -> Image:
    """Open a squashfs, ours or enroot's. All of it is read, unless it is untouched since the last time."""
    if not os.path.isfile(name):
        raise NotFound(f"{name}: there is no such file")
    try:
        return Image(workspace, name, SquashfsSource(workspace, Path(name)))
    except Unreadable as error:
        raise Unreadable(f"{name} is no whole squashfs: {error.message}", hint="pull or export it again") from None


def _as_no_whiteout(path: str) -> str:
    """In a squashfs such a name is a file like any other, while in a layer it would hide itself."""
    return path.replace("/.wh.", "/\\.wh.")


def _architecture(view: View) -> str:
    """Return the processor that most of its first programs are for."""
    binaries = [path for path, entry in view.entries.items() if entry.traits & Trait.BINARY.value]
    binaries.sort(key=lambda path: not path.startswith(("/usr/bin/", "/bin/")))
    facts = filter(None, map(view.binary, binaries[:_BINARIES_ASKED]))
    platforms = {machine: platform for platform, machine in MACHINES.items()}
    counts = collections.Counter(platforms[each.machine] for each in facts if each.machine in platforms)
    return max(counts, key=counts.__getitem__, default="unknown").removeprefix("linux/")
