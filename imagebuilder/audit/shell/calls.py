"""One program that a script calls, with wrappers such as `sudo` and `python -m` taken off."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from imagebuilder.audit.findings import Place
from imagebuilder.audit.shell.variables import Branch, Pick, Variables, look_up
from imagebuilder.audit.words import OPEN, Word, known_tail, spelled_out

Options = dict[str, list[Word]]
"""Each option that a command was given, with its values."""


def names(text: str) -> frozenset[str]:
    """Return the words of a text as a set."""
    return frozenset(text.split())


SHELLS = names("sh bash dash zsh")
ENGINES = names("docker podman nerdctl")
PACKAGE_MANAGERS = names("apt apt-get yum dnf microdnf tdnf zypper apk dpkg rpm conda mamba micromamba npm cargo")
BUILDERS = names("make cmake ninja")
CHECKSUMS = names("sha256sum sha512sum sha384sum sha1sum md5sum shasum b2sum gpg gpgv cosign openssl")
BENCHMARKS = names("vllm sglang trtllm-serve trtllm-bench aiperf genai-perf guidellm lmdeploy run_benchmark_serving")
HUB_CLIENTS = names("hf huggingface-cli modelscope")
WATCHED = (
    names("git gh pip pipx uv uvx python curl wget enroot apptainer singularity srun sbatch patch sed cp cat tee eval")
    | SHELLS
    | ENGINES
    | PACKAGE_MANAGERS
    | BUILDERS
    | CHECKSUMS
    | BENCHMARKS
    | HUB_CLIENTS
)
WRAPPERS = names(
    "sudo env time timeout nohup exec command nice stdbuf setsid numactl taskset flock mpirun retry xargs ssh "
    "proxychains nsys"
)
INDEX_SETTINGS = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX")
SETTINGS = names("PIP_FIND_LINKS PIP_NO_INDEX PIP_CONSTRAINT UV_CONSTRAINT HF_HUB_OFFLINE") | set(INDEX_SETTINGS)
"""The variables that a call keeps."""
_PRINTERS = names("echo printf which type")
_VERSIONED = re.compile(r"(python|pip)[\d.]*")
_NAMED_AFTER = re.compile(r"(?i)(?<![a-z])(pip|uv|docker|python|py)(?![a-z])")
_HOLDS_A_PROGRAM = re.compile(r"\$(?:\w+_)?(GIT|HF)(?:_CLI|_BIN|_CMD)?")
# Short names such as these also occur as values: `srun --partition gh`.
_KNOWN_BY_SUBCOMMAND = {"gh": ("pr", "repo"), "hf": ("download",)}


class Context(NamedTuple):
    """How the walk got to a statement."""

    branch: Branch = ()
    swallowed_at: Place | None = None
    """The `|| true` that hides a failure here."""
    fallback: bool = False
    """It runs instead of something else, not after it."""
    alternative: bool = False
    """It is the same command again, with other values of its variables."""
    consumer: str = ""
    """The program that gets the output, through a pipe or a substitution."""
    uncalled: bool = False
    """In a function that nothing here calls."""
    child: bool = False
    """In another script, which this one starts."""


@dataclass(slots=True)
class Call:
    """One start of a program, with its words expanded."""

    program: str
    arguments: list[Word]
    place: Place
    directory: str
    context: Context
    variables: Variables = field(repr=False)
    stdin: Word | None = None
    stdout: Word | None = None

    @property
    def texts(self) -> list[str]:
        """The arguments as plain strings."""
        return [word.text for word in self.arguments]

    def path(self, text: str) -> str:
        """Resolve a path from the directory that the call runs in."""
        return resolved(self.directory, text)

    def environment(self, *names: str) -> list[Word]:
        """Return the non-empty values that these variables, all in SETTINGS, have for the call."""
        found: list[Word] = []
        for name in names:
            if words := look_up(self.variables.get(name), self.context.branch, Pick()):
                found += [word for word in words if word.text]
        return found


def resolved(directory: str, text: str) -> str:
    """Join a path to a directory. One that starts with an unknown or `~` counts as absolute."""
    if text.startswith((OPEN, "~")):
        return posixpath.normpath(text)
    return posixpath.normpath(posixpath.join(directory, text))


@lru_cache(maxsize=4096)
def program_name(text: str) -> str:
    """Return a program's plain name: `pip` for `/opt/venv/bin/pip3.12` or an unknown `$PIP_BIN`."""
    name = text.rpartition("/")[2]
    if OPEN in name:
        return _guessed_program(name)
    if versioned := _VERSIONED.fullmatch(name):
        return versioned[1]
    return name


def _guessed_program(name: str) -> str:
    """Guess a program from the name of the unknown variable that holds it."""
    if name.startswith("python"):
        return "python"
    if known_tail(name):
        return name
    written = spelled_out(name)
    guess = _HOLDS_A_PROGRAM.fullmatch(written) or _NAMED_AFTER.search(written)
    if not guess:
        return name
    program = guess[1].lower()
    if program == "py":
        return "python"
    return program


def is_script(name: str) -> bool:
    """Return whether a name is that of a shell script."""
    return name.endswith((".sh", ".bash"))


def unwrapped(words: list[Word]) -> list[Word]:
    """Return a wrapper's arguments from the first program that we follow.

    Each wrapper has its own options, so they are not parsed.
    """
    for index, word in enumerate(words):
        name = program_name(word.text)
        if name in _PRINTERS or (word.text in ("-v", "-V") and index == 0):
            break
        if name in _KNOWN_BY_SUBCOMMAND:
            rest = words[index + 1 :]
            if not rest or rest[0].text not in _KNOWN_BY_SUBCOMMAND[name]:
                continue
        if (name in WATCHED or is_script(name)) and not word.text.startswith("-") and "=" not in word.text:
            return words[index:]
    return []


def split_options(words: list[Word], valued: Collection[str]) -> tuple[Options, list[Word]]:
    """Split words into options and operands. `valued` are the options that take a value."""
    options: Options = {}
    operands = []
    rest = iter(words)
    for word in rest:
        text = word.text
        if text.startswith("--"):
            name, equals, value = text.partition("=")
            taken = word.with_text(value)
            if not equals and name in valued:
                taken = next(rest, taken)
            options.setdefault(name, []).append(taken)
        elif text.startswith("-") and text != "-":
            _add_short_options(options, word, rest, valued)
        elif text:
            operands.append(word)
    return options, operands


def _add_short_options(options: Options, word: Word, rest: Iterator[Word], valued: Collection[str]) -> None:
    """Add a cluster such as `-fsSLo`. A value is the rest of the cluster, or else the next word."""
    for end, letter in enumerate(word.text[1:], 2):
        name = f"-{letter}"
        values = options.setdefault(name, [])
        if name in valued:
            taken = word.with_text(word.text[end:])
            if not taken.text:
                taken = next(rest, taken)
            values.append(taken)
            return


def values_of(options: Options, *names: str) -> list[Word]:
    """Return the values of an option under any of its names."""
    return [word for name in names for word in options.get(name, ())]
