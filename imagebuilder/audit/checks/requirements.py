"""pip's options and requirements, on a command line or in a file."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from imagebuilder.audit.findings import Place
from imagebuilder.audit.shell.calls import Call, names, split_options, values_of
from imagebuilder.audit.words import OPEN, Word, known_tail
from imagebuilder.common.text import canonical

INDEXES = ("-i", "--index-url", "--extra-index-url", "--index", "--default-index")
LINKS = ("-f", "--find-links")
REQUIREMENTS = ("-r", "--requirement", "--requirements")
CONSTRAINTS = ("-c", "--constraint", "--constraints", "--override", "--overrides")
VALUED = frozenset({*INDEXES, *LINKS, *REQUIREMENTS, *CONSTRAINTS}) | names(
    """
    -e --editable -t --target --prefix --root --src -d --dest -w --wheel-dir --trusted-host --cache-dir --timeout
    --default-timeout --retries --resume-retries --proxy --cert --log --platform --python-version --implementation
    --abi --no-binary --only-binary --upgrade-strategy --progress-bar --root-user-action -C --config-settings
    --config-setting --global-option --build-option --use-feature --use-deprecated --report --exists-action --group
    --extra -p --python --index-strategy --prerelease --torch-backend --link-mode --python-platform --exclude-newer
    --resolution -P --upgrade-package --reinstall-package --refresh-package --no-build-isolation-package
    --build-constraint --build-constraints --allow-insecure-host --keyring-provider --excludes --directory --project
    --hash --with --from
    """
)
IS_A_FILE = re.compile(r"^[.~]|/|\.(whl|zip|tar\.gz|tgz)$|\*\.")
_REQUIREMENT = re.compile(r"([A-Za-z0-9][\w.\ue000-\ue1ff-]*)\s*(?:\[[^\]]*\])?\s*\(?([=<>!~][^;]*)?(;.*)?")
_EXACT = re.compile(r"(?:^|,)\s*===?\s*([^\s,*)]+)\s*(?:,|\)|$)")
_DEEPEST_INCLUDE = 6

FindFile = Callable[[Call, Word], Word | None]
"""The text of a requirement file and where it starts, if it is among the audited files."""


class Requirement(NamedTuple):
    """A package that is asked for by name."""

    name: str
    version: str | None
    """The exact pin, if it has one."""
    word: Word


@dataclass
class RequirementFile:
    """What a requirement file holds, with the files that it includes."""

    requirements: list[Requirement] = field(default_factory=list)
    addresses: list[Word] = field(default_factory=list)
    indexes: list[Word] = field(default_factory=list)
    constrained: set[str] = field(default_factory=set)
    missing: list[Word] = field(default_factory=list)
    """The files that it includes and we do not have."""


def requirement_of(word: Word) -> Requirement | None:
    """Parse a requirement. Return None for a file, an address, or a word that is too little known."""
    parsed = _parsed(word.text)
    if parsed is None:
        return None
    return Requirement(*parsed, word)


@lru_cache(maxsize=8192)
def _parsed(text: str) -> tuple[str, str | None] | None:
    """Return a requirement's name and its exact version."""
    if IS_A_FILE.search(text.partition(";")[0]):
        return None
    match = _REQUIREMENT.fullmatch(text)
    if not match:
        return None
    name, specifier, _marker = match.groups("")
    if not specifier and OPEN in name and not known_tail(name):  # `name${SPEC}` may be pinned.
        return None
    if exact := _EXACT.search(specifier):
        return canonical(name), exact[1]
    return canonical(name), None


def read_requirements(call: Call, name: Word, find_file: FindFile) -> RequirementFile | None:
    """Read a requirement file that a call names. Return None if we do not have it."""
    return _read(call, name, find_file, set(), 0)


def _read(call: Call, name: Word, find_file: FindFile, seen: set[Place], depth: int) -> RequirementFile | None:
    if (content := find_file(call, name)) is None:
        return None
    file = RequirementFile()
    if content.place in seen or depth > _DEEPEST_INCLUDE:
        return file
    seen.add(content.place)
    for word, requirement in _entries(content.text, content.place):
        if requirement:
            file.requirements.append(requirement)
        elif not word.text.startswith("-"):
            file.addresses.append(word)
        else:
            options, _ = split_options([word.with_text(part) for part in word.text.split()], VALUED)
            file.indexes += values_of(options, *INDEXES, *LINKS)
            file.addresses += values_of(options, "-e", "--editable")
            for included in values_of(options, *REQUIREMENTS, *CONSTRAINTS):
                beside = name.with_text(posixpath.join(posixpath.dirname(name.text), included.text))
                inner = _read(call, beside, find_file, seen, depth + 1)
                _include(file, inner, included, constraints=bool(values_of(options, *CONSTRAINTS)))
    return file


def _include(file: RequirementFile, inner: RequirementFile | None, name: Word, *, constraints: bool) -> None:
    if inner is None:
        file.missing.append(name)
    elif constraints:
        file.constrained |= {each.name for each in inner.requirements if each.version}
    else:
        file.requirements += inner.requirements
        file.addresses += inner.addresses
        file.indexes += inner.indexes
        file.constrained |= inner.constrained
        file.missing += inner.missing


@lru_cache(maxsize=256)
def _entries(text: str, start: Place) -> list[tuple[Word, Requirement | None]]:
    """Return the lines of a requirement file, without comments and lines that hold a hash."""
    entries = []
    for number, written in enumerate(text.split("\n"), start.line):
        line = written.partition(" #")[0].strip(" \t\\")
        if line and not line.startswith("#") and "--hash" not in line:
            word = Word(line, Place(start.path, number))
            entries.append((word, requirement_of(word)))
    return entries
