"""The packs of bytecode that a node keeps, in a folder for each image. Each is named by its hash."""

from __future__ import annotations

import os
from pathlib import Path

from imagebuilder.common.digests import digest_of, hex_of
from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import write_atomically
from imagebuilder.model.result import ImageRecord
from imagebuilder.model.settings import cache_folder
from imagebuilder.run.bytecode import in_container
from imagebuilder.run.inputs.hashes import hash_files
from imagebuilder.run.inputs.stamps import list_files


def loading_prelude() -> str:
    """Return the lines that make a Python script load from the packs, in a container that has no hook."""
    source = Path(in_container.__file__).read_text()
    return f"""
import sys
sys.path[:] = filter(None, sys.path)
if sys.version_info >= (3, 8):
    kept = dict(__name__="kept")
    exec({source!r}, kept)
    kept["install"](lambda path, size: None)
"""


def name_for_packs(image: ImageRecord) -> str:
    """Return the name of an image's folder. Only verify proves that the files which ran are those of the ID."""
    if image.verified:
        return hex_of(image.image_id)
    return f"{hex_of(image.image_id)}-unverified"


def checked_packs(image: str) -> str | None:
    """Return the folder of an image's packs, without any that has changed. None if there is none to use."""
    folder = _folder_of(image)
    try:
        os.utime(folder)  # For `prune`.
        # A hidden file is a pack that another run is still writing.
        stamps = {name: stamp for name, stamp in list_files(folder).items() if not name.startswith(".")}
        whole = {file.path for file in hash_files(folder, stamps).files if file.path == hex_of(file.sha256)}
        for name in stamps.keys() - whole:
            (folder / name).unlink()
    except (OSError, BadInput):
        return None
    if not whole:
        return None
    return str(folder)


def make_folder_for_packs(image: str) -> str:
    """Return the folder for an image's packs, which may be new."""
    folder = _folder_of(image)
    folder.mkdir(parents=True, exist_ok=True)
    return str(folder)


def keep_pack(image: str, pack: Path) -> None:
    """Add a pack to those of an image."""
    content = pack.read_bytes()
    write_atomically(_folder_of(image) / hex_of(digest_of(content)), content)


def _folder_of(image: str) -> Path:
    return cache_folder() / "bytecode" / image
