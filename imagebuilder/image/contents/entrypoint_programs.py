"""What a Python or compiled program in an entrypoint does to the variables of the command that it starts."""

from __future__ import annotations

import re

from imagebuilder.image.binary.facts import BinaryFacts

SERVERS = frozenset({"vllm", "sglang", "dynamo", "atom", "lmcache", "aiperf", "trtllm-serve", "tritonserver"})
"""Commands and packages that wrap no other command. Reading one could cost a layer of gigabytes."""

# These are often static, or links to busybox, so their symbols would not clear them.
_HARMLESS = re.compile(
    r"tini(-static)?|(dumb|docker)-init|catatonit|gosu|su-exec|sleep|tail|cat|true|echo|printf|test|\[|nice|nohup|timeout"
)
_CHANGES_THE_ENVIRONMENT = {"setenv", "putenv", "execve", "execle", "execvpe", "fexecve", "posix_spawn", "posix_spawnp"}
_SET_BY_NAME = re.compile(
    r"""environ\[["'](\w+)["']\]\s*\+?=(?!=)|(?:environ\.setdefault|putenv)\(\s*["'](\w+)["']\s*,"""
)
_SET_OTHERWISE = re.compile(
    r"environ\[.*\]\s*\+?=(?!=)|environ\s*\|=|environ\.(update|setdefault)\(|\b(putenv|load_dotenv|exec[lv]p?e)\("
    r"|[(,]\s*env=(?!None\b|os\.environ\s*[,)])"
)
_HANDS_OVER = re.compile(r"\bexec[lv]p?e?\(|\b(run|call|check_call|Popen)\(\s*sys\.argv")
_LAUNCHER = re.compile(r"(?ms)^from ([\w.]+) import (\w+)$.*sys\.exit\(\2\b")


def may_set_variables(name: str, facts: BinaryFacts) -> bool:
    """Return whether a compiled program has the means to set a variable. A static one does not show what it calls."""
    can_be_run = facts.kind == "program" or facts.interpreter
    if _HARMLESS.fullmatch(name) or not can_be_run:
        return False
    return not facts.needed or any(symbol in _CHANGES_THE_ENVIRONMENT for symbol, _, _ in facts.imports())


def set_in_python(text: str) -> tuple[set[str], bool]:
    """Return the variables that Python code sets by name, and whether it may set others."""
    code = re.sub(r"(?m)^\s*#.*", "", text)
    names = {assigned or passed for assigned, passed in _SET_BY_NAME.findall(code)}
    return names, bool(_SET_OTHERWISE.search(_SET_BY_NAME.sub("", code)))


def hands_over(text: str) -> bool:
    """Return whether Python code makes way for another command."""
    return bool(_HANDS_OVER.search(text))


def imported_by_launcher(text: str) -> str | None:
    """Return the module whose function is all that a script calls, as in those that installers write."""
    launcher = _LAUNCHER.search(text)
    if launcher is None:
        return None
    return launcher[1]
