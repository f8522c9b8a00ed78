"""What a component's Dockerfile and source show to be wrong before anything runs. In doubt, nothing is said."""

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


def foreseen_failures(
    compiler: Compiler, name: str, job: BuildJob, dockerfile: str, arriving: Collection[str] | None
) -> list[ImagebuilderError]:
    """`arriving` has the names of the files that its `base` gains from wheels; None if it needs another's build."""
    build = compiler.lock.components[name].build
    assert build
    path = build.dockerfile.path
    check_dockerfile(dockerfile, path)
    steps = parse_dockerfile(dockerfile, path).instructions
    failures: list[ImagebuilderError] = []
    for step in steps:
        if step.keyword not in _KEYWORDS:
            hint = suggest(step.keyword, map(str.lower, _KEYWORDS))
            failures.append(BadInput(f"{path}:{step.line}: {step.keyword} is no instruction", hint=hint))
    steps = _in_use(steps)
    for step, context, missing in _missing_files(steps, job):
        message = f"{name} cannot be built: {path}:{step.line} copies {missing}, which `{context}` does not have"
        failures.append(BuildFailed(name, message))
    python = compiler.lock.base.python
    if is_generic(dockerfile) and python and (asked := _other_python(job.src / (build.subdir or ""), python.version)):
        message = f"{name} cannot be built: it needs Python {asked}, and the base has {python.version}"
        failures.append(BuildFailed(name, message, hint="pin a version of it that takes this Python"))
    if arriving is None:
        return failures
    wanted = _wanted_programs(build, job, dockerfile, _first_command(steps))
    for program in wanted:
        if not _may_have(compiler, build, job, arriving, program):
            what = "a compiler" if program == "cc" else program
            hint = Remedies(name, build.apt).for_program(program)
            failures.append(
                BuildFailed(name, f"{name} cannot be built: it needs {what}, and its base has none", hint=hint)
            )
    return failures


def _other_python(folder: Path, version: str) -> SpecifierSet | None:
    """The project's `requires-python`, if pip will refuse for it. The lock's last digit may be a guess."""
    try:
        asked = SpecifierSet(tomli.loads(text_of(folder / "pyproject.toml"))["project"]["requires-python"])
    except (ValueError, KeyError, TypeError):
        return None
    minor = ".".join(version.split(".")[:2])
    return None if any(asked.contains(release, True) for release in (version, minor, f"{minor}.99")) else asked


def _in_use(steps: Sequence[Instruction]) -> list[Instruction]:
    """BuildKit skips a stage that the last one does not draw on."""
    used: list[Instruction] = []
    stage: list[Instruction] = []
    for step in reversed(steps):
        stage.insert(0, step)
        if step.keyword == "FROM":
            name = step.arguments.lower().split()[-1]
            mentions = " ".join(f"{other.flags} {other.arguments * (other.keyword == 'FROM')}" for other in used)
            is_named = len(step.arguments.split()) == 3
            if not used or (is_named and name in re.split(r"[\s=,'()]+", mentions.lower())):
                used = [*stage, *used]
            stage = []
    return used


def _missing_files(steps: Sequence[Instruction], job: BuildJob) -> Iterator[tuple[Instruction, str, str]]:
    folders = {"src": job.src, "inputs": job.inputs}
    for step in steps:
        context = step.flag("from") or ""
        if step.keyword == "COPY" and context in folders:
            for path in (step.exec_form or step.arguments.split())[:-1]:
                is_plain = re.fullmatch(r"[\w./+@-]+", path) and not re.search(r"[\"'\\]", step.arguments)
                if is_plain and _is_absent(folders[context], path):
                    yield step, context, path


def _is_absent(folder: Path, path: str) -> bool:
    for part in filter(None, os.path.normpath(f"/{path}").split("/")):
        folder /= part
        if folder.is_symlink():
            return False
        if not folder.exists():
            return True
    return False


def _first_command(steps: Sequence[Instruction]) -> list[str]:
    """The words of the first command that does real work, if it surely runs and its failure ends the build."""
    parser = Parser(Language(tree_sitter_bash.language()))
    for step in steps:
        if step.keyword == "SHELL" or (step.keyword in ("COPY", "ADD") and step.flag("from") not in ("src", "inputs")):
            return []
        if step.keyword != "RUN":
            continue
        if step.exec_form:
            return step.exec_form
        is_script = len(step.heredocs) == 1 and len(step.arguments.split()) == 1
        text = step.heredocs[0].body if is_script else step.arguments
        script = parser.parse(text.encode(errors="replace")).root_node
        if script.has_error or text.startswith("#!"):
            return []
        statements = [node for node in script.named_children if node.type != "comment"]
        stops_at_errors = False
        for statement in statements:
            commands = _chain(statement)
            is_fatal = statement is statements[-1] or (stops_at_errors and len(commands) == 1)
            for words in commands:
                if not words or words[0] not in _INSTALL_NOTHING:
                    return words if is_fatal else []
                if words[0] == "set":
                    stops_at_errors = any(re.fullmatch(r"-\w*e\w*", word) for word in words)
    return []


def _chain(node: Node) -> list[list[str]]:
    """The commands of `a && b`. Anything that is harder to foresee is one command with no words."""
    if node.type == "list" and all(child.is_named or child.type == "&&" for child in node.children):
        return [words for child in node.named_children for words in _chain(child)]
    if node.type in ("declaration_command", "unset_command", "variable_assignment"):
        return [["export"]]
    if node.type != "command":
        return [[]]
    words = (child for child in node.named_children if child.type != "variable_assignment")
    return [[(word.text or b"").decode() for word in words]]


def _wanted_programs(build: BuildPin, job: BuildJob, dockerfile: str, command: list[str]) -> list[str]:
    """`cc` stands for any compiler."""
    if is_generic(dockerfile):
        compiles = not build.args and python_project_compiles(job.src / (build.subdir or ""))
        return ["cc"] if compiles else []
    if not command:
        return []
    wanted = [command[0]] if command[0] in (*PROGRAMS, "hipcc", "nvcc") else []
    if command[:3] == ["cmake", "-S", "/src"] and cmake_compiles(job.src):
        wanted.append("cc")
    if command[:4] == ["python3", "-m", "pip", "wheel"] and command[-1] == "." and python_project_compiles(job.src):
        wanted.append("cc")
    return wanted


def _may_have(compiler: Compiler, build: BuildPin, job: BuildJob, arriving: Collection[str], program: str) -> bool:
    """Any file of that name counts, since the Dockerfile may change PATH."""
    view = compiler.base.view
    if view.stat(f"/usr/bin/{program}") or (program == "cargo" and build.rust):
        return True
    is_a_compiler = bool(_COMPILER.fullmatch(program))
    for deb in build.debs:
        gives_a_compiler = is_a_compiler and re.search(r"gcc(?!-\d+-base|-s\d)|g\+\+|clang|hipcc|cuda", deb.name)
        if gives_a_compiler or program in deb.name or deb.name in (PROGRAMS.get(program), "pkgconf", "rustup"):
            return True
    names = {*arriving, *(path.rpartition("/")[2] for path in view.entries if "bin/" in path)}
    for folder in filter(None, compiler.base.config.env.get("PATH", "").split(":")):
        names.update(view.listdir(view.resolve(folder)))
    for folder_given in (job.src, job.inputs):
        names.update(file for _, _, files in os.walk(folder_given) for file in files)
    return program in names or (program == "cc" and any(map(_COMPILER.fullmatch, names)))
