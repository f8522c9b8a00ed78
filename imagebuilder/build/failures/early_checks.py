"""Finds what a component's Dockerfile and source show to be wrong, before anything runs.

A finding stops the build, so in doubt nothing is reported.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import tomli
import tree_sitter_bash
from packaging.specifiers import SpecifierSet
from tree_sitter import Language, Node, Parser

from imagebuilder.build.compile.buildkit import BuildJob, Compiler
from imagebuilder.build.failures.diagnosis import BuildFailed
from imagebuilder.build.failures.native_code import cmake_compiles, python_project_compiles, text_of
from imagebuilder.build.failures.remedies import PROGRAMS, Remedies
from imagebuilder.common.errors import BadInput, ImagebuilderError, suggest
from imagebuilder.model.dockerfile import Instruction, check_dockerfile, is_generic, parse_dockerfile
from imagebuilder.model.lock import BuildPin

_KEYWORDS = (
    *("ADD", "ARG", "CMD", "COPY", "ENTRYPOINT", "ENV", "EXPOSE", "FROM", "HEALTHCHECK", "LABEL", "MAINTAINER"),
    *("ONBUILD", "RUN", "SHELL", "STOPSIGNAL", "USER", "VOLUME", "WORKDIR"),
)
# After any other command, a program may be there that was not before.
_INSTALL_NOTHING = ("set", "cd", "export", "unset", "mkdir", "rm", "sed", "true", "ls", "echo", "test", "[")
_COMPILER = re.compile(r"(.*-)?(cc|gcc|c\+\+|g\+\+|clang|clang\+\+|hipcc|icx|zig|tcc|nvc)(-[\d.]+)?")
_COMPILER_PACKAGE = re.compile(r"gcc(?!-\d+-base|-s\d)|g\+\+|clang|hipcc|cuda")
_ANY_COMPILER = "cc"


def foreseen_failures(
    compiler: Compiler, name: str, job: BuildJob, dockerfile: str, arriving: Collection[str] | None
) -> list[ImagebuilderError]:
    """Return all that is sure to make the component's build fail.

    `arriving` has the names of the files that its `base` gains from wheels. It is None if the component
    needs another's build, which may bring any program.
    """
    build = compiler.lock.components[name].build
    assert build
    path = build.dockerfile.path
    check_dockerfile(dockerfile, path)
    all_steps = parse_dockerfile(dockerfile, path).instructions
    steps = _steps_in_use(all_steps)

    failures: list[ImagebuilderError] = []
    failures += _unknown_instructions(path, all_steps)
    failures += _missing_files(name, path, steps, job)
    python = compiler.lock.base.python
    if python and is_generic(dockerfile):
        failures += _wrong_python(name, _project_folder(build, job), python.version)
    if arriving is not None:
        for program in _wanted_programs(build, job, dockerfile, _first_command(steps)):
            if not _may_have(compiler, build, job, arriving, program):
                failures.append(_missing_program(name, build, program))
    return failures


def _project_folder(build: BuildPin, job: BuildJob) -> Path:
    """Return where the generic Dockerfile, which is given the whole source, finds the project."""
    return job.src / (build.subdir or "")


def _unknown_instructions(path: str, steps: Sequence[Instruction]) -> Iterator[BadInput]:
    for step in steps:
        if step.keyword not in _KEYWORDS:
            hint = suggest(step.keyword, map(str.lower, _KEYWORDS))
            yield BadInput(f"{path}:{step.line}: {step.keyword} is no instruction", hint=hint)


def _wrong_python(name: str, folder: Path, version: str) -> Iterator[BuildFailed]:
    """Yield a failure if pip will refuse the project for its `requires-python`."""
    try:
        pyproject = tomli.loads(text_of(folder / "pyproject.toml"))
        asked = SpecifierSet(pyproject["project"]["requires-python"])
    except (ValueError, KeyError, TypeError):
        return
    # The last number of the lock's version may be a guess, so the ends of that series are tried too.
    minor = ".".join(version.split(".")[:2])
    releases = (version, minor, f"{minor}.99")
    if asked and not any(asked.contains(release, prereleases=True) for release in releases):
        message = f"{name} cannot be built: it needs Python {asked}, and the base has {version}"
        yield BuildFailed(name, message, hint="pin a version of it that takes this Python")


def _steps_in_use(steps: Sequence[Instruction]) -> list[Instruction]:
    """Leave out the stages that the last one does not draw on, which BuildKit skips."""
    used: list[Instruction] = []
    stage: list[Instruction] = []
    for step in reversed(steps):
        stage.insert(0, step)
        if step.keyword == "FROM":
            if not used or _is_mentioned(step, used):
                used = stage + used
            stage = []
    return used


def _is_mentioned(stage_start: Instruction, later_steps: Sequence[Instruction]) -> bool:
    """Return whether a later FROM, or a flag such as `--from`, holds the stage's name."""
    words = stage_start.arguments.lower().split()
    if len(words) != 3:  # Only `FROM IMAGE AS NAME` has a name.
        return False
    mentions = [str(step.flags) for step in later_steps]
    mentions += [step.arguments for step in later_steps if step.keyword == "FROM"]
    return words[-1] in re.split(r"[\s=,'()]+", " ".join(mentions).lower())


def _missing_files(name: str, dockerfile: str, steps: Sequence[Instruction], job: BuildJob) -> Iterator[BuildFailed]:
    folders = {"src": job.src, "inputs": job.inputs}
    for step in steps:
        context = step.flag("from")
        if step.keyword != "COPY" or context not in folders:
            continue
        for path in _plainly_copied(step):
            if _is_absent(folders[context], path):
                problem = f"{dockerfile}:{step.line} copies {path}, which `{context}` does not have"
                yield BuildFailed(name, f"{name} cannot be built: {problem}")


