"""The benchmark clients that we know by their commands, and what their options say of the work."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from imagebuilder.model.plan import Text
from imagebuilder.plan.recipe.values import NUMBER


@dataclass(frozen=True)
class Client:
    """A benchmark client, and how it spells the options that we set."""

    programs: tuple[str, ...]
    """Words that follow each other in its command. Of a path, only the file's name counts."""
    seed: str = "seed"
    """The option that seeds its prompts."""
    details: str | None = None
    """The switch that adds each request to its summary."""


VLLM = Client(("vllm bench serve",), details="save-detailed")
SGLANG = Client(("-m sglang.benchmark.serving", "-m sglang.bench_serving"), details="output-details")
SA_BENCH = Client(("benchmark_serving.py",))
AIPERF = Client(("aiperf profile",), seed="random-seed")
NEEDLE = Client(("/imagebuilder/shipped/needle.py",))
_KNOWN = (VLLM, SGLANG, SA_BENCH, AIPERF, NEEDLE)

_DATA_OF_AIPERF = ("input-file", "public-dataset", "config", "scenario")
DATA = ("dataset-name", "dataset-path", "hf-split", "hf-subset", *_DATA_OF_AIPERF)
"""The options that choose a data set."""


def runs(argv: Sequence[Text], program: str) -> bool:
    """Return whether the command holds the words of `program` in a row."""
    words = [word for word in argv if isinstance(word, str)]
    names = " ".join(posixpath.basename(word) for word in words if " " not in word)
    return program in words or f" {program} " in f" {names} "


def client_of(argv: Sequence[Text]) -> Client | None:
    """Return the known client that a command runs, if any."""
    for client in _KNOWN:
        if any(runs(argv, program) for program in client.programs):
            return client
    return None


def _name_of(word: Text) -> str | None:
    """Return the name of the option that a word is: `a-b` for `--a_b=1`."""
    if not isinstance(word, str) or not word.startswith("--"):
        return None
    return word.removeprefix("--").partition("=")[0].replace("_", "-")


def has_option(argv: Sequence[Text], name: str) -> bool:
    """Return whether the command gives this option, with or without a value."""
    return any(_name_of(word) == name for word in argv)


def option(argv: Sequence[Text], name: str) -> Text | None:
    """Return the last value that the command gives this option, or None."""
    value = None
    for word, following in zip(argv, [*argv[1:], ""], strict=True):
        if _name_of(word) == name:
            value = str(word).partition("=")[2] or following
    return value


def with_option(argv: Sequence[Text], name: str, value: str) -> list[Text]:
    """Return the command with this value in place of any that it gave the option."""
    kept: list[Text] = []
    words = iter(argv)
    for word in words:
        if _name_of(word) != name:
            kept.append(word)
        elif "=" not in word:
            next(words, None)  # Drop its value too.
    return [*kept, f"--{name}", value]


def makes_up_prompts(client: Client, argv: Sequence[Text]) -> bool:
    """Return whether another seed gives other prompts, and not just another order of a data set's."""
    if client is NEEDLE:
        return True
    if client is AIPERF:
        return not any(has_option(argv, name) for name in _DATA_OF_AIPERF)
    if client is SGLANG:
        # SGLang's `random` cuts its prompts from ShareGPT.
        return _data_set(client, argv) == "random-ids"
    return _data_set(client, argv) == "random"


def least_tokens(argv: Sequence[Text]) -> int | None:
    """Return the fewest tokens that the command asks of any answer.

    None unless it also tells the server not to stop before, as a shorter answer is then no fault.
    """
    client = client_of(argv)
    if _data_set(client, argv) not in ("random", "random-ids") or not _ignores_eos(client, argv):
        return None
    length = _number(argv, "random-output-len")
    ratio = _number(argv, "random-range-ratio")
    if client is VLLM:
        length = _number(argv, "output-len") or length
        if ratio is None and has_option(argv, "random-range-ratio"):  # It may be JSON.
            return None
        share = 1 - (ratio or 0)  # Its ratio is the spread to either side.
    else:
        share = ratio or 0
    if length is None:
        return None
    least = int(length * share)
    if least <= 0:
        return None
    return least


def _ignores_eos(client: Client | None, argv: Sequence[Text]) -> bool:
    """Return whether a client with made-up prompts has the server go on to the length that it asks for."""
    if client is VLLM:
        # With these back ends it does so by itself.
        by_default = option(argv, "backend") in (None, "openai", "openai-chat", "vllm")
        return by_default or has_option(argv, "ignore-eos")
    if client is SGLANG:
        return not has_option(argv, "disable-ignore-eos")
    return client is SA_BENCH and has_option(argv, "ignore-eos")


def _data_set(client: Client | None, argv: Sequence[Text]) -> Text:
    """Return the data set that the command names, or else the client's default."""
    named = option(argv, "dataset-name")
    if named:
        return named
    if client is VLLM:
        return "random"
    return "sharegpt"


def _number(argv: Sequence[Text], name: str) -> float | None:
    value = option(argv, name)
    if isinstance(value, str) and NUMBER.fullmatch(value):
        return float(value)
    return None
