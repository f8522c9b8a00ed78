"""Rules for the variables, options and mounts of recipes and site files."""

from __future__ import annotations

import functools
import itertools
import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import NoReturn

from imagebuilder.common.credentials import (
    credential_in,
    credentials_in,
    is_given_to_a_secret_name,
    without_our_credentials,
)
from imagebuilder.common.text import VARIABLE
from imagebuilder.common.yaml import fail
from imagebuilder.model.plan import FILES_FOLDER, RESULTS_FOLDER

# These choose which code runs, so their values must be checked and recorded.
_SEARCH_PATH = re.compile(r"PATH|LD_(PRELOAD|AUDIT|LIBRARY_PATH)|PYTHON(PATH|HOME|USERBASE|NOUSERSITE)")


def check_variable(name: str, value: str = "") -> None:
    """Refuse a variable with a bad name, or whose value is a credential or needs a shell."""
    if not VARIABLE.fullmatch(name):
        shown, equals, _ = name.partition("=")
        if equals:
            shown += "=…"  # The value may be a secret.
        fail(name, f"{shown!r} cannot name a variable", "use letters, digits and underscores")
    if re.search(rf"(^|[:\s])\$({name}\b|\{{{name}[}}:])", value):
        fail(name, f"no shell reads `env`, so ${name} would stay in the value as those letters", "write out all of it")
    if credential_in(name, value):
        message = f"{name} looks like a credential, and values under `env` are recorded in results"
        fail(name, message, f"export it, and write `secrets: [{name}]`")


def check_secret(name: str) -> None:
    """Refuse a variable that must not be passed on unrecorded."""
    check_variable(name)
    if _SEARCH_PATH.fullmatch(name):
        fail(name, f"{name} chooses which code runs, so it cannot pass unrecorded", f"give its value: {name}=…")


def check_option(name: str, value: object) -> None:
    """Refuse an option that is given a credential."""
    if isinstance(value, str) and "${{" not in value and is_given_to_a_secret_name(f"--{name.lstrip('-')}", value):
        _refuse_option(name, name)


def check_command(words: Sequence[object], typed: object) -> None:
    """Refuse a command that gives an option a credential, however the word came to be there.

    `typed` is the value whose line the error names.
    """
    for word, following in itertools.zip_longest(words, words[1:]):
        if not isinstance(word, str):
            continue
        option = re.fullmatch(r"(--[\w-]+)(?:=(.*))?", word)
        if not option:
            continue
        value = following
        if option[2] is not None:
            value = option[2]
        if isinstance(value, str) and not value.startswith("-") and is_given_to_a_secret_name(option[1], value):
            _refuse_option(option[1], typed)


def check_texts(texts: Iterable[str], typed: object) -> None:
    """Refuse words, values and files that spell out a credential. Any of them may be a script."""
    for text in texts:
        if found := _written_out(text):
            hint = "pass it by name, under `secrets` or with -e NAME, and let the script read $NAME"
            fail(typed, f"the text holds {found}, which looks like a credential, and commands are recorded", hint)


def _written_out(text: str) -> str | None:
    """Say what credential the text spells out.

    One in a URL, or from our environment, does not count: it is used and never recorded.
    """
    if not _has_credentials(text):
        return None
    return next((found.what for found in credentials_in(without_our_credentials(text)) if not found.in_url), None)


@functools.lru_cache(maxsize=4096)  # The cells of a sweep share most of their words.
def _has_credentials(text: str) -> bool:
    return bool(credentials_in(text))


def _refuse_option(option: str, typed: object) -> NoReturn:
    hint = "give it as a variable under `secrets` or with -e NAME, such as VLLM_API_KEY or HF_TOKEN"
    fail(typed, f"{option} looks like a credential, and commands are recorded in results", hint)


def container_path(typed: object, text: str) -> str:
    """Return the normal form of a place for a mount or a cache. Refuse one that they may not take."""
    path = posixpath.normpath("/" + text.lstrip("/"))
    if not text.startswith("/") or path == "/":
        fail(typed, f"{text!r} is not an absolute path below / in the container")
    if any(f"{path}/".startswith(f"{ours}/") for ours in (RESULTS_FOLDER, FILES_FOLDER)):
        fail(typed, f"{path} is imagebuilder's own", "choose another place in the container")
    return path
