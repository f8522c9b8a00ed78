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
    """Return where the real compiler is, once a stand-in has its place."""
    folder, name = os.path.split(compiler)
    return f"{folder}/.real-{name}"


def environment() -> dict[str, str]:
    """Return the environment that we were started with.

    Python adds a locale to `os.environ`, which would change the compiler's messages.
    """
    env = {}
    for entry in os.fsdecode(read("/proc/self/environ")).split("\0"):
        name, _, value = entry.partition("=")
        if name:
            env[name] = value
    return env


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
    """Return a file's content."""
    with open(path, "rb") as file:
        return file.read()


def write(path: str, content: bytes) -> None:
    """Write a file whole or not at all, and never through a link."""
    partial = f"{path}.{os.urandom(6).hex()}.partial"
    try:
        with open(partial, "wb") as file:
            file.write(content)
        os.replace(partial, path)
    finally:
        if os.path.exists(partial):
            os.unlink(partial)


def digest(content: bytes) -> str:
    """Return the SHA-256 of some bytes, in hex."""
    return hashlib.sha256(content).hexdigest()


def key_of(facts: object) -> str:
    """Return the key for some facts.

    The base is in every key, for the shared libraries and settings that its compilers load.
    """
    return digest(read(f"{HOME}/base") + ascii(facts).encode())


def file_digest(path: str) -> str:
    """Return a file's hash. A large one, such as a compiler, is read again only if it is touched."""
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
    """Return the files that options name, as in `-fplugin=FILE` or `-Wa,FILE`."""
    candidates = set()
    for word in words:
        candidates.add(word)
        candidates.update(word.replace(",", "=").split("="))
    return sorted(filter(os.path.isfile, candidates))


def load(key: str) -> Any:
    """Return an entry of the cache, or None if it is missing or damaged."""
    path = f"{CACHE}/{key}"
    try:
        value = marshal.loads(zlib.decompress(read(path)))
        os.utime(path)  # step.sh deletes the entries that have not been used for two weeks.
    except (OSError, ValueError, EOFError, zlib.error):
        return None
    return value


def keep(key: str, value: Any) -> None:
    """Store an entry, if that can be done. A cache that is full must not fail the build."""
    try:
        write(f"{CACHE}/{key}", zlib.compress(marshal.dumps(value), 1))
    except OSError:
        return
