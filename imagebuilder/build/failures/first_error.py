"""Finding the error that stopped a build among all that its tools said afterwards."""

from __future__ import annotations

import re
from collections.abc import Sequence

_EXCERPT_LINES = 12
_LAST_LINES = 6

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
    """Its position. `status_127` says that the step ended as a shell does when a program is missing."""
    missing = [index for index, line in enumerate(output) if _NOT_FOUND.search(line)]
    if missing and status_127:
        return missing[-1]
    # A script often carries on without a program, such as git, so that counts only where something stopped for it.
    stopped_for = {index for index in missing if any(map(_STATUS_127.search, output[index + 1 : index + 3]))}
    for index, line in enumerate(output):
        if index in stopped_for or _is_fatal(line) or _is_rusts(output, index):
            return index
    if (exception := _first_of_the_last_exceptions(output)) is not None:
        return exception
    plain = [index for index, line in enumerate(output) if _PLAIN_ERROR.match(line) and not _AFTERMATH.fullmatch(line)]
    # git's "fatal: not a git repository" and the like rarely stop a build.
    plain.sort(key=lambda index: output[index].lstrip().startswith("fatal:"))
    return next(iter([*plain, *missing[-1:]]), None)


def excerpt(output: Sequence[str], start: int) -> range:
    """The error, and the lines after it that belong to it."""
    indent, end = _indent(output[start]), start + 1
    is_cython = "Cython file" in output[start]
    for index in range(start + 1, min(len(output), start + 2 * _EXCERPT_LINES)):
        line = output[index]
        if _indent(line) > indent or _CONTINUATION.match(line) or (is_cython and ".pyx:" not in output[end - 1]):
            end = index + 1 if line.strip() else end
        elif line.strip():
            break
    return range(start, end)


def last_words(output: Sequence[str], count: int = _LAST_LINES) -> list[str]:
    """The last lines, without Python's stack and pip's remarks."""
    telling, frame_indent = [], None
    for line in output[-50 * count :]:
        if _FRAME.fullmatch(line):
            frame_indent = _indent(line)
        elif frame_indent is None or _indent(line) <= frame_indent:
            frame_indent = None
            if not _AFTERMATH.fullmatch(line):
                telling.append(line)
    return telling[-count:]


def _is_fatal(line: str) -> bool:
    if found := COMPILER_ERROR.match(line):
        return not _PROBE.search(found[1])
    return bool(_FATAL.match(line))


def _is_rusts(output: Sequence[str], index: int) -> bool:
    return output[index].lstrip().startswith("error") and any(map(RUST_PLACE.match, output[index + 1 : index + 2]))


def _first_of_the_last_exceptions(output: Sequence[str]) -> int | None:
    """An earlier traceback was survived. In a chain of them, the first is the cause."""
    found, is_chained = None, False
    for index, line in enumerate(output):
        if _CHAINED.match(line):
            is_chained = True
        elif _EXCEPTION.match(line) and not _AFTERMATH.fullmatch(line):
            found = found if is_chained and found is not None else index
            is_chained = False
    return found


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
