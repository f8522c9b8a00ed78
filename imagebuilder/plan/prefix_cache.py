"""Keeping a measurement from finding its prompts in the servers' prefix cache, left by a warm-up or an earlier cell.

Where we can give a client other prompts, by its seed, the servers stay up. Otherwise they are started afresh, which is
the one way to empty every engine's cache, and LMCache's and Mooncake's too.
"""

from __future__ import annotations

import functools
import re
import zlib
from pathlib import Path

from imagebuilder.common.yaml import fail
from imagebuilder.model.plan import Cell, Deployment, Process, Text, shown
from imagebuilder.plan.known_clients import DATA, client_of, has_option, makes_up_prompts, option, runs, with_option
from imagebuilder.plan.recipe.command_lines import shell_script

# Each with the switch that turns its cache off.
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
    """Servers that we do not know are taken to have one if the recipe has a model, or a client for one."""
    client = _all_words(cell.benchmark)
    # SGLang's client empties the cache of SGLang's server by itself, and no other.
    is_flushed = has_option(client, "flush-cache")
    known = [
        not (switch and has_option(words, switch)) and not (is_flushed and "sglang" in program)
        for words in map(_all_words, deployment.services)
        for program, switch in _SERVERS.items()
        if runs(words, program)
    ]
    if known:
        return any(known)
    reads_a_clients_output = cell.metrics is not None and cell.metrics.format != "json"
    is_for_a_model = bool(cell.labels.model) or reads_a_clients_output or client_of(client) is not None
    return (bool(deployment.services) and is_for_a_model) or any(map(_script_starts_a_server, deployment.services))


def _all_words(process: Process) -> list[Text]:
    """With those of a shell's script."""
    script = shell_script(process.argv)
    return [*process.argv, *(shown(script).split() if script else ())]


def _script_starts_a_server(service: Process) -> bool:
    """Whether one of the recipe's `scripts` that it runs names a server that we know."""
    command = " ".join(map(shown, service.argv))
    named = [script for script in service.scripts if script.destination in command]
    return any(_names_a_server(script.source, script.sha256) for script in named)


@functools.lru_cache(maxsize=64)  # A sweep asks once for each cell.
def _names_a_server(path: str, _sha256: str) -> bool:
    words = re.findall(r"[\w./-]+", Path(path).read_text(errors="replace"))
    return any(runs(words, program) for program in _SERVERS)


def vary_seeds(cell: Cell, typed_warmup: object, *, is_shared: bool) -> None:
    """The seeds follow from the cell's name, so it sends the same prompts under --only and --resume."""
    benchmark, warmup = cell.benchmark, cell.warmup
    client = client_of(_all_words(benchmark))
    if client is None:
        return
    # Inside a shell's script we cannot give it a seed.
    takes_a_seed = client_of(benchmark.argv) is client
    typed = option(benchmark.argv, client.seed)
    if warmup and takes_a_seed and makes_up_prompts(client, warmup.argv):
        if option(warmup.argv, client.seed) == typed:
            warmup.argv = with_option(warmup.argv, client.seed, _seed(f"warm-up of {cell.name}"))
    elif warmup and all(option(warmup.argv, name) == option(benchmark.argv, name) for name in (client.seed, *DATA)):
        hint = "give the warm-up other data or another seed, turn that cache off, or write `prefix-cache: warm`"
        fail(typed_warmup, "the warm-up would leave the benchmark's own prompts in the prefix cache", hint)
    if is_shared and takes_a_seed and typed is None and makes_up_prompts(client, benchmark.argv):
        benchmark.argv = with_option(benchmark.argv, client.seed, _seed(cell.name))


def _seed(name: str) -> str:
    return str(zlib.crc32(name.encode()) >> 1)


def seed_of(process: Process | None) -> str | None:
    """The seed that all its prompts follow from, if we know of one."""
    client = process and client_of(process.argv)
    if not process or not client or not makes_up_prompts(client, process.argv):
        return None
    seed = option(process.argv, client.seed)
    return None if seed is None else shown(seed)
