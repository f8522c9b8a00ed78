"""Turns a failed build's log into an error that quotes the cause and says what to do."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from imagebuilder.build.failures.first_error import COMPILER_ERROR, RUST_PLACE, excerpt, first_error, last_words
from imagebuilder.build.failures.log import OUTPUT
from imagebuilder.build.failures.remedies import Remedies
from imagebuilder.common.errors import ImagebuilderError, Refused, Unavailable

_LINES_WITH_NO_ERROR = 20
_LINES_SEARCHED_FOR_MACHINE_FAULTS = 200
_WIDTH = 400
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
# As gcc, clang and rustc quote a line of the source, whose words say nothing of the machine.
_QUOTED_SOURCE = re.compile(r"\s*\d+ \| ")

# Faults of the machine, each with its advice. Nightly and bisect blame no commit for these.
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
    """A component does not build, through a fault of its own source or settings."""

    def __init__(self, component: str, message: str, *, hint: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.component = component


class OutOfMemory(Refused):
    """The build ran out of memory, so no commit is to blame for its failure."""


class _FailedStep(NamedTuple):
    """The parts of a log that concern the step that failed."""

    output: list[str]
    """All that the step printed."""
    error: list[str]
    """The error within that output, if one was recognised."""
    shown: list[str]
    """The lines to quote to the user."""
    closing: list[str]
    """BuildKit's own errors."""


def diagnose(
    component: str,
    lines: Iterable[str],
    log: Path,
    *,
    network: bool = False,
    place: str | None = None,
    build_apt: Sequence[str] = (),
) -> ImagebuilderError:
    """Return the error for a failed build. Its class says whether the machine or the component is at fault.

    `lines` are the log's. `place` is the step that failed, as FILE:LINE.
    """
    step = _read_failed_step(lines)
    message = _message(component, step, log, place)

    step = _without_quoted_source(step)
    cause = _machine_fault(step, network=network)
    if cause:
        return Unavailable(message, hint=f"likely cause: {cause}")
    if _ran_out_of_memory(step):
        cause = "it was killed for lack of memory: lower --jobs, or raise the component's `memory-per-job`"
        return OutOfMemory(message, hint=f"likely cause: {cause}")
    cause = _component_fault(step, Remedies(component, build_apt))
    if cause:
        return BuildFailed(component, message, hint=f"likely cause: {cause}")
    return BuildFailed(component, message, hint="the log has the whole output")


def _read_failed_step(lines: Iterable[str]) -> _FailedStep:
    output, closing = _split_log(lines)
    status_127 = any(line.endswith("exit code: 127") for line in closing)
    start = first_error(output, status_127=status_127)
    if start is None:
        return _FailedStep(output, [], last_words(output, _LINES_WITH_NO_ERROR), closing)

    span = excerpt(output, start)
    error = [line for line in output[span.start : span.stop] if line.strip()]
    rest = output[span.stop :]
    ending = last_words(rest)
    shown = list(error)
    if ending != rest[: len(ending)]:
        shown.append("…")
    return _FailedStep(output, error, shown + ending, closing)


def _split_log(lines: Iterable[str]) -> tuple[list[str], list[str]]:
    """Return what the failed step printed, and BuildKit's own errors."""
    outputs: dict[str, list[str]] = {}
    closing: list[str] = []
    failed_step = ""
    last_line = ""
    for line in lines:
        if printed := OUTPUT.match(line):
            step, text = printed.groups()
            if not text.startswith("imagebuilder: step "):
                outputs.setdefault(step, []).append(_COLOUR.sub("", text))
        elif failure := re.match(r"(#\d+) ERROR", line):
            if not failed_step:
                failed_step = failure[1]
        elif line.startswith("ERROR"):
            # BuildKit quotes the step's whole command, which would bury the error.
            closing.append(re.sub(r'process ".*" did not', "the step did not", line))
        elif line.strip():
            last_line = line
    if not failed_step:
        failed_step = next(reversed(outputs), "")
    if not closing:
        closing = last_line.splitlines()
    return outputs.get(failed_step, []), closing


def _message(component: str, step: _FailedStep, log: Path, place: str | None) -> str:
    headline = f"{component} failed to build"
    if place:
        headline += f", at {place}"
    quoted = "".join(f"\n  | {line[:_WIDTH]}" for line in step.shown + step.closing[-1:])
    return f"{headline}. From {log}:{quoted}"


def _without_quoted_source(step: _FailedStep) -> _FailedStep:
    def unquoted(lines: list[str]) -> list[str]:
        return [line for line in lines if not _QUOTED_SOURCE.match(line)]

    return _FailedStep(unquoted(step.output), unquoted(step.error), unquoted(step.shown), step.closing)


def _machine_fault(step: _FailedStep, *, network: bool) -> str | None:
    """Return the cause, if it lies with the disk, the builder or the network."""
    last_output = step.output[-_LINES_SEARCHED_FOR_MACHINE_FAULTS:]
    ending = "\n".join([*step.error, *last_output, *step.closing])
    for pattern, cause in _MACHINE_FAULTS:
        if re.search(pattern, ending):
            return cause
    if network:
        last_lines = last_words(step.output, _LINES_WITH_NO_ERROR)
        if _NETWORK_FAULT.search("\n".join([*step.shown, *last_lines, *step.closing])):
            return "this build uses the network, which failed: run it again"
    return None


def _ran_out_of_memory(step: _FailedStep) -> bool:
    if any(_KILLED.search(line) for line in step.output + step.closing):
        return True
    return bool(_OUT_OF_MEMORY.search("\n".join(step.shown + step.closing)))


def _component_fault(step: _FailedStep, remedies: Remedies) -> str | None:
    """Return the cause, if it is something missing, a compile error or a download."""
    if remedy := remedies.for_error("\n".join(step.error)):
        return remedy
    if place := _place_of_compile_error(step.error):
        return f"the source does not compile, at {place}"
    if any(_NO_NETWORK.search(line) for line in step.output):
        return (
            "it tried to download something, and builds have no network: list that under `inputs` or `build-requires`"
        )
    return None


def _place_of_compile_error(error: Sequence[str]) -> str | None:
    """Return FILE:LINE. C compilers give it on the error's first line, and rustc on its second."""
    if not error:
        return None
    if found := COMPILER_ERROR.match(error[0]):
        return f"{found[1]}:{found[2] or found[3]}"
    if found := RUST_PLACE.match("".join(error[1:2])):
        return found[1]
    return None
