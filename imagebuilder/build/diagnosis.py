"""From a failed build's log to its likely cause."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from imagebuilder.model.errors import ImagebuilderError, Refused, Unavailable

_LINES_SHOWN = 20

# Faults of the machine: these blame no commit.
_MACHINE_FAULTS = (
    (r"(?i)no space left on device", "the disk is full: free some with `docker builder prune` or `imagebuilder prune`"),
    (r"exec /\S+: exec format error", "the builder cannot run this platform: install qemu's binfmt, or use --builder"),
    (
        r"(?m)^ERROR: .*(Cannot connect to the Docker daemon|code = (Unavailable|Canceled)|error reading from server"
        r"|failed to connect to the docker API|connection (reset|refused)|context canceled|: EOF$"
        r"|failed to dial gRPC|error during connect|broken pipe|no active session|failed to resolve source metadata)",
        "the builder stopped answering or could not get the base: see `imagebuilder doctor`, then run the same command",
    ),
)
# As the shell, gcc, clang and hipcc, nvcc and cargo each report a killed process.
_OUT_OF_MEMORY = (
    r"exit code: 137|Killed signal terminated|execute command: Killed|died due to signal 9|signal: 9, SIGKILL"
    r"|(?i:out of memory|cannot allocate memory)"
)
_NETWORK_FAULT = re.compile(
    r"(?i)could not resolve (host|proxy)|failure in name resolution|name or service not known|failed to lookup address"
    r"|network is unreachable|no route to host|connection (timed out|reset|refused)|failed to connect to"
    r"|error:? (429|50[234])\b"
)
# pip says all this after the failure's own words, which it would push out of sight.
_PIP_CLOSING = re.compile(
    r"\s*(error: subprocess-exited-with-error|[×│╰].*|note: This error originates from a subprocess.*"
    r"|(full command|cwd): .*|Building wheel for .* finished with status 'error'"
    r"|(ERROR: )?Failed (building wheel for|to build) .*)?\s*"
)
_CAUSES = (
    (
        r"Could not resolve (?:host|proxy)|failure in name resolution|Network is unreachable|failed to lookup address",
        "it tried to download something, and builds have no network: list that under `inputs` or `build-requires`",
    ),
    (r"fatal error: '?Python\.h", "Python's headers are missing: add python3-dev to `build-apt`"),
    (
        r"fatal error: '?([\w./+-]+\.h\w*)'?(?::| file) (?:No such|not found)",
        "{} is missing: add its -dev package to `build-apt`",
    ),
    (r"No module named '?([\w.]+)", "the module {} is missing: add its package to `build-requires`"),
    (
        r"command '([^']+)' failed: No such file|([\w+.-]+): (?:command )?not found",
        "{} is missing: add its package to `build-apt`",
    ),
    (r"cannot find -l(\S+?):?\s", "lib{} is missing: add its -dev package to `build-apt`"),
    (r"(?m)(\S+:\d+)(?::\d+)?: (?:fatal )?error\b", "the source does not compile, at {}"),
)


class BuildFailed(Refused):
    def __init__(self, component: str, message: str, *, hint: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.component = component


class OutOfMemory(Refused):
    """The build failed, and no commit is to blame for it."""


def diagnose(component: str, lines: Sequence[str], log: Path, *, network: bool = False) -> ImagebuilderError:
    # BuildKit closes with the failed step's text and the Dockerfile around it, which would hide the step's own output.
    output = [found[1] for line in lines if (found := re.match(r"#\d+ \d+\.\d+ (.*)", line))]
    closing = [re.sub(r'process ".*" did not', "the step did not", line) for line in lines if line.startswith("ERROR")]
    telling = [line for line in output if not _PIP_CLOSING.fullmatch(line)]
    shown = [*(telling or output or lines[:-1])[-_LINES_SHOWN:], *closing[-1:]]
    message = _quoted(component, log, shown)
    for pattern, cause in _MACHINE_FAULTS:
        if re.search(pattern, "\n".join([*output[-200:], *closing])):
            return Unavailable(message, hint=f"likely cause: {cause}")
    if network and _NETWORK_FAULT.search("\n".join(shown)):
        return Unavailable(message, hint="likely cause: this build uses the network, which failed: run it again")
    if re.search(_OUT_OF_MEMORY, "\n".join([*output[-200:], *closing])):
        cause = "it was killed for lack of memory: lower --jobs, or raise the component's `memory-per-job`"
        return OutOfMemory(message, hint=f"likely cause: {cause}")
    for pattern, cause in _CAUSES:
        if matches := list(re.finditer(pattern, "\n".join(output))):
            culprit = next(filter(None, matches[-1].groups()), "")
            line = output[matches[-1].string.count("\n", 0, matches[-1].start())]
            message = message if line in shown else _quoted(component, log, [line, "…", *shown])
            return BuildFailed(component, message, hint=f"likely cause: {cause.format(culprit)}")
    return BuildFailed(component, message, hint="the log has the whole output")


def _quoted(component: str, log: Path, lines: Sequence[str]) -> str:
    return f"{component} failed to build. The end of {log}:" + "".join(f"\n  | {line[:400]}" for line in lines)
