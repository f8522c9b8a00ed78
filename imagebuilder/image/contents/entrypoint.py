"""The variables that an entrypoint gives to what it starts, found by reading it. Nothing is run.

Every branch counts as taken. What cannot be followed, such as `eval`, is reported as that.
"""

from __future__ import annotations

import contextlib
import functools
import posixpath
import re
import shlex
import string
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from imagebuilder.image.config import ImageConfig
from imagebuilder.image.contents.entrypoint_programs import (
    SERVERS,
    hands_over,
    imported_by_launcher,
    may_set_variables,
    set_in_python,
)
from imagebuilder.image.contents.python import DEFAULT_PATH, Python, find_python
from imagebuilder.image.image import Image
from imagebuilder.image.index.entry import Kind, Trait
from imagebuilder.image.index.view import View

if TYPE_CHECKING:
    from tree_sitter import Node

CHECK = "entrypoint"
"""The name under which verify reports them, and a target waives that."""
MAX_SCRIPT_BYTES = 2**20
ReadScript = Callable[[str], str | None]
"""Returns the text of the file at a real path, or None for one that is compiled, or too large for a script."""

_MAX_DEPTH = 20
_SHELLS = {"sh", "bash", "dash", "ash", "zsh", "ksh"}
_ENVIRONMENT_MANAGERS = {"conda", "mamba", "micromamba", "pixi", "poetry", "pipenv", "uv", "module", "scl"}
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?=|$)")
_PASSES_ARGUMENTS = re.compile(r"\$\{?[@*]")
_UNEXPANDED = re.compile(r"[$`~*]")
_PYTHON = re.compile(r"python[\d.]*")
# NVIDIA's entrypoint sets it where there is no GPU, for its own banners.
_OF_NO_EFFECT = {"NVIDIA_CPU_ONLY"}


@dataclass
class Effects:
    """What an entrypoint does to its command's environment."""

    names: set[str] = field(default_factory=set)
    """The variables that it sets or unsets."""
    unread: set[str] = field(default_factory=set)
    """What may set others."""


def effects_of(argv: Sequence[str], view: View, read: ReadScript, env: Mapping[str, str], workdir: str) -> Effects:
    """Return the effects of a command line. `env` and `workdir` are those that the image starts with."""
    reader = _EntrypointReader(view, read, env, workdir)
    reader.command(argv, 0)
    return Effects(reader.effects.names - _OF_NO_EFFECT, reader.effects.unread)


def effects_in(config: ImageConfig, view: View, read: ReadScript) -> Effects:
    """Return the effects of the entrypoint that a config names."""
    argv = [str(word) for word in config.runtime.get("Entrypoint") or ()]
    return effects_of(argv, view, read, config.env, str(config.runtime.get("WorkingDir") or "/"))


def what_is_lost(effects: Effects, given: Collection[str]) -> str | None:
    """Say what a command misses by skipping the entrypoint, or return None if it misses nothing.

    `given` are the variables that the user sets in its place.
    """
    clauses = []
    if names := sorted(effects.names.difference(given)):
        clauses.append(f"sets {', '.join(names)}")
    if effects.unread:
        clauses.append(f"may set variables through {', '.join(sorted(effects.unread))}")
    if not clauses:
        return None
    return f"{' and '.join(clauses)}; commands do not go through it"


def script_reader(image: Image) -> ReadScript:
    """Return a function that reads an image's scripts.

    Reading a file may take a whole layer from a registry, so compiled programs are left alone.
    """
    view = image.view()

    @functools.cache
    def read(path: str) -> str | None:
        entry = view.entries[path]
        if entry.size > MAX_SCRIPT_BYTES or entry.traits & Trait.BINARY.value:
            return None
        return image.read_files([path])[path].decode(errors="replace")

    return read


