"""The compile cache's entries, their keys, and running the real compiler."""

from __future__ import annotations

import hashlib
import marshal
import os
import signal
import sys
import zlib

TYPE_CHECKING = False  # `typing` would double the cost of each call of a compiler.
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, NoReturn

HOME = "/.imagebuilder-build"
CACHE = "/.imagebuilder-cache"
_LARGE_FILE = 2**20


class Uncacheable(Exception):
    """We cannot name all that this call reads or writes, so the compiler just runs."""


def moved(compiler: str) -> str:
    """Where the real compiler is, once a stand-in has its place."""
    folder, name = os.path.split(compiler)
    return f"{folder}/.real-{name}"


def environment() -> dict[str, str]:
    """As we were started with. Python adds a locale to its own, which would change the compiler's messages."""
    with open("/proc/self/environ", "rb") as file:
        pairs = (entry.partition("=") for entry in os.fsdecode(file.read()).split("\0"))
    return {name: value for name, _, value in pairs if name}


def become(program: str, argv: list[str], env: dict[str, str]) -> NoReturn:
    """Replace this process with the compiler."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvpe(program, argv, env)


def end_as(status: int) -> NoReturn:
    """End as the compiler did, so that a kill for lack of memory is still seen as one."""
    if status < 0:
        os.kill(os.getpid(), -status)
    sys.exit(status)


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def write(path: str, content: bytes) -> None:
    """Whole or not at all, and never through a link."""
    partial = f"{path}.{os.urandom(6).hex()}.partial"
    try:
        with open(partial, "wb") as file:
            file.write(content)
        os.replace(partial, path)
    finally:
        if os.path.exists(partial):
            os.unlink(partial)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def key_of(facts: object) -> str:
    """The base is in every key, for the shared libraries and settings that its compilers load."""
    return digest(read(f"{HOME}/base") + ascii(facts).encode())


def file_digest(path: str) -> str:
    """A large file, such as a compiler, is read once for as long as it stays untouched."""
    stat = os.stat(path)
    if stat.st_size < _LARGE_FILE:
        return digest(read(path))
    key = key_of([os.path.abspath(path), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
    known: str | None = load(key)
    if known is None:
        known = digest(read(path))
        keep(key, known)
    return known


def named_files(words: Iterable[str]) -> list[str]:
    """The files that options name, as in `-fplugin=FILE` or `-Wa,FILE`."""
    pieces = {piece for word in words for piece in (word, *word.replace(",", "=").split("="))}
    return sorted(filter(os.path.isfile, pieces))


def load(key: str) -> Any:
    """None if the entry is missing or damaged."""
    path = f"{CACHE}/{key}"
    try:
        value = marshal.loads(zlib.decompress(read(path)))
        os.utime(path)
    except (OSError, ValueError, EOFError, zlib.error):
        return None
    return value


def keep(key: str, value: Any) -> None:
    """A cache that is full must not fail the build."""
    try:
        write(f"{CACHE}/{key}", zlib.compress(marshal.dumps(value), 1))
    except OSError:
        return
