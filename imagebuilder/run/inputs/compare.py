"""Saying how an input differs from its record, file by file."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from imagebuilder.common.digests import short
from imagebuilder.common.progress import Progress
from imagebuilder.model.result import InputFile, InputRecord
from imagebuilder.run.inputs.hashes import hash_files, hash_folder
from imagebuilder.run.inputs.paths import NO_PART_OF_WEIGHTS
from imagebuilder.run.inputs.stamps import ITSELF, stamp_of
from imagebuilder.run.weights.kinds import affects_model


def differences(root: Path, expected: Iterable[InputFile], found: Iterable[InputFile]) -> list[str]:
    """Return a sentence for each file that is not the same in both lists."""
    # A mount's record has a path twice if two nodes read different files there.
    wanted: dict[str, list[str]] = {}
    for file in expected:
        wanted.setdefault(file.path, []).append(file.sha256)
    present = {file.path: file.sha256 for file in found}
    sentences = []
    for path in sorted(wanted.keys() | present.keys()):
        if path not in present:
            sentences.append(f"{root / path} is missing")
        elif path not in wanted:
            sentences.append(f"{root / path} is extra")
        elif present[path] not in wanted[path]:
            sentences.append(f"{root / path} has the hash {short(present[path])}, not {short(wanted[path][0])}")
    return sentences


def whole_differences(root: Path, record: InputRecord, found: Iterable[InputFile]) -> list[str]:
    """Return the `differences` of weights or a script from their record.

    A locked model's README and pictures do not count, since a clone has them and a download does not.
    """
    if not record.hub:
        return differences(root, record.files, found)
    return differences(root, filter(_is_loaded, record.files), filter(_is_loaded, found))


def _is_loaded(file: InputFile) -> bool:
    return file.path == ITSELF or affects_model(file.path)


def differing_files(root: Path, record: InputRecord, progress: Progress | None = None) -> list[str]:
    """Return a sentence for each file at `root` that is not as recorded.

    If the record has only the files that were read, no other is looked at.
    """
    if record.whole and root.exists():
        return differences(root, record.files, hash_folder(root, progress, skip=NO_PART_OF_WEIGHTS))
    stamps = {}
    for file in record.files:
        if stamp := stamp_of(root / file.path):
            stamps[file.path] = stamp
    return differences(root, record.files, hash_files(root, stamps, progress).files)