class _EntrypointReader:
    """Follows a command line into the scripts that it runs, and gathers their effects.

    `depth` counts the commands and scripts that led to the one at hand.
    """

    def __init__(self, view: View, read: ReadScript, env: Mapping[str, str], workdir: str) -> None:
        self._view = view
        self._read = read
        self._env = env
        self._workdir = workdir
        self._seen: set[str] = set()
        self._exports_all = False  # As after `set -a`.
        self.effects = Effects()

    def command(self, argv: Sequence[str], depth: int) -> None:
        """Follow the first word that is a script or an interpreter. Those before it are wrappers and options."""
        if depth > _MAX_DEPTH:
            self.effects.unread.add(f"commands nested more than {_MAX_DEPTH} deep")
            return
        after_env = False
        for position, word in enumerate(argv):
            program = posixpath.basename(word)
            rest = argv[position + 1 :]
            assigned = _assigned_name(word)
            if after_env and assigned:
                self.effects.names.add(assigned)
            elif program == "env":
                after_env = True
            elif program in _SHELLS:
                self._shell(rest, depth)
                return
            elif program in _ENVIRONMENT_MANAGERS and "run" in rest:
                self.effects.unread.add(f"`{program} run`")
                return
            elif _PYTHON.fullmatch(program):
                self._python_command(rest, depth)
                return
            elif program in SERVERS:
                return
            elif self._program(word, depth):
                # It may hand over to the words that follow.
                self.command(rest, depth + 1)
                return

    def _shell(self, arguments: Sequence[str], depth: int) -> None:
        """Follow the arguments of a shell: its options, and then code or a script."""
        letters, words = _split_shell_options(arguments)
        if "l" in letters or "i" in letters:
            self.effects.unread.add("a shell that reads its profile")
        if words and "c" in letters:
            self._script(words[0], "", depth)
            self.command(words[2:], depth + 1)  # The word after the code is its $0.
        elif words:
            self._source(words[0], "", depth)
            self.command(words[1:], depth + 1)

    def _program(self, word: str, depth: int) -> bool:
        """Follow a program if it is a script, and return whether it was."""
        path = self._find(word)
        if path is None or path in self._seen:
            return False
        if facts := self._view.binary(path):
            if may_set_variables(posixpath.basename(word), facts):
                self.effects.unread.add(f"the program {path}")
            return False
        text = self._text_of(path)
        if text is None:
            return False
        interpreter = _interpreter_of(text)
        if path.endswith(".py") or any("python" in part for part in interpreter):
            self._python_file(path)
        elif _SHELLS.intersection(map(posixpath.basename, interpreter)):
            self.command([*interpreter, path], depth + 1)
        elif path.endswith(".sh"):
            self._source(path, "", depth)
        elif interpreter:
            self.effects.unread.add(path)
        else:
            return False
        return True

    def _python_command(self, arguments: Sequence[str], depth: int) -> None:
        """Follow the arguments of `python`: its options, and then a module, code or a file."""
        words = list(arguments)
        while words and words[0].startswith("-") and not words[0].endswith(("m", "c")):
            option = words.pop(0)
            if option in ("-W", "-X"):  # These take a value.
                del words[:1]
        if len(words) > 1 and re.fullmatch(r"-\w*m", words[0]):
            if words[1].partition(".")[0] in SERVERS:
                return
            self._python_module(words[1])
        elif len(words) > 1 and re.fullmatch(r"-\w*c", words[0]):
            self._python_code(words[1], "`python -c`")
        elif words:
            path = self._find(words[0])
            if path:
                self._python_file(path)
        self.command(words[1:], depth + 1)

    def _python_module(self, module: str) -> None:
        """Follow the files that running or importing a module starts with, from the first folder that has any."""
        folders = [self._workdir, *self._env.get("PYTHONPATH", "").split(":")]
        if self._python:
            folders += self._python.import_folders()
        stem = module.replace(".", "/")
        files = (f"{stem}.py", f"{stem}/__init__.py", f"{stem}/__main__.py")
        for folder in filter(None, folders):
            found = [self._find(posixpath.join(folder, file)) for file in files]
            for path in filter(None, found):
                self._python_file(path)
            if any(found):
                return

    def _python_file(self, path: str) -> None:
        """Follow a Python file, if it is a wrapper.

        What a package's code sets for itself it sets again when a recipe starts it, so that does not count.
        """
        if path in self._seen:
            return
        self._seen.add(path)
        text = self._read(path) or ""
        if hands_over(text) or not self._is_in_a_package(path):
            self._python_code(text, path)
        if module := imported_by_launcher(text):
            self._python_module(module)

    def _is_in_a_package(self, path: str) -> bool:
        if self._python is None:
            return False
        return any(path in distribution.files for distribution in self._python.all_distributions)

    def _python_code(self, text: str, where: str) -> None:
        names, there_may_be_others = set_in_python(text)
        self.effects.names.update(names)
        if there_may_be_others:
            self.effects.unread.add(where)

    @functools.cached_property
    def _python(self) -> Python | None:
        return find_python(self._view, self._env)

    def _source(self, word: str, by: str, depth: int) -> None:
        """Follow the shell script that a word names. `by` is the script that has the word."""
        word = string.Template(word).safe_substitute(self._env)
        parts = f"{posixpath.dirname(by)}/entrypoint.d"
        if not _UNEXPANDED.search(word):
            paths = [self._find(word)]
        elif by and self._view.stat(parts) and "entrypoint.d" in (self._read(by) or ""):
            # NVIDIA's entrypoint sources each script of that folder, in a loop.
            paths = [self._find(f"{parts}/{name}") for name in self._view.listdir(parts) if name.endswith(".sh")]
        else:
            self.effects.unread.add(f"`source {word}`")
            return
        for path in paths:
            if path and path not in self._seen:
                self._seen.add(path)
                self._script(self._text_of(path) or "", path, depth + 1)

    def _text_of(self, path: str) -> str | None:
        """Return a script's text. One that is too large to read may set anything."""
        entry = self._view.stat(path)
        if entry and entry.size > MAX_SCRIPT_BYTES:
            self.effects.unread.add(f"the large file {path}")
            return None
        return self._read(path)

    def _script(self, text: str, path: str, depth: int) -> None:
        """Follow each statement of a shell script. `path` is "" for the text of `sh -c`."""
        import tree_sitter_bash
        from tree_sitter import Language, Parser

        if depth > _MAX_DEPTH:
            self.effects.unread.add(f"scripts nested more than {_MAX_DEPTH} deep")
            return
        tree = Parser(Language(tree_sitter_bash.language())).parse(text.encode(errors="replace") + b"\n")
        for node in _statements(tree.root_node):
            words = [_word(child) for child in node.children if not child.type.endswith("redirect")]
            if node.type == "variable_assignment":
                self._assign(words[0])
            elif node.type == "declaration_command":
                self._declare(words)
            elif node.type == "unset_command":
                self.effects.names.update(self._env.keys() & set(words))
            else:
                self._call(words, path, depth)

    def _assign(self, name: str) -> None:
        """Record a plain assignment if it is exported, as a variable of the image is already."""
        if self._exports_all or name in self._env:
            self.effects.names.add(name)

    def _declare(self, words: Sequence[str]) -> None:
        """Follow `export`, `declare`, `local` and the like."""
        options = "".join(word for word in words if word.startswith("-"))
        exports = words[0] == "export" or "x" in options
        if "f" in options or (words[0] == "local" and not exports):
            return
        for word in words[1:]:
            if word.startswith("-"):
                continue
            assignment = _ASSIGNMENT.match(word)
            if assignment and exports:
                self.effects.names.add(assignment[1])
            elif assignment:
                self._assign(assignment[1])
            elif exports:
                self.effects.unread.add(f"`export {word}`")

    def _call(self, words: list[str], path: str, depth: int) -> None:
        """Follow a simple command. Only a few can change what the final command sees."""
        prefixes, words = _split_assignments(words)
        if not words:
            return
        program, *arguments = words
        if program in ("source", ".") and arguments:
            self._source(arguments[0], path, depth)
        elif program == "eval" or (program in _ENVIRONMENT_MANAGERS and {"activate", "load"} & set(arguments)):
            self.effects.unread.add(f"`{program}` in {path or 'its command line'}")
        elif program == "set":
            if any(re.fullmatch(r"-\w*a\w*|allexport", word) for word in arguments):
                self._exports_all = True
        elif program == "exec" or any(map(_PASSES_ARGUMENTS.search, words)):
            self.effects.names.update(prefixes)
            self.command(words, depth + 1)

    def _find(self, word: str) -> str | None:
        """Return the real path of the file that a word names, on PATH or in the working folder."""
        folders = [self._workdir]
        if "/" not in word:
            folders = [*self._env.get("PATH", DEFAULT_PATH).split(":"), *folders]
        for folder in folders:
            path = posixpath.join("/", folder, word)
            entry = self._view.stat(path)
            if entry and entry.kind is Kind.FILE:
                return self._view.resolve(path)
        return None


