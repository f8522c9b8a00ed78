"""What some shell could be about, from its spelling alone.

Expanding words is what takes the time, and most commands of a launch script cannot lead to a finding. A hint may be
there in vain, but it must never be missing.
"""

from __future__ import annotations

import re
from functools import lru_cache

FETCHES = 1
"""It may fetch or install something, or start a script that does."""
CHANGES = 2
"""It may change what is installed, which matters only in a job."""
BENCHMARKS = 4
"""It names a server or a benchmark client."""
MODEL_NAME = 8
"""It has a word like `owner/name`, which a server would download."""

# `in` is many times faster than a regular expression with as many alternatives.
_FETCHING = (
    *("git", "pip", "uv ", "curl", "wget", "docker", "podman", "nerdctl", "container-image"),
    *("sum", "verify", "gpgv", ".sh", ".bash"),
    *("gh ", "download", "from_pretrained", "load_dataset", "setup.py"),
)
_CHANGING = (
    *("install", "apt", "apk", "dpkg", "rpm", "make", "ninja", "cargo", "upgrade"),
    *("patch", "hotfix", "write", "open(", "copy", "sed ", "cp ", "site", "packages"),
)
_BENCHMARKING = ("serv", "bench", "perf", "dynamo.", "entrypoints", "guidellm", "sglang_router")
# How each name starts, and how it goes on.
_BENCHMARK_NAMES = {
    "vllm": r"""["']? +(serve|bench)|\.entrypoints""",
    "atom": r"\.entrypoints",
    "sglang": r" serve|\.(launch|bench)_|_router\.",
    "trtllm": r"-(serve|bench)",
    "aiperf": r" profile",
    "genai": r"-perf profile",
    "lmdeploy": r" serve",
    "guidellm": r" benchmark",
    "dynamo": r"\.(vllm|sglang|trtllm|frontend)",
    "run_benchmark": r"_serving",
    "bench": r"(mark)?_(serving|throughput|latency)\w*\.py|mark_lib\.sh",
}
# A search skips ahead to plain text at the start of a pattern, so the word's boundary is tested after that text.
_BENCHMARKS = {start: re.compile(rf"{start}(?<!\w{start})({rest})") for start, rest in _BENCHMARK_NAMES.items()}
_MODEL_NAME = re.compile(r"""(?:^|[\s="']|:-)\w[\w.-]*/[\w.-]+(?:$|[\s"')};])""")


@lru_cache(maxsize=8192)
def hints_in(text: str) -> int:
    """Return the flags above that apply to this text.

    What fetches is always looked at, so beside FETCHES only BENCHMARKS is sought.
    """
    text = text.lower()
    has = text.__contains__
    hints = 0
    if any(map(has, _BENCHMARKING)) and any(_BENCHMARKS[start].search(text) for start in filter(has, _BENCHMARKS)):
        hints |= BENCHMARKS
    if any(map(has, _FETCHING)):
        return hints | FETCHES
    if any(map(has, _CHANGING)):
        hints |= CHANGES
    if "/" in text and _MODEL_NAME.search(text):
        hints |= MODEL_NAME
    return hints


def may_fetch(text: str) -> bool:
    """Return whether FETCHES applies to this text, without seeking the other flags."""
    return any(map(text.lower().__contains__, _FETCHING))