def _plainly_copied(step: Instruction) -> list[str]:
    """Return those sources of a COPY that involve no quoting, variable or wildcard."""
    if re.search(r"[\"'\\]", step.arguments):
        return []
    words = step.exec_form or step.arguments.split()
    return [path for path in words[:-1] if re.fullmatch(r"[\w./+@-]+", path)]


def _is_absent(folder: Path, path: str) -> bool:
    """Return whether the path is surely not in the folder. What lies behind a link is not looked at."""
    for part in filter(None, os.path.normpath(f"/{path}").split("/")):
        folder /= part
        if folder.is_symlink():
            return False
        if not folder.exists():
            return True
    return False


def _first_command(steps: Sequence[Instruction]) -> list[str]:
    """Return the words of the first command that does real work.

    There are none unless it surely runs, and its failure ends the build.
    """
    parser = Parser(Language(tree_sitter_bash.language()))
    for step in steps:
        if _may_change_programs(step):
            return []
        if step.keyword != "RUN":
            continue
        if step.exec_form:
            return step.exec_form
        text = _script_of(step)
        script = parser.parse(text.encode(errors="replace")).root_node
        if script.has_error or text.startswith("#!"):
            return []
        command = _first_command_in(script)
        if command is not None:
            return command
    return []


def _may_change_programs(step: Instruction) -> bool:
    if step.keyword in ("COPY", "ADD"):
        return step.flag("from") not in ("src", "inputs")
    return step.keyword == "SHELL"


def _script_of(step: Instruction) -> str:
    is_only_a_heredoc = len(step.heredocs) == 1 and len(step.arguments.split()) == 1
    if is_only_a_heredoc:
        return step.heredocs[0].body
    return step.arguments


def _first_command_in(script: Node) -> list[str] | None:
    """Do as `_first_command` for one script. Return None if the script does no real work."""
    statements = [node for node in script.named_children if node.type != "comment"]
    stops_at_errors = False
    for statement in statements:
        commands = _chain(statement)
        # `set -e` does not stop the script for a failure in the middle of `a && b`.
        is_fatal = statement is statements[-1] or (stops_at_errors and len(commands) == 1)
        for words in commands:
            if not words or words[0] not in _INSTALL_NOTHING:
                if is_fatal:
                    return words
                return []
            if words[0] == "set":
                stops_at_errors = any(re.fullmatch(r"-\w*e\w*", word) for word in words)
    return None


def _chain(node: Node) -> list[list[str]]:
    """Return the commands of `a && b`. Anything that is harder to foresee is one command with no words."""
    if node.type == "list" and all(child.is_named or child.type == "&&" for child in node.children):
        commands = []
        for child in node.named_children:
            commands += _chain(child)
        return commands
    if node.type in ("declaration_command", "unset_command", "variable_assignment"):
        return [["export"]]
    if node.type != "command":
        return [[]]
    words = [child for child in node.named_children if child.type != "variable_assignment"]
    return [[(word.text or b"").decode() for word in words]]


def _wanted_programs(build: BuildPin, job: BuildJob, dockerfile: str, command: list[str]) -> list[str]:
    """Return the programs without which the build cannot get past its first command."""
    if is_generic(dockerfile):
        if not build.args and python_project_compiles(_project_folder(build, job)):
            return [_ANY_COMPILER]
        return []
    if not command:
        return []
    wanted = []
    if command[0] in (*PROGRAMS, "hipcc", "nvcc"):
        wanted.append(command[0])
    if command[:3] == ["cmake", "-S", "/src"] and cmake_compiles(job.src):
        wanted.append(_ANY_COMPILER)
    builds_a_wheel = command[:4] == ["python3", "-m", "pip", "wheel"] and command[-1] == "."
    if builds_a_wheel and python_project_compiles(job.src):
        wanted.append(_ANY_COMPILER)
    return wanted


def _may_have(compiler: Compiler, build: BuildPin, job: BuildJob, arriving: Collection[str], program: str) -> bool:
    """Return whether the build may find the program. Any file of that name counts, as PATH may change."""
    if compiler.base.view.stat(f"/usr/bin/{program}"):
        return True
    if program == "cargo" and build.rust:
        return True
    if any(_may_provide(deb.name, program) for deb in build.debs):
        return True
    names = {*arriving, *_file_names(compiler, job)}
    if program == _ANY_COMPILER:
        return any(_COMPILER.fullmatch(name) for name in names)
    return program in names


def _may_provide(package: str, program: str) -> bool:
    if _COMPILER.fullmatch(program) and _COMPILER_PACKAGE.search(package):
        return True
    return program in package or package in (PROGRAMS.get(program), "pkgconf", "rustup")


def _file_names(compiler: Compiler, job: BuildJob) -> set[str]:
    """Return the names of the base's programs, and of all files in the source and the inputs."""
    view = compiler.base.view
    names = {path.rpartition("/")[2] for path in view.entries if "bin/" in path}
    for folder in filter(None, compiler.base.config.env.get("PATH", "").split(":")):
        names.update(view.listdir(view.resolve(folder)))
    for given in (job.src, job.inputs):
        for _, _, files in os.walk(given):
            names.update(files)
    return names


def _missing_program(name: str, build: BuildPin, program: str) -> BuildFailed:
    what = program
    if program == _ANY_COMPILER:
        what = "a compiler"
    hint = Remedies(name, build.apt).for_program(program)
    return BuildFailed(name, f"{name} cannot be built: it needs {what}, and its base has none", hint=hint)
