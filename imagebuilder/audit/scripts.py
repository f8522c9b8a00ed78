"""Auditing shell: a script, or the commands of a Dockerfile or a recipe."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from imagebuilder.audit.checks.downloads import check_downloads
from imagebuilder.audit.checks.git import Clones
from imagebuilder.audit.checks.images import check_image, check_images
from imagebuilder.audit.checks.jobs import check_job
from imagebuilder.audit.checks.models import check_models
from imagebuilder.audit.checks.pip import Install, check_install, pip_installs
from imagebuilder.audit.checks.requirements import FindFile
from imagebuilder.audit.findings import AuditFinding, Place
from imagebuilder.audit.shell.calls import ENGINES, Call, Context, resolved
from imagebuilder.audit.shell.interpreter import ShellInterpreter
from imagebuilder.audit.shell.syntax import ShellSource
from imagebuilder.audit.tree import Tree
from imagebuilder.audit.words import Word

_SBATCH = re.compile(r"^#SBATCH\b(?:.*--container-image[= ]+[\"']?([^\s\"']+))?", re.MULTILINE)
_POSITIONAL = re.compile(r"\$\{?!?([1-9@*]|OPTARG)")


class Installed(NamedTuple):
    """A package or repository that a script installs."""

    name: str
    version: Word | None
    """An exact version or a git reference. None if it is left open."""
    from_git: bool


@dataclass
class Audited:
    """What auditing some shell showed."""

    findings: list[AuditFinding]
    installed: list[Installed]
    dockerfiles: list[Word]
    """Those that are fed to `docker build -`."""
    sourced: set[Place] = field(default_factory=set)
    """The commands of other files that it runs with its own variables."""


def interpreter_for(tree: Tree, *, is_job: bool) -> ShellInterpreter:
    """Return an interpreter that finds other scripts in the tree."""

    def find_script(shell: ShellInterpreter, source: ShellSource, name: Word) -> ShellSource | None:
        path = _find(tree, source.path, shell.calls, shell.directory, name)
        if path is None:
            return None
        return tree.script(path)

    return ShellInterpreter(find_script, is_job=is_job)


def _find(tree: Tree, path: str, calls: list[Call], directory: str, name: Word) -> str | None:
    """Return the file that the script at `path` means by a name, if we have it."""
    wanted = resolved(directory, name.text)
    # After a clone and a `cd`, `requirements.txt` is the clone's, whatever file of that name we have.
    uses_git = any(call.program == "git" for call in calls)
    if uses_git and Clones(calls, in_image=False).around(wanted):
        return None
    return tree.named_by(path, wanted) or tree.named_by(path, name.text)


def audit_script(tree: Tree, path: str, *, at_start: bool = False) -> Audited:
    """Audit a script file. `at_start`: it is known to run when a job starts."""
    text = tree.text(path)
    directives = []
    if "#SBATCH" in text:
        directives = list(_SBATCH.finditer(text))
    shell = interpreter_for(tree, is_job=at_start or bool(directives))
    with tree.borrowed_script(path) as source:
        shell.run(source, Context())
        shell.run_uncalled(path)
    audited = audit_shell(tree, shell)
    audited.findings = list(_without_open_parameters(audited.findings, shell))
    audited.sourced = {call.place for call in shell.calls if call.place.path != path and not call.context.child}
    for directive in directives:
        image = directive[1]
        if not image:
            continue
        place = Place(path, text.count("\n", 0, directive.start()) + 1)
        if found := check_image(Word(image, place), place):
            audited.findings.append(found)
    for found in audited.findings:
        found.script = path
    return audited


def audit_shell(tree: Tree, shell: ShellInterpreter) -> Audited:
    """Check the calls that an interpreter has collected."""

    def find_file(call: Call, name: Word) -> Word | None:
        path = _find(tree, call.place.path, shell.calls, call.directory, name)
        if path is None:
            return None
        return Word(tree.text(path), Place(path, 1))

    audited = audit_calls(tree, shell.calls, find_file, at_start=shell.is_job, in_image=shell.is_job)
    audited.findings += shell.unknowns
    return audited


def audit_calls(tree: Tree, calls: list[Call], find_file: FindFile, *, at_start: bool, in_image: bool) -> Audited:
    """Run every check on these calls. `at_start`: they run when a job starts."""
    clones = Clones(calls, in_image=in_image)
    installs = pip_installs(calls)
    findings = [
        *clones.findings(),
        *check_downloads(calls),
        *check_models(calls),
        *check_images(calls, tree.images_built),
    ]

    def written_or_found(call: Call, name: Word) -> Word | None:
        if writer := _last_writer(calls, call, call.path(name.text)):
            return writer.stdin
        return find_file(call, name)

    for install in installs:
        findings += check_install(install, written_or_found)
    if at_start:
        findings += check_job(calls, installs, clones)
    return Audited(findings, _installed(clones, installs), _inline_dockerfiles(calls))


def _last_writer(calls: list[Call], reader: Call, path: str) -> Call | None:
    """Return the last call before `reader` whose output was redirected to this path."""
    writer = None
    for call in calls:
        if call is reader:
            break
        if call.stdout and call.path(call.stdout.text) == path:
            writer = call
    return writer


def _installed(clones: Clones, installs: list[Install]) -> list[Installed]:
    installed = []
    for clone in clones.all:
        for head in clone.heads:
            if not head.is_added:
                installed.append(Installed(clone.name.lower(), head.ref, from_git=True))
    for install in installs:
        if install.call.context.uncalled:
            continue
        for requirement in install.requirements:
            version = None
            if requirement.version:
                version = requirement.word.with_text(requirement.version)
            installed.append(Installed(requirement.name, version, from_git=False))
    return installed


def _inline_dockerfiles(calls: list[Call]) -> list[Word]:
    builds = [call for call in calls if call.program in ENGINES and "build" in call.texts[:2]]
    return [call.stdin for call in builds if call.stdin and "\n" in call.stdin.text]


def _without_open_parameters(findings: list[AuditFinding], shell: ShellInterpreter) -> Iterator[AuditFinding]:
    """Drop findings about the arguments of an uncalled function. Its callers are checked instead."""
    places = {call.place for call in shell.calls if call.context.uncalled}
    for function in shell.uncalled:
        path, first = function.source.place(function.node.start_byte)
        places.update(Place(path, line) for line in range(first, first + function.text.count("\n") + 1))
    for found in findings:
        is_uncalled = not places.isdisjoint((found.place, *found.related))
        if not (is_uncalled and _POSITIONAL.search(" ".join([found.message, *found.values.values()]))):
            yield found
