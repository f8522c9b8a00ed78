"""Keeping a measurement from finding its prompts in the servers' prefix cache, left by a warm-up or an earlier cell.

Where we can give a client other prompts, by its seed, the servers stay up. Otherwise they are started afresh, which is
the one way to empty every engine's cache, and LMCache's and Mooncake's too.
"""

from __future__ import annotations

import zlib

from imagebuilder.model.plan import Cell, Deployment, Process, Text
from imagebuilder.model.plan_binding import shown
from imagebuilder.model.yaml_file import fail
from imagebuilder.run.planning.clients import DATA, client_of, has_option, makes_up_prompts, option, runs, with_option
from imagebuilder.run.planning.command_lines import shell_script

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
    """Servers that we do not know, such as scripts, are taken to have one if the client is for language models."""
    client = _all_words(cell.benchmark)
    if has_option(client, "flush-cache"):  # SGLang's client empties it by itself.
        return False
    known = [
        switch is None or not has_option(words, switch)
        for words in map(_all_words, deployment.services)
        for program, switch in _SERVERS.items()
        if runs(words, program)
    ]
    if known:
        return any(known)
    reads_a_clients_output = cell.metrics is not None and cell.metrics.format != "json"
    return bool(deployment.services) and (reads_a_clients_output or client_of(client) is not None)


def _all_words(process: Process) -> list[Text]:
    """With those of a shell's script."""
    script = shell_script(process.argv)
    return [*process.argv, *(shown(script).split() if script else ())]


def vary_seeds(cell: Cell, typed_warmup: object, *, is_shared: bool) -> None:
    """The seeds follow from the cell's name, so it sends the same prompts under --only and --resume."""
    benchmark, warmup = cell.benchmark, cell.warmup
    client = client_of(benchmark.argv)
    if client is None:
        return
    typed = option(benchmark.argv, client.seed)
    if warmup and makes_up_prompts(client, warmup.argv):
        if option(warmup.argv, client.seed) == typed:
            warmup.argv = with_option(warmup.argv, client.seed, _seed(f"warm-up of {cell.name}"))
    elif warmup and all(option(warmup.argv, name) == option(benchmark.argv, name) for name in (client.seed, *DATA)):
        hint = "give the warm-up other data or another seed, turn that cache off, or write `prefix-cache: warm`"
        fail(typed_warmup, "the warm-up would leave the benchmark's own prompts in the prefix cache", hint)
    if is_shared and typed is None and makes_up_prompts(client, benchmark.argv):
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
