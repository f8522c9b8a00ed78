"""Reads and writes a lock's file, and refuses one that is damaged."""

from __future__ import annotations

import contextlib
import graphlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import MergeConflict, read_text, write_atomically
from imagebuilder.common.text import COMMIT, FRONTEND_ARGUMENT, NOT_AN_ADDRESS, VARIABLE
from imagebuilder.common.toml import TomlFile, convert
from imagebuilder.model.formats import require_format
from imagebuilder.model.hardware import HARDWARE, faults_of
from imagebuilder.model.lock import FORMAT, ComponentPin, Lock, SourcePin
from imagebuilder.model.target import BUILT_KINDS

MAX_LOCK_BYTES = 32 * 2**20
_HEADER = "# Written by `imagebuilder lock`. Commit it; to change it, edit the target or use `lock --update`.\n"
# Every change of a lock changes this line, so git cannot join two of them into pins that were never resolved together.
# It is a comment, because a field would count in the digest.
_DIGEST_LINE = "# Digest: "
_CASELESS_KEYS = {
    *("commit", "declared-commit", "target", "hardware", "platform", "gpu-arch", "name", "distribution", "needs"),
}


def read_lock(path: str | Path) -> Lock:
    """Read a lock file, as `parse_lock` does."""
    path = Path(path)
    return parse_lock(read_text(path, MAX_LOCK_BYTES), path)


def parse_lock(text: str, path: Path) -> Lock:
    """Parse a lock, and refuse one that is damaged or of another format. `path` is for errors."""
    file = TomlFile(path, text)
    require_format(path, file.data, FORMAT, kind="lock", written_by="lock")
    lock = convert(_in_lower_case(file.data), Lock, file.locate)
    if lock.described_arch is None and lock.hardware not in HARDWARE:
        raise BadInput(f"{file.locate(['hardware'])}: unknown hardware {lock.hardware!r}", hint="upgrade imagebuilder")
    wrong_hardware = (fault for _, fault in faults_of(lock.built_for))
    problems = itertools.chain(wrong_hardware, _words_that_are_not_text(lock), _wrong_orders(lock), _gaps(lock))
    if problem := next(problems, None):
        raise BadInput(f"{path}: {problem}", hint="restore the lock from version control, or delete it and lock again")
    return lock


def was_edited(path: Path, lock: Lock) -> bool:
    """Return whether the lock that was read from a file is not the one that was written, if the file tells."""
    stated = re.findall(rf"(?m)^{_DIGEST_LINE}(\S+)", read_text(path, MAX_LOCK_BYTES))
    return any(digest.lower() != lock.digest for digest in stated)


def _in_lower_case(value: Any, key: str = "") -> Any:
    """Return parsed data with its hashes and our own names in lower case."""
    if isinstance(value, dict):
        return _table_in_lower_case(value, key)
    if isinstance(value, list):
        return [_in_lower_case(item, key) for item in value]
    if not isinstance(value, str):
        return value
    lowered = value.lower()
    is_hash = lowered.startswith("sha256:") or (key == "ref" and COMMIT.fullmatch(lowered))
    if is_hash or key in _CASELESS_KEYS:
        return lowered
    return value


def _table_in_lower_case(table: dict[str, Any], key: str) -> dict[str, Any]:
    # Two components that differ only in case stay as they are, and are refused.
    if key == "components" and len(set(map(str.lower, table))) == len(table):
        table = {name.lower(): pin for name, pin in table.items()}
    lowered = dict(table)
    for name, value in table.items():
        if name not in ("env", "args"):  # These hold the user's own text.
            lowered[name] = _in_lower_case(value, name)
    return lowered


def _words_that_are_not_text(lock: Lock) -> Iterator[str]:
    """Yield what BuildKit or git would take for an instruction.

    A lock can be built as it is, with no target that has refused these.
    """
    for name, pin in lock.components.items():
        if pin.build:
            for argument in pin.build.args:
                if not VARIABLE.fullmatch(argument) or argument == FRONTEND_ARGUMENT:
                    yield f"{argument!r} cannot be a build argument of {name}"
        for url in _git_urls(pin):
            if NOT_AN_ADDRESS.search(url):
                yield f"{url!r}, a source of {name}, is not a URL or a path"


def _sources(pin: ComponentPin) -> list[SourcePin]:
    if pin.build:
        return [pin, *pin.build.further_sources()]
    return [pin]


def _git_urls(pin: ComponentPin) -> Iterator[str]:
    for source in _sources(pin):
        if source.git:
            yield source.git.url
            yield from (submodule.url for submodule in source.git.submodules)


def _wrong_orders(lock: Lock) -> Iterator[str]:
    """Yield what is wrong with the order of the variables, the arguments or the builds."""
    if lock.env_order and sorted(lock.env_order) != sorted(lock.env):
        yield "env-order does not list the variables of env"
    for name, pin in lock.components.items():
        if pin.build and pin.build.args_order and sorted(pin.build.args_order) != sorted(pin.build.args):
            yield f"args-order does not list the build arguments of {name}"
        if pin.build and not lock.components.keys() >= set(pin.build.needs):
            yield f"{name} needs a component that the lock lacks"
    try:
        lock.build_order()
    except graphlib.CycleError:
        yield "its components need each other"


def _gaps(lock: Lock) -> Iterator[str]:
    """Yield what a lock lacks though nothing is pending. `verify` would have less to compare."""
    if lock.pending:
        return
    if not lock.base.id or not lock.base.diff_ids:
        yield "the base has no pin"
    wheels = list(lock.packages)
    for name, pin in lock.components.items():
        if not _is_complete(pin):
            yield f"component {name} has no complete pin"
        if pin.wheel:
            wheels.append(pin.wheel)
        if pin.build:
            wheels += pin.build.packages
    for wheel in wheels:
        if not (wheel.version and wheel.filename and wheel.sha256 and wheel.contents):
            yield f"the wheel of {wheel.name} has no complete pin"
    if wheels and not lock.base.python:
        yield "it has wheels, and the base has no Python"


def _is_complete(pin: ComponentPin) -> bool:
    origins = {"git": pin.git, "wheel": pin.wheel, "sdist": pin.sdist, "archive": pin.file}
    if pin.kind != "base" and not origins[pin.kind]:
        return False
    if bool(pin.build) != (pin.kind in BUILT_KINDS):
        return False
    for source in _sources(pin):
        if (source.git and not source.git.commit) or (source.file and not source.file.sha256):
            return False
    if pin.build and not all(file.sha256 for file in pin.build.rust):
        return False
    return pin.sdist is None or bool(pin.sdist.sha256 and pin.sdist.filename)


def lock_text(lock: Lock) -> str:
    """Return the text of a lock's file."""
    import tomli_w

    body = tomli_w.dumps(msgspec.to_builtins(lock, order="deterministic"))
    return f"{_HEADER}{_DIGEST_LINE}{lock.digest}\n{body}"


def write_lock(path: Path, lock: Lock) -> None:
    """Write the lock. A file that already says the same is left untouched."""
    with contextlib.suppress(MergeConflict):
        if path.exists() and read_lock(path) == lock and not was_edited(path, lock):
            return
    text = lock_text(lock)
    parse_lock(text, path)  # a file that cannot be read back could not be repaired by locking again
    write_atomically(path, text)
