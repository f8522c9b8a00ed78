"""Rules for the variables, options and mounts of recipes and site files."""

from __future__ import annotations

import functools
import itertools
import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import NoReturn

from imagebuilder.model import credential_shapes
from imagebuilder.model.names import VARIABLE
from imagebuilder.model.plan import FILES_FOLDER, RESULTS_FOLDER
from imagebuilder.model.secrets import names_a_secret, redact, without_credentials
from imagebuilder.model.yaml_file import fail

# Such as OPENAI_API_KEY=EMPTY, which clients want though the server does not look at it.
_LONGEST_PLACEHOLDER = 7
# Narrower than for variables: in an option of a model's server, `token` is mostly not a credential.
_CREDENTIAL_OPTION = re.compile(r"(api[-_]?key|(hf|auth|access)[-_]token|password)$")
_NAME_IN_A_SCRIPT = re.compile(r"""(?<![\w.${-])(?:(--[\w-]{1,64})(?:=|[\s\\]+)|([A-Z][A-Z0-9_]{0,127})=)\\?["']?""")
# `$NAME`, `args.key`, `keys[0]`, `read(…)` and `hf_token` only say where a value comes from.
_WRITTEN_OUT = re.compile(
    r"(?![A-Za-z_]{1,64}\.[A-Za-z_]{1,64}\b|\w{1,64}[(\[]|[a-z_]{1,64}_(token|key|password)(?![\w-]))"
    r"\w[\w+/=.:@!#%^*~-]{7,64}"
)
# These choose which code runs, so their values must be checked and recorded.
_SEARCH_PATH = re.compile(r"PATH|LD_(PRELOAD|AUDIT|LIBRARY_PATH)|PYTHON(PATH|HOME|USERBASE|NOUSERSITE)")


def is_secret(name: str, value: str) -> bool:
    has_password = "://" in value and without_credentials(value).count("@") < value.count("@")
    return names_a_secret(name) or has_password


def check_variable(name: str, value: str = "") -> None:
    if not VARIABLE.fullmatch(name):
        shown = name.partition("=")[0] + "=…" * ("=" in name)
        fail(name, f"{shown!r} cannot name a variable", "use letters, digits and underscores")
    if _may_be_real(value) and is_secret(name, value):
        message = f"{name} looks like a credential, and values under `env` are recorded in results"
        fail(name, message, f"export it, and write `secrets: [{name}]`")


def check_secret(name: str) -> None:
    check_variable(name)
    if _SEARCH_PATH.fullmatch(name):
        fail(name, f"{name} chooses which code runs, so it cannot pass unrecorded", f"give its value: {name}=…")


def check_option(name: str, value: object) -> None:
    if isinstance(value, str) and "${{" not in value and _is_credential(name, value):
        _refuse_option(name, name)


def check_command(words: Sequence[object], typed: object) -> None:
    """However the word came to be there: from `command`, a variable or the command line."""
    for word, following in itertools.zip_longest(words, words[1:]):
        if isinstance(word, str) and (option := re.fullmatch(r"(--[\w-]+)(?:=(.*))?", word)):
            value = following if option[2] is None else option[2]
            if isinstance(value, str) and not value.startswith("-") and _is_credential(option[1], value):
                _refuse_option(option[1], typed)


def check_texts(texts: Iterable[str], typed: object) -> None:
    """Words, values and files, any of which may be a script. What `redact` hides is never recorded, and may stay."""
    for text in texts:
        if len(text) > _LONGEST_PLACEHOLDER and _credential_in(text) and (found := _credential_in(redact(text))):
            hint = "pass it by name, under `secrets` or with -e NAME, and let the script read $NAME"
            fail(typed, f"{found} looks like a credential, and commands are recorded in results", hint)


@functools.lru_cache(maxsize=4096)
def _credential_in(text: str) -> str | None:
    """What it is, never its value."""
    for name in _NAME_IN_A_SCRIPT.finditer(text):
        if value := _WRITTEN_OUT.match(text, name.end()):
            option, variable = name.groups("")
            if _is_credential(option, value[0]) or credential_shapes.is_secret(variable, value[0]):
                return f"the value of {option or variable}"
    shapes = credential_shapes.UNMISTAKABLE_SHAPES.items()
    return next((f"what has the shape of {what}" for what, shape in shapes if re.search(shape, text)), None)


def _is_credential(option: str, value: str) -> bool:
    return _may_be_real(value) and _CREDENTIAL_OPTION.search(option) is not None


def _may_be_real(value: str) -> bool:
    return len(value) > _LONGEST_PLACEHOLDER and not credential_shapes.is_placeholder(value)


def _refuse_option(option: str, typed: object) -> NoReturn:
    hint = "give it as a variable under `secrets` or with -e NAME, such as VLLM_API_KEY or HF_TOKEN"
    fail(typed, f"{option} looks like a credential, and commands are recorded in results", hint)


def container_path(typed: object, text: str) -> str:
    """A place that a mount or a cache may take."""
    path = posixpath.normpath("/" + text.lstrip("/"))
    if not text.startswith("/") or path == "/":
        fail(typed, f"{text!r} is not an absolute path below / in the container")
    if any(f"{path}/".startswith(f"{ours}/") for ours in (RESULTS_FOLDER, FILES_FOLDER)):
        fail(typed, f"{path} is imagebuilder's own", "choose another place in the container")
    return path
