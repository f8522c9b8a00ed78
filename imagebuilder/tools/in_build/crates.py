"""The cache in front of rustc, for the libraries that a project depends on.

The project's own crates are always compiled, since a macro may read any file of the project
without saying so.
"""

from __future__ import annotations

import glob
import os
import re
import subprocess
import sys

from . import entries
from .entries import Uncacheable

_CHANGES_EACH_TIME = ("CARGO_MAKEFLAGS", "CARGO_BUILD_JOBS")
_UNFORESEEABLE = ("target-cpu=native", "incremental=", "save-temps", "profile-use")


def main(_own_path: str) -> None:
    """Restore a crate from the cache, or compile it. cargo calls this with rustc's command line."""
    argv = sys.argv[1:]
    env = entries.environment()
    try:
        call = _RustcCall(argv, env)
        key = call.key()
        is_restored = call.restore(key)
    except (Uncacheable, OSError, ValueError, subprocess.CalledProcessError):
        entries.become(argv[0], argv, env)
    if is_restored:
        entries.end_as(0)
    entries.end_as(call.compile(key))


class _RustcCall:
    """A call that compiles a dependency into a library. Any other raises Uncacheable."""

    def __init__(self, argv: list[str], env: dict[str, str]) -> None:
        self.argv = argv
        self.env = env
        # cargo silences the lints of crates that are not the project's own.
        is_a_dependency = "--cap-lints" in argv and "CARGO_MANIFEST_DIR" in env
        is_a_library = self._values("--crate-type") in (["lib"], ["rlib"])
        if not is_a_dependency or not is_a_library:
            raise Uncacheable
        if not os.path.isdir(entries.CACHE) or any(map(_is_unforeseeable, argv)):
            raise Uncacheable
        # Unless each of these is given just once, ValueError has `main` run rustc without the cache.
        (self.folder,) = self._values("--out-dir")
        (name,) = self._values("--crate-name")
        (suffix,) = (value.partition("=")[2] for value in self._values("-C") if value.startswith("extra-filename="))
        self.stem = name + suffix

    def key(self) -> str:
        """Return a key that covers rustc, its arguments and variables, and the crate's files."""
        version = subprocess.run([self.argv[0], "-vV"], env=self.env, capture_output=True, check=True).stdout
        own_folders = filter(None, (self.env["CARGO_MANIFEST_DIR"], self.env.get("OUT_DIR")))
        files = [*entries.named_files(self.argv), *self._static_libraries()]
        for folder in own_folders:
            files += sorted(f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)
        variables = sorted(filter(_is_part_of_the_key, self.env))
        return entries.key_of(
            {
                "rustc": version,
                "words": [os.getcwd(), *self.argv],
                "variables": {name: self.env[name] for name in variables},
                "files": [(path, entries.file_digest(path)) for path in files],
            }
        )

    def restore(self, key: str) -> bool:
        """Write an entry's files if all that rustc read is unchanged, and return whether it was."""
        entry = entries.load(key)
        if entry is None:
            return False
        made, inputs_then, messages = entry
        if inputs_then != self._state_of_inputs(made[f"{self.stem}.d"]):
            return False
        for name, content in made.items():
            entries.write(f"{self.folder}/{name}", content)
        sys.stderr.buffer.write(messages)
        return True

    def compile(self, key: str) -> int:
        """Run rustc, keep what it made, and return its status."""
        messages = []
        with subprocess.Popen(self.argv, env=self.env, stderr=subprocess.PIPE, close_fds=False) as rustc:
            assert rustc.stderr
            # Messages are passed on as they come, since cargo starts other crates on one of them.
            for line in rustc.stderr:
                messages.append(line)
                sys.stderr.buffer.write(line)
                sys.stderr.flush()
        paths = glob.glob(f"{glob.escape(self.folder)}/*{self.stem}.*")
        made = {os.path.basename(path): entries.read(path) for path in paths if os.path.isfile(path)}
        if rustc.returncode == 0 and f"{self.stem}.d" in made:
            inputs = self._state_of_inputs(made[f"{self.stem}.d"])
            entries.keep(key, (made, inputs, b"".join(messages)))
        return rustc.returncode

    def _state_of_inputs(self, dependency_file: bytes) -> list[str | None]:
        """Return the present hash of each file, and value of each variable, that rustc said it read."""
        text = os.fsdecode(dependency_file)
        state: list[str | None] = []
        for escaped in re.findall(r"(?m)^([^#\n].*):$", text):
            path = escaped.replace("\\ ", " ")
            if os.path.isfile(path):
                state.append(entries.file_digest(path))
            else:
                state.append(None)
        state += [self.env.get(name) for name in re.findall(r"(?m)^# env-dep:([^=\n]+)", text)]
        return state

    def _static_libraries(self) -> list[str]:
        """Return the static libraries, which rustc copies into the library that it makes."""
        folders = [value.rpartition("=")[2] for value in self._values("-L")]
        paths = []
        for value in self._values("-l"):
            kind, _, name = value.partition("=")
            if not kind.startswith("static"):
                continue
            candidates = [f"{folder}/lib{name}.a" for folder in folders]
            found = list(filter(os.path.isfile, candidates))
            if not found:
                raise Uncacheable
            paths += found
        return paths

    def _values(self, option: str) -> list[str]:
        """Return the word after each use of an option."""
        return [self.argv[index + 1] for index, word in enumerate(self.argv[:-1]) if word == option]


def _is_unforeseeable(word: str) -> bool:
    return word.startswith("@") or any(part in word for part in _UNFORESEEABLE)


def _is_part_of_the_key(variable: str) -> bool:
    if variable in _CHANGES_EACH_TIME:
        return False
    return variable.startswith(("CARGO_", "RUSTC_")) or variable == "OUT_DIR"
