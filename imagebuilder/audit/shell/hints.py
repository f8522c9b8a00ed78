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
_BENCHMARK = re.compile(
    r"\b(vllm[\"']? +(serve|bench)|sglang serve|trtllm-(serve|bench)|(aiperf|genai-perf) profile|lmdeploy serve"
    r"|guidellm benchmark|(vllm|atom)\.entrypoints|sglang\.(launch|bench)_|sglang_router\.|run_benchmark_serving"
    r"|dynamo\.(vllm|sglang|trtllm|frontend)|bench(mark)?_(serving|throughput|latency)\w*\.py|benchmark_lib\.sh)"
)
_MODEL_NAME = re.compile(r"""(?:^|[\s="']|:-)\w[\w.-]*/[\w.-]+(?:$|[\s"')};])""")


@lru_cache(maxsize=8192)
def hints_in(text: str) -> int:
    """Return the flags above that apply to this text."""
    text = text.lower()
    has = text.__contains__
    hints = 0
    if any(map(has, _FETCHING)):
        hints |= FETCHES
    if any(map(has, _CHANGING)):
        hints |= CHANGES
    if any(map(has, _BENCHMARKING)) and _BENCHMARK.search(text):
        hints |= BENCHMARKS
    if "/" in text and _MODEL_NAME.search(text):
        hints |= MODEL_NAME
    return hints
