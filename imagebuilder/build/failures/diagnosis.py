"""From a failed build's log to its first real error, and what to do about it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from imagebuilder.build.failures.first_error import COMPILER_ERROR, RUST_PLACE, excerpt, first_error, last_words
from imagebuilder.build.failures.log import OUTPUT
from imagebuilder.build.failures.remedies import Remedies
from imagebuilder.common.errors import ImagebuilderError, Refused, Unavailable

_LINES_WITH_NO_ERROR = 20
_WIDTH = 400
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
# As gcc, clang and rustc quote a line of the source, whose words say nothing of the machine.
_QUOTED_SOURCE = re.compile(r"\s*\d+ \| ")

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
_KILLED = re.compile(
    r"exit code: 137|Killed signal terminated|execute command: Killed|died due to signal 9|signal: 9, SIGKILL"
)
_OUT_OF_MEMORY = re.compile(r"(?i)out of memory|cannot allocate memory")
_NETWORK_FAULT = re.compile(
    r"(?i)could not resolve (host|proxy)|failure in name resolution|name or service not known|failed to lookup address"
    r"|network is unreachable|no route to host|connection (timed out|reset|refused)|failed to connect to"
    r"|error:? (429|50[234])\b"
)
_NO_NETWORK = re.compile(
    r"Could(?: not|n't) resolve (?:host|proxy)|failure in name resolution|Network is unreachable"
    r"|failed to lookup address"
)


class BuildFailed(Refused):
    def __init__(self, component: str, message: str, *, hint: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.component = component


class OutOfMemory(Refused):
    """The build failed, and no commit is to blame for it."""


def diagnose(
    component: str,
    lines: Iterable[str],
    log: Path,
    *,
    network: bool = False,
    place: str | None = None,
    build_apt: Sequence[str] = (),
) -> ImagebuilderError:
    """`lines` are the log's. `place` is the step that failed, as FILE:LINE."""
    output, closing = _failed_step(lines)
    start = first_error(output, status_127=any(line.endswith("exit code: 127") for line in closing))
    if start is None:
        error, shown = [], last_words(output, _LINES_WITH_NO_ERROR)
    else:
        span = excerpt(output, start)
        error = [line for line in output[span.start : span.stop] if line.strip()]
        after = last_words(output[span.stop :])
        is_next = after == output[span.stop : span.stop + len(after)]
        shown = [*error, *([] if is_next else ["…"]), *after]
    where = f", at {place}" if place else ""
    quoted = "".join(f"\n  | {line[:_WIDTH]}" for line in (*shown, *closing[-1:]))
    message = f"{component} failed to build{where}. From {log}:{quoted}"

    error, output, shown = map(_without_quoted_source, (error, output, shown))
    ending = "\n".join([*error, *output[-200:], *closing])
    for pattern, cause in _MACHINE_FAULTS:
        if re.search(pattern, ending):
            return Unavailable(message, hint=f"likely cause: {cause}")
    if network and _NETWORK_FAULT.search("\n".join([*shown, *last_words(output, _LINES_WITH_NO_ERROR), *closing])):
        return Unavailable(message, hint="likely cause: this build uses the network, which failed: run it again")
    if any(map(_KILLED.search, [*output, *closing])) or _OUT_OF_MEMORY.search("\n".join([*shown, *closing])):
        cause = "it was killed for lack of memory: lower --jobs, or raise the component's `memory-per-job`"
        return OutOfMemory(message, hint=f"likely cause: {cause}")
    found = Remedies(component, build_apt).for_error("\n".join(error)) or _other_cause(error, output)
    return BuildFailed(component, message, hint=f"likely cause: {found}" if found else "the log has the whole output")


def _without_quoted_source(lines: Iterable[str]) -> list[str]:
    return [line for line in lines if not _QUOTED_SOURCE.match(line)]


def _failed_step(lines: Iterable[str]) -> tuple[list[str], list[str]]:
    """What the step printed, and BuildKit's own errors. Those quote the whole step, which is left out."""
    outputs: dict[str, list[str]] = {}
    closing: list[str] = []
    failed = last_said = ""
    for line in lines:
        if found := OUTPUT.match(line):
            if not found[2].startswith("imagebuilder: step "):
                outputs.setdefault(found[1], []).append(_COLOUR.sub("", found[2]))
        elif found := re.match(r"(#\d+) ERROR", line):
            failed = failed or found[1]
        elif line.startswith("ERROR"):
            closing.append(re.sub(r'process ".*" did not', "the step did not", line))
        elif line.strip():
            last_said = line
    failed = failed or next(reversed(outputs), "")
    return outputs.get(failed, []), closing or last_said.splitlines()


def _other_cause(error: Sequence[str], output: Sequence[str]) -> str | None:
    if found := COMPILER_ERROR.match(error[0]) if error else None:
        return f"the source does not compile, at {found[1]}:{found[2] or found[3]}"
    if found := RUST_PLACE.match("".join(error[1:2])):
        return f"the source does not compile, at {found[1]}"
    if any(map(_NO_NETWORK.search, output)):
        return (
            "it tried to download something, and builds have no network: list that under `inputs` or `build-requires`"
        )
    return None
