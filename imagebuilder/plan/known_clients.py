"""The benchmark clients that we know by their commands, and what their options say of the work."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from imagebuilder.model.plan import Text
from imagebuilder.plan.recipe.values import NUMBER


@dataclass(frozen=True)
class Client:
    programs: tuple[str, ...]
    """Words that follow each other in its command. Of a path, only the file's name counts."""
    seed: str = "seed"
    details: str | None = None
    """The switch that adds each request to its summary."""


VLLM = Client(("vllm bench serve",), details="save-detailed")
SGLANG = Client(("-m sglang.benchmark.serving", "-m sglang.bench_serving"), details="output-details")
SA_BENCH = Client(("benchmark_serving.py",))
AIPERF = Client(("aiperf profile",), seed="random-seed")
NEEDLE = Client(("/imagebuilder/shipped/needle.py",))
_DATA_OF_AIPERF = ("input-file", "public-dataset", "config", "scenario")
DATA = ("dataset-name", "dataset-path", "hf-split", "hf-subset", *_DATA_OF_AIPERF)
"""The options that choose a data set."""


def runs(argv: Sequence[Text], program: str) -> bool:
    """Whether the command holds those words in a row."""
    words = [word for word in argv if isinstance(word, str)]
    names = " ".join(posixpath.basename(word) for word in words if " " not in word)
    return program in words or f" {program} " in f" {names} "


def client_of(argv: Sequence[Text]) -> Client | None:
    known = (VLLM, SGLANG, SA_BENCH, AIPERF, NEEDLE)
    return next((client for client in known if any(runs(argv, program) for program in client.programs)), None)


def _name_of(word: Text) -> str | None:
    """Of the option that a word is."""
    is_option = isinstance(word, str) and word.startswith("--")
    return str(word)[2:].partition("=")[0].replace("_", "-") if is_option else None


def has_option(argv: Sequence[Text], name: str) -> bool:
    return any(_name_of(word) == name for word in argv)


def option(argv: Sequence[Text], name: str) -> Text | None:
    """Its last value."""
    value = None
    for word, following in zip(argv, [*argv[1:], ""], strict=True):
        if _name_of(word) == name:
            value = str(word).partition("=")[2] or following
    return value


def with_option(argv: Sequence[Text], name: str, value: str) -> list[Text]:
    """The command with this value in place of any that it gave."""
    kept: list[Text] = []
    words = iter(argv)
    for word in words:
        if _name_of(word) != name:
            kept.append(word)
        elif "=" not in word:
            next(words, None)
    return [*kept, f"--{name}", value]


def makes_up_prompts(client: Client, argv: Sequence[Text]) -> bool:
    """Whether another seed gives other prompts, and not just another order of a data set's."""
    if client is AIPERF:
        return not any(has_option(argv, name) for name in _DATA_OF_AIPERF)
    data = _data_set(client, argv)
    # SGLang's `random` cuts its prompts from ShareGPT.
    return client is NEEDLE or data == ("random-ids" if client is SGLANG else "random")


def least_tokens(argv: Sequence[Text]) -> int | None:
    """The fewest tokens that the command asks of any answer, if it also tells the server not to stop before."""
    client = client_of(argv)
    length = _number(argv, "random-output-len")
    ratio = _number(argv, "random-range-ratio")
    if client is VLLM:
        length = _number(argv, "output-len") or length
        # For made-up prompts it insists by itself, and its ratio is the spread to either side.
        insists = has_option(argv, "ignore-eos") or option(argv, "backend") in (None, "openai", "openai-chat", "vllm")
        if ratio is None and has_option(argv, "random-range-ratio"):  # It may be JSON.
            return None
        share = 1 - (ratio or 0)
    elif client is SGLANG:
        insists, share = not has_option(argv, "disable-ignore-eos"), ratio or 0
    else:
        insists, share = client is SA_BENCH and has_option(argv, "ignore-eos"), ratio or 0
    if _data_set(client, argv) not in ("random", "random-ids") or not insists or length is None:
        return None
    return max(int(length * share), 0) or None


def _data_set(client: Client | None, argv: Sequence[Text]) -> Text:
    return option(argv, "dataset-name") or ("random" if client is VLLM else "sharegpt")


def _number(argv: Sequence[Text], name: str) -> float | None:
    value = option(argv, name)
    return float(value) if isinstance(value, str) and NUMBER.fullmatch(value) else None
