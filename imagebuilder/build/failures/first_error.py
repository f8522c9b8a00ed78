"""Finds the error that stopped a build among all that its tools said afterwards."""

from __future__ import annotations

import re
from collections.abc import Sequence

_EXCERPT_LINES = 12
_LAST_LINES = 6
# How far back `last_words` looks, for each line that it is to return.
_LOOK_BACK = 50

# FILE:LINE or FILE:LINE:COLUMN, or else FILE(LINE), in front of the word `error`.
COMPILER_ERROR = re.compile(r"\s*(\S+?)(?::(\d+)(?::\d+)?|\((\d+)\)): (?:fatal |catastrophic )?error\b")
RUST_PLACE = re.compile(r"\s*--> (\S+:\d+):\d+")
# A tool that says one of these is about to stop.
_FATAL = re.compile(
    r"\s*(?:CMake Error\b|(?:\S*meson\S*:\d+:\d+: )ERROR: |configure: error: |error\[E\d+\]: "
    r"|Error compiling Cython file|nvcc fatal |ptxas (?:\S+, line \d+; )?(?:error|fatal)"
    r"|\S*\b(?:gcc|g\+\+|cc|c\+\+|cc1|cc1plus|clang|clang\+\+|lld)(?:-\d+)?: (?:fatal )?error: (?!\S+ command failed)"
    r"|(?:\S+: )+(?:undefined reference to|multiple definition of|cannot find -l)"
    r"|= note: .*(?:undefined reference to|cannot find -l|unable to find library)"
    r"|\S*make(?:\[\d+\])?: (?:\*\*\* No rule to make|\S+: No such file or directory)|ninja: error: )"
)
# Build scripts compile these to see what works, and expect some to fail.
_PROBE = re.compile(r"/tmp/[^/]*$|/tmp/tmp\w+/[^/]*$|conftest\.|CMakeScratch|CMakeTmp|flagcheck")
_NOT_FOUND = re.compile(r"[\w+.-]+: (?:command )?not found$")
_STATUS_127 = re.compile(r"(?:Error|code[:=]?|status:?) ?127\b")
_EXCEPTION = re.compile(r"\s*(?:\w+\.)*\w*(?:Error|Exception)\b: \S")
_CHAINED = re.compile(r"\s*(?:During handling of the above|The above exception was the direct cause)")
_PLAIN_ERROR = re.compile(r"(?i)\s*(?:\S+: )?(?:error|fatal|E)(?: ?:| - ) ?\S")
# These only say that something else failed.
_AFTERMATH = re.compile(
    r"\s*(?:error: (?:subprocess-exited-with-error|metadata-generation-failed|failed-wheel-build)|[×│╰].*"
    r"|note: This (?:error originates from a subprocess|is an issue with the package).*|hint: See above for details."
    r"|(?:full command|cwd): .*|.* finished with status 'error'|(?:ERROR: )?Failed (?:building wheel for|to build) .*"
    r"|(?:subprocess\.)?CalledProcessError: .*|\[end of output\]|ERROR Backend subprocess exited .*)?\s*"
)
_FRAME = re.compile(r'\s*(?:File ".*", line \d+.*|Traceback \(most recent call last\):)')
_CONTINUATION = re.compile(r"\s*(?:\d+ *\||\S+: note: |>>> |Caused by:|-{20}|\.\.\.$|\S+\.pyx:\d+:\d+: )")


def first_error(output: Sequence[str], *, status_127: bool) -> int | None:
    """Return the position of the line that best explains the failure, trying the surest signs first.

    `status_127` says that the step ended as a shell does when a program is missing.
    """
    not_found = [index for index, line in enumerate(output) if _NOT_FOUND.search(line)]
    if not_found and status_127:
        return not_found[-1]

    # A script often carries on without a program, such as git, so that counts only where something stopped for it.
    stopped_for = {index for index in not_found if _is_followed_by_status_127(output, index)}
    for index, line in enumerate(output):
        if index in stopped_for or _is_fatal(line) or _is_rust_error(output, index):
            return index

    exception = _cause_of_the_last_exception(output)
    if exception is not None:
        return exception
    plain = _first_plain_error(output)
    if plain is not None:
        return plain
    if not_found:
        return not_found[-1]
    return None


def excerpt(output: Sequence[str], start: int) -> range:
    """Return the positions of the error at `start`, and of the lines after it that belong to it."""
    indent = _indent(output[start])
    is_cython = "Cython file" in output[start]
    end = start + 1
    for index in range(start + 1, min(len(output), start + 2 * _EXCERPT_LINES)):
        line = output[index]
        if not line.strip():
            continue
        # Cython quotes the source first, and names the place and the error last.
        awaits_place = is_cython and ".pyx:" not in output[end - 1]
        belongs = _indent(line) > indent or _CONTINUATION.match(line) or awaits_place
        if not belongs:
            break
        end = index + 1
    return range(start, end)


def last_words(output: Sequence[str], count: int = _LAST_LINES) -> list[str]:
    """Return the last lines, without Python's stack and pip's remarks."""
    kept = []
    frame_indent = None
    for line in output[-_LOOK_BACK * count :]:
        if _FRAME.fullmatch(line):
            frame_indent = _indent(line)
        elif frame_indent is None or _indent(line) <= frame_indent:
            frame_indent = None
            if not _AFTERMATH.fullmatch(line):
                kept.append(line)
    return kept[-count:]


def _is_followed_by_status_127(output: Sequence[str], index: int) -> bool:
    return any(_STATUS_127.search(line) for line in output[index + 1 : index + 3])


def _is_fatal(line: str) -> bool:
    if found := COMPILER_ERROR.match(line):
        return not _PROBE.search(found[1])
    return bool(_FATAL.match(line))


def _is_rust_error(output: Sequence[str], index: int) -> bool:
    if not output[index].lstrip().startswith("error"):
        return False
    return any(RUST_PLACE.match(line) for line in output[index + 1 : index + 2])


def _cause_of_the_last_exception(output: Sequence[str]) -> int | None:
    """Return the first exception of the last chain. The build survived any earlier traceback."""
    cause = None
    is_chained = False
    for index, line in enumerate(output):
        if _CHAINED.match(line):
            is_chained = True
        elif _EXCEPTION.match(line) and not _AFTERMATH.fullmatch(line):
            if cause is None or not is_chained:
                cause = index
            is_chained = False
    return cause


def _first_plain_error(output: Sequence[str]) -> int | None:
    first_fatal = None
    for index, line in enumerate(output):
        if not _PLAIN_ERROR.match(line) or _AFTERMATH.fullmatch(line):
            continue
        # git's "fatal: not a git repository" and the like rarely stop a build, so any other error goes first.
        if not line.lstrip().startswith("fatal:"):
            return index
        if first_fatal is None:
            first_fatal = index
    return first_fatal


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
