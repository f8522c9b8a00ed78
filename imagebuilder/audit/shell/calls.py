"""One program that a script calls, with wrappers such as `sudo` and `python -m` taken off."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from imagebuilder.audit.findings import Place
from imagebuilder.audit.shell.variables import Branch, Pick, Variables, look_up
from imagebuilder.audit.words import OPEN, Word, known_tail, spelled_out


def names(text: str) -> frozenset[str]:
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
        return [word.text for word in self.arguments]

    def path(self, text: str) -> str:
        return resolved(self.directory, text)

    def environment(self, *names: str) -> list[Word]:
        values = (
            look_up(self.variables[name], self.context.branch, Pick()) for name in names if name in self.variables
        )
        return [word for words in values for word in words or () if word.text]


def resolved(directory: str, text: str) -> str:
    return posixpath.normpath(text if text.startswith((OPEN, "~")) else posixpath.join(directory, text))


@lru_cache(maxsize=4096)
def program_name(text: str) -> str:
    """`pip` for `/opt/venv/bin/pip3.12`, and for an unknown `$PIP_BIN`."""
    name = text.rpartition("/")[2]
    if OPEN in name:
        if name.startswith("python"):
            return "python"
        if known_tail(name):
            return name
        guess = _HOLDS_A_PROGRAM.fullmatch(spelled_out(name)) or _NAMED_AFTER.search(spelled_out(name))
        return {"py": "python"}.get(guess[1].lower(), guess[1].lower()) if guess else name
    return versioned[1] if (versioned := _VERSIONED.fullmatch(name)) else name


def is_script(name: str) -> bool:
    return name.endswith((".sh", ".bash"))


def unwrapped(words: list[Word]) -> list[Word]:
    """From the first program that we follow. Each wrapper has its own options, so they are not parsed."""
    for index, word in enumerate(words):
        name = program_name(word.text)
        if name in _PRINTERS or (word.text in ("-v", "-V") and index == 0):
            break
        following = words[index + 1].text if words[index + 1 :] else ""
        if name in _KNOWN_BY_SUBCOMMAND and following not in _KNOWN_BY_SUBCOMMAND[name]:
            continue
        if (name in WATCHED or is_script(name)) and not word.text.startswith("-") and "=" not in word.text:
            return words[index:]
    return []


def split_options(words: list[Word], valued: Collection[str]) -> tuple[dict[str, list[Word]], list[Word]]:
    """Options with their values, and operands. `valued` are the options that take a value."""
    options: dict[str, list[Word]] = {}
    operands = []
    rest = iter(words)
    for word in rest:
        text = word.text
        if not text.startswith("-") or text == "-":
            operands += [word] if text else []
        elif text.startswith("--"):
            name, equals, value = text.partition("=")
            taken = word.with_text(value) if equals or name not in valued else next(rest, word.with_text(""))
            options.setdefault(name, []).append(taken)
        else:
            for index, letter in enumerate(text[1:], 2):
                if f"-{letter}" in valued:
                    taken = word.with_text(text[index:]) if text[index:] else next(rest, word.with_text(""))
                    options.setdefault(f"-{letter}", []).append(taken)
                    break
                options.setdefault(f"-{letter}", [])
    return options, operands


def values_of(options: dict[str, list[Word]], *names: str) -> list[Word]:
    return [word for name in names for word in options.get(name, ())]
