"""Keeping a measurement from finding its prompts in the servers' prefix cache.

A warm-up or an earlier cell may have left them there. Where we can give a client other prompts, by
its seed, the servers stay up. Otherwise they are started afresh, which is the one way to empty
every engine's cache, and LMCache's and Mooncake's too.
"""

from __future__ import annotations

import functools
import re
import zlib
from pathlib import Path

from imagebuilder.common.yaml import fail
from imagebuilder.model.plan import Cell, Deployment, Process, Text, shown
from imagebuilder.plan.known_clients import (
    DATA,
    Client,
    client_of,
    has_option,
    makes_up_prompts,
    option,
    runs,
    with_option,
)
from imagebuilder.plan.recipe.command_lines import shell_script

# The servers that we know, each with the switch that turns its cache off, if it has one.
_SERVERS = {
    "vllm serve": "no-enable-prefix-caching",
    "-m vllm.entrypoints.openai.api_server": "no-enable-prefix-caching",
    "-m dynamo.vllm": "no-enable-prefix-caching",
    "sglang serve": "disable-radix-cache",
    "-m sglang.launch_server": "disable-radix-cache",
    "-m dynamo.sglang": "disable-radix-cache",
    "llama-server": "no-cache-prompt",
    "trtllm-serve": None,
    "lmcache server": None,
    "mooncake_master": None,
}


def may_hit_a_cache(deployment: Deployment, cell: Cell) -> bool:
    """Return whether a server of the deployment may keep the cell's prompts in a prefix cache."""
    client_words = _all_words(cell.benchmark)
    client_flushes = has_option(client_words, "flush-cache")
    has_known_server = False
    for words in map(_all_words, deployment.services):
        for program, off_switch in _SERVERS.items():
            if not runs(words, program):
                continue
            has_known_server = True
            is_off = off_switch is not None and has_option(words, off_switch)
            # SGLang's client empties the cache of SGLang's server by itself, and no other.
            is_flushed = client_flushes and "sglang" in program
            if not is_off and not is_flushed:
                return True
    if has_known_server or not deployment.services:
        return False

    # Servers that we do not know are taken to have a cache if the recipe has a model, or
    # a client for one.
    reads_a_clients_output = cell.metrics is not None and cell.metrics.format != "json"
    if cell.labels.model or reads_a_clients_output or client_of(client_words):
        return True
    return any(map(_script_starts_a_server, deployment.services))


def _all_words(process: Process) -> list[Text]:
    """Return the words of its command, and those of the script if the command is `sh -c SCRIPT`."""
    words = list(process.argv)
    script = shell_script(process.argv)
    if script:
        words += shown(script).split()
    return words


def _script_starts_a_server(service: Process) -> bool:
    """Return whether one of the recipe's `scripts` that it runs names a server that we know."""
    command = " ".join(map(shown, service.argv))
    named = [script for script in service.scripts if script.destination in command]
    return any(_names_a_server(script.source, script.sha256) for script in named)


@functools.lru_cache(maxsize=64)  # A sweep asks once for each cell.
def _names_a_server(path: str, _sha256: str) -> bool:
    """Search a script. Its hash is a parameter only so that an edited file is read again."""
    words = re.findall(r"[\w./-]+", Path(path).read_text(errors="replace"))
    return any(runs(words, program) for program in _SERVERS)


def vary_seeds(cell: Cell, typed_warmup: object, *, is_shared: bool) -> None:
    """Give the warm-up, and a benchmark on shared servers, seeds of their own.

    The seeds follow from the cell's name, so it sends the same prompts under --only and --resume.
    A warm-up that cannot be given other prompts is refused, at the line of `typed_warmup`.
    """
    benchmark = cell.benchmark
    client = client_of(_all_words(benchmark))
    if client is None:
        return
    # Inside a shell's script we cannot give it a seed.
    takes_a_seed = client_of(benchmark.argv) is client
    given_seed = option(benchmark.argv, client.seed)

    warmup = cell.warmup
    if warmup and takes_a_seed and makes_up_prompts(client, warmup.argv):
        if option(warmup.argv, client.seed) == given_seed:
            warmup.argv = with_option(warmup.argv, client.seed, _seed(f"warm-up of {cell.name}"))
    elif warmup and _same_prompts(client, warmup, benchmark):
        fail(
            typed_warmup,
            "the warm-up would leave the benchmark's own prompts in the prefix cache",
            "give the warm-up other data or another seed, turn that cache off, or write `prefix-cache: warm`",
        )

    if is_shared and takes_a_seed and given_seed is None and makes_up_prompts(client, benchmark.argv):
        benchmark.argv = with_option(benchmark.argv, client.seed, _seed(cell.name))


def _same_prompts(client: Client, one: Process, other: Process) -> bool:
    return all(option(one.argv, name) == option(other.argv, name) for name in (client.seed, *DATA))


def _seed(name: str) -> str:
    """Derive a seed from a name. It has 31 bits, so it fits a signed 32-bit integer."""
    return str(zlib.crc32(name.encode()) >> 1)


def seed_of(process: Process | None) -> str | None:
    """Return the seed that all of a client's prompts follow from, if we know of one."""
    if process is None:
        return None
    client = client_of(process.argv)
    if client is None or not makes_up_prompts(client, process.argv):
        return None
    seed = option(process.argv, client.seed)
    if seed is None:
        return None
    return shown(seed)