def _assigned_name(word: str) -> str | None:
    """Return the NAME of a word that is `NAME=value`."""
    assignment = _ASSIGNMENT.match(word)
    if assignment is None or "=" not in word:
        return None
    return assignment[1]


def _split_assignments(words: list[str]) -> tuple[list[str], list[str]]:
    """Split `A=1 B=2 program …` into the names that it assigns, and the command."""
    names = []
    for word in words:
        name = _assigned_name(word)
        if name is None:
            break
        names.append(name)
    return names, words[len(names) :]


def _split_shell_options(arguments: Sequence[str]) -> tuple[str, list[str]]:
    """Return the letters of a shell's options, and the words that follow them."""
    letters = ""
    words = list(arguments)
    while words and words[0].startswith(("-", "+")):
        option = words.pop(0)
        if option == "--login":
            letters += "l"
        elif not option.startswith("--"):
            letters += option[1:]
            if option.endswith("o"):  # It takes a value, as in `-eo pipefail`.
                del words[:1]
    return letters, words


def _interpreter_of(script: str) -> list[str]:
    """Return the words of a script's `#!` line, if it has one."""
    first_line = script.partition("\n")[0]
    if not first_line.startswith("#!"):
        return []
    return first_line[2:].split()


def _statements(root: Node) -> Iterator[Node]:
    """Yield the statements in the order written. What a substitution sets is lost with it."""
    ahead = [root]
    while ahead:
        node = ahead.pop()
        if node.type in ("command", "declaration_command", "unset_command", "variable_assignment"):
            yield node
        elif node.type != "command_substitution":
            ahead += reversed(node.children)


def _word(node: Node) -> str:
    """Return a word without its quotes, and with nothing expanded."""
    text = (node.text or b"").decode(errors="replace")
    with contextlib.suppress(ValueError):
        return " ".join(shlex.split(text))
    return text
