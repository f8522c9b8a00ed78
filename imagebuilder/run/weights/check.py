"""Refusing a model's folder that lacks a shard, or is not what its lock says."""

from __future__ import annotations

import json
import os
import posixpath
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import msgspec

from imagebuilder.common.progress import Progress
from imagebuilder.model.model_lock import ModelLock
from imagebuilder.model.result import InputFile
from imagebuilder.run.inputs.hashes import hash_files, require_all
from imagebuilder.run.inputs.stamps import ITSELF, Stamp, list_files
from imagebuilder.run.job import WrongNode
from imagebuilder.run.weights import kinds
from imagebuilder.run.weights.layouts import model_folder
from imagebuilder.run.weights.links import real_files

NOT_THE_MODEL = (".git", ".cache")
"""What git and `hf download --local-dir` keep among a model's files."""
_POINTER = b"version https://git-lfs.github.com/spec/"
_MOST_POINTER_BYTES = 1024
_FAULTS_SHOWN = 10


class WrongWeights(WrongNode):
    """A model's folder is incomplete, or differs from its lock. That says nothing about the image."""


class FoundModel(msgspec.Struct):
    """A model's own folder, which has passed its checks."""

    folder: str
    real_files: dict[str, str]
    """Where each file really lies, if the folder has links."""


def find_model(source: str, model: str, lock: ModelLock | None, progress: Progress | None = None) -> FoundModel:
    """Find a model in the folder that the site names for it, and check it."""
    if lock:
        folder = model_folder(source, lock.name, lock.commit)
    else:
        folder = model_folder(source, model, None)
    paths = check_folder(folder, lock, progress)
    return FoundModel(str(folder), real_files(folder, paths))


def check_folder(folder: Path, lock: ModelLock | None, progress: Progress | None = None) -> list[str]:
    """Refuse a folder that is incomplete or differs from the lock. Return the paths of its files."""
    stamps = list_files(folder, skip=NOT_THE_MODEL)
    usable = _without_pointers(folder, stamps)
    if lock is None:
        _refuse_incomplete(folder, usable)
        return list(stamps)
    # Names and sizes come first, as hashing may take minutes.
    sizes = {_path_in_lock(folder, path): stamp.size for path, stamp in usable.items()}
    faults = _wrong_sizes(folder, lock, sizes)
    if ITSELF not in stamps:
        faults += [_missing(folder, path) for path in missing_files(lock, sizes)]
        faults += _missing_shards(folder, sizes)
    _refuse_faults(folder, lock, faults)
    _require_locked_hashes(folder, lock, require_all(folder, hash_files(folder, usable, progress)))
    return list(stamps)


def usable_files(folder: Path) -> dict[str, Stamp]:
    """Return a folder's files, without the pointers that a clone keeps for large files that were not pulled."""
    return _without_pointers(folder, list_files(folder, skip=NOT_THE_MODEL))


def _without_pointers(folder: Path, stamps: Mapping[str, Stamp]) -> dict[str, Stamp]:
    small = [path for path, stamp in stamps.items() if stamp.size <= _MOST_POINTER_BYTES]
    pointers = {path for path in small if _is_pointer(folder / path)}
    return {path: stamp for path, stamp in stamps.items() if path not in pointers}


def _require_locked_hashes(folder: Path, lock: ModelLock, files: Iterable[InputFile]) -> None:
    faults = []
    for file in files:
        path = _path_in_lock(folder, file.path)
        if path in lock.files and lock.files[path].sha256 != file.sha256:
            faults.append(_differs(folder, file.path))
    _refuse_faults(folder, lock, faults)


def missing_files(lock: ModelLock, present: Collection[str]) -> list[str]:
    """Return the locked files that a folder needs, beyond those that it has."""
    weights = [path for path in present if path in lock.files and kinds.is_weights(path)]
    preferred = kinds.preferred_weights(lock.files)
    # A projector or a vocoder in a folder of its own is not another format of the model.
    has_main_weights = any("/" not in path or path in preferred for path in weights)
    if not has_main_weights:
        weights += preferred
    return [path for path in kinds.needed_files(lock.files, weights) if path not in present]


def _path_in_lock(folder: Path, path: str) -> str:
    if path == ITSELF:  # The site names one file, such as a GGUF.
        return folder.name
    return path


def _wrong_sizes(folder: Path, lock: ModelLock, sizes: Mapping[str, int]) -> list[str]:
    """Describe the files that the lock does not have, or has in another size."""
    faults = []
    for path, size in sorted(sizes.items()):
        if path in lock.files:
            if size != lock.files[path].size:
                faults.append(_differs(folder, path))
        elif kinds.is_code(path):
            faults.append(f"{path} is code that the lock does not have")
        elif kinds.affects_model(path) or folder.is_file():
            faults.append(f"{path} is not in the lock, and a server might load it")
    return faults


def _differs(folder: Path, path: str) -> str:
    file = folder / path
    if file.is_symlink():
        return f"{path} differs; it is a link to {os.path.realpath(file)}"
    return f"{_path_in_lock(folder, path)} differs"


def _refuse_faults(folder: Path, lock: ModelLock, faults: list[str]) -> None:
    if faults:
        message = _listed(f"{folder} is not {lock.hub}:", faults)
        hint = f"move wrong files away, then run `imagebuilder fetch {lock.ref}`"
        raise WrongWeights(message, hint=hint)


def _refuse_incomplete(folder: Path, present: Collection[str]) -> None:
    """Refuse a download that stopped half-way.

    A folder with none of the shards may be meant for its tokenizer, or for a server's dummy weights.
    """
    if faults := _missing_shards(folder, present):
        raise WrongWeights(_listed(f"the model in {folder} is incomplete:", faults), hint="finish its download")


def _missing_shards(folder: Path, present: Collection[str]) -> list[str]:
    """Describe the files that a safetensors index names and the folder lacks, if it has some of them."""
    faults = []
    for index in _indexes(present):
        shards = _shards_in(folder, index)
        # A link that leads nowhere shows that the shard was once there.
        if any(shard in present or (folder / shard).is_symlink() for shard in shards):
            faults += [_missing(folder, shard) for shard in shards if shard not in present]
    return faults


def _indexes(paths: Iterable[str]) -> list[str]:
    return sorted(path for path in paths if path.endswith(".safetensors.index.json") and kinds.affects_model(path))


def _shards_in(folder: Path, index: str) -> list[str]:
    """Return the files that an index names. One that cannot be read is left for the server to refuse."""
    try:
        names = set(json.loads((folder / index).read_bytes())["weight_map"].values())
        return sorted(posixpath.normpath(posixpath.join(posixpath.dirname(index), name)) for name in names)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []


def _is_pointer(file: Path) -> bool:
    try:
        return file.stat().st_size <= _MOST_POINTER_BYTES and file.read_bytes().startswith(_POINTER)
    except OSError:
        return False


def _missing(folder: Path, path: str) -> str:
    if _is_pointer(folder / path):
        return f"{path} is only a Git LFS pointer; `git lfs pull` gets the file"
    return f"{path} is missing"


def _listed(heading: str, faults: list[str]) -> str:
    faults = list(dict.fromkeys(faults))
    lines = [heading, *faults[:_FAULTS_SHOWN]]
    if len(faults) > _FAULTS_SHOWN:
        lines.append(f"and {len(faults) - _FAULTS_SHOWN} more")
    return "\n  ".join(lines)
