"""The cache in front of rustc, for the libraries that a project depends on.

The project's own crates are always compiled, since a macro may read any file of the project without saying so.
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
    """cargo calls this with rustc's command line."""
    argv, env = sys.argv[1:], entries.environment()
    try:
        call = _RustcCall(argv, env)
        key = call.key()
        is_restored = call.restore(key)
    except (Uncacheable, OSError, ValueError, subprocess.CalledProcessError):
        entries.become(argv[0], argv, env)
    entries.end_as(0 if is_restored else call.compile(key))


class _RustcCall:
    def __init__(self, argv: list[str], env: dict[str, str]) -> None:
        self.argv, self.env = argv, env
        is_a_dependency = "--cap-lints" in argv and "CARGO_MANIFEST_DIR" in env
        is_a_library = self._values("--crate-type") in (["lib"], ["rlib"])
        is_unforeseeable = any(word.startswith("@") or any(part in word for part in _UNFORESEEABLE) for word in argv)
        if not (is_a_dependency and is_a_library and os.path.isdir(entries.CACHE)) or is_unforeseeable:
            raise Uncacheable
        (self.folder,) = self._values("--out-dir")
        (name,) = self._values("--crate-name")
        (suffix,) = (value.partition("=")[2] for value in self._values("-C") if value.startswith("extra-filename="))
        self.stem = name + suffix

    def key(self) -> str:
        version = subprocess.run([self.argv[0], "-vV"], env=self.env, capture_output=True, check=True).stdout
        own_folders = filter(None, (self.env["CARGO_MANIFEST_DIR"], self.env.get("OUT_DIR")))
        files = [*entries.named_files(self.argv), *self._static_libraries()]
        for folder in own_folders:
            files += sorted(f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)
        variables = [name for name in self.env if name.startswith(("CARGO_", "RUSTC_")) or name == "OUT_DIR"]
        return entries.key_of(
            {
                "rustc": version,
                "words": [os.getcwd(), *self.argv],
                "variables": {name: self.env[name] for name in sorted(variables) if name not in _CHANGES_EACH_TIME},
                "files": [(path, entries.file_digest(path)) for path in files],
            }
        )

    def restore(self, key: str) -> bool:
        entry = entries.load(key)
        if entry is None:
            return False
        made, was_read, messages = entry
        if was_read != self._read(made[f"{self.stem}.d"]):
            return False
        for name, content in made.items():
            entries.write(f"{self.folder}/{name}", content)
        sys.stderr.buffer.write(messages)
        return True

    def compile(self, key: str) -> int:
        """rustc's status. Its messages are passed on as they come, since cargo starts other crates on one of them."""
        messages = []
        with subprocess.Popen(self.argv, env=self.env, stderr=subprocess.PIPE, close_fds=False) as rustc:
            for line in rustc.stderr or ():
                messages.append(line)
                sys.stderr.buffer.write(line)
                sys.stderr.flush()
        paths = glob.glob(f"{glob.escape(self.folder)}/*{self.stem}.*")
        made = {os.path.basename(path): entries.read(path) for path in paths if os.path.isfile(path)}
        if rustc.returncode == 0 and f"{self.stem}.d" in made:
            entries.keep(key, (made, self._read(made[f"{self.stem}.d"]), b"".join(messages)))
        return rustc.returncode

    def _read(self, dependency_file: bytes) -> list[str | None]:
        """Today's state of each file and variable that rustc said it read."""
        text = os.fsdecode(dependency_file)
        paths = [path.replace("\\ ", " ") for path in re.findall(r"(?m)^([^#\n].*):$", text)]
        digests = [entries.file_digest(path) if os.path.isfile(path) else None for path in paths]
        return digests + [self.env.get(name) for name in re.findall(r"(?m)^# env-dep:([^=\n]+)", text)]

    def _static_libraries(self) -> list[str]:
        """These are copied into the library that is made."""
        folders = [value.rpartition("=")[2] for value in self._values("-L")]
        paths = []
        for kind, _, name in (value.partition("=") for value in self._values("-l")):
            if kind.startswith("static"):
                found = [f"{folder}/lib{name}.a" for folder in folders if os.path.isfile(f"{folder}/lib{name}.a")]
                if not found:
                    raise Uncacheable
                paths += found
        return paths

    def _values(self, option: str) -> list[str]:
        return [self.argv[index + 1] for index, word in enumerate(self.argv[:-1]) if word == option]
