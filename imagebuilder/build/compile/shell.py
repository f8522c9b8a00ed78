"""A shell in a component's build, with the files as the step that failed left them."""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import json
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from imagebuilder.build.compile.base_changes import ChangeFinder
from imagebuilder.build.compile.base_stage import prepare_base
from imagebuilder.build.compile.buildkit import BuildJob, Compiler
from imagebuilder.build.compile.component import ComponentBuild
from imagebuilder.build.compile.dockerfile import Frame
from imagebuilder.build.compile.schedule import make_missing, share_the_engine
from imagebuilder.build.failures.preflight import check_all, gather_inputs
from imagebuilder.build.options import BuildOptions
from imagebuilder.build.steps import drop_outdated, needed_artefacts, plan_steps, take_shared
from imagebuilder.common.errors import BadInput, ImagebuilderError, Refused, Unavailable, suggest
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image.base import LockedBase
from imagebuilder.model.dockerfile import Instruction
from imagebuilder.model.freshness import require_complete
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.project import Project
from imagebuilder.store.vouchers import Vouchers
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.docker import terminal
from imagebuilder.tools.in_build.entries import HOME


def open_shell(
    workspace: Workspace,
    project: Project,
    locked: LockedTarget,
    name: str,
    options: BuildOptions,
    lock_file: Path | None = None,
) -> int:
    """Builds what the component needs, and nothing else. Returns the shell's exit status."""
    lock, target = locked.lock, locked.target
    require_complete(lock)
    buildable = [other for other, pin in lock.components.items() if pin.build]
    if name not in buildable:
        raise BadInput(f"--shell: {lock.target} builds no component {name!r}", hint=suggest(name, buildable))
    workspace.engine.require_modern()
    vouchers = Vouchers.beside(workspace.settings, project.lock_path(lock.target), lock_file)
    options = dataclasses.replace(options, vouchers=vouchers)
    compiler = Compiler(workspace, lock, LockedBase(workspace, lock.base, lock.platform), options)
    upstream = Upstream(workspace, project.root, target)

    planned = plan_steps(workspace.store, lock, options)
    steps = [step for step in planned if step.name in lock.all_needs(name)]
    own = next(dataclasses.replace(step, artefact=None) for step in planned if step.name == name)
    take_shared(workspace, steps, options)
    drop_outdated(workspace, locked, steps, options)
    gather_inputs(compiler, upstream, [*steps, own])
    if not compiler.base.view.stat("/bin/sh"):
        raise Refused(f"--shell: the base {lock.base.reference} has no /bin/sh")
    with compiler.job() as job:
        build = ComponentBuild(compiler, upstream, name, job)
        # What the checks foresee is no reason to refuse: the shell is for looking into that too.
        check_all(compiler, {name: build.write_sources})
        make_missing(compiler, upstream, target, steps)
        needed = needed_artefacts(lock, steps, name)
        changes = ChangeFinder(workspace.store, compiler.base, locked).changes(name, needed)
        prepare_base(compiler, job, name, needed, changes)
        arguments = build.arguments(share_the_engine(compiler, target, [name])[1][name])
        return _enter(compiler, build, arguments, build.failed_step(own.key))


def _enter(compiler: Compiler, build: ComponentBuild, arguments: dict[str, str], failed: int | None) -> int:
    name, job, workspace = build.name, build.job, compiler.workspace
    frame = compiler.frame(name, job, build.dockerfile, cached=not compiler.options.no_cache)
    if failed is None or failed >= len(frame.steps):
        failed = _find_failure(compiler, name, job, frame, arguments)
    stop = _stop_for(frame, failed)
    is_a_command = frame.steps[stop].keyword == "RUN" and failed in (stop, None)
    text = frame.through(stop) + "\n".join(_for_the_shell(job, frame, stop)) + "\n"
    image = f"localhost/imagebuilder/shell:{os.urandom(8).hex()}"
    try:
        compiler.solve(name, job, frame, text, arguments, image)
        line = None if failed is None else frame.own_line(failed)
        place = f"at {build.pin.dockerfile.path}:{line}" if line else "before its Dockerfile"
        state = "after its last step, as none failed" if failed is None else f"where it failed, {place}"
        again = "; `again` runs that step again" if is_a_command else ""
        workspace.progress.say(f"a shell in the build of {name}, {state}{again}. Nothing done here is kept")
        network = "host" if build.pin.network else "none"
        command = ["/bin/sh", f"{HOME}/in_build/shell.sh"]
        return terminal.attach(workspace.engine, image, command, compiler.lock.platform, arguments, network)
    finally:
        with contextlib.suppress(Unavailable):
            workspace.engine.untag(image)


def _find_failure(compiler: Compiler, name: str, job: BuildJob, frame: Frame, arguments: dict[str, str]) -> int | None:
    """By building, as no failure of this build is on record."""
    compiler.workspace.progress.say(f"building {name}")
    try:
        compiler.solve(name, job, frame, frame.whole(), arguments, job.output)
    except ImagebuilderError as error:
        if job.failed_step is None:
            raise
        compiler.workspace.progress.warn("\n".join(filter(None, (error.message, error.hint))))
    return job.failed_step


def _stop_for(frame: Frame, failed: int | None) -> int:
    """The last step to take. Only a RUN can be taken although it fails, and only a stage of `base` has a shell."""
    end = len(frame.steps) if failed is None else failed + (frame.steps[failed].keyword == "RUN")
    return max(number for number in range(end) if frame.shells[number])


def _for_the_shell(job: BuildJob, frame: Frame, stop: int) -> list[str]:
    """The instructions that give the container what the step had only while it ran."""
    step = frame.steps[stop]
    lines = list(_mounts_as_copies(step))
    stage = frame.steps[max(number for number in range(stop + 1) if frame.steps[number].keyword == "FROM") : stop + 1]
    has_source = any("from=src" in line for line in lines) or any(other.flag("from") == "src" for other in stage)
    if not has_source:
        lines.append("COPY --from=src . /src")
    if step.keyword == "RUN":
        (job.context / "again").write_text(_script(step, frame.shells[stop] or ()))
        (job.context / "again").chmod(0o755)
        lines.append(f"COPY again {HOME}/bin/again")
    return lines


def _mounts_as_copies(step: Instruction) -> list[str]:
    copies = []
    for mount in (value for flag, value in step.flags if flag == "mount"):
        options = {key.lower(): value for key, _, value in (part.partition("=") for part in next(csv.reader([mount])))}
        target = options.get("target") or options.get("dst") or options.get("destination")
        if options.get("type", "bind") == "bind" and target:
            stage = [f"--from={options['from']}"] if "from" in options else []
            source = options.get("source") or options.get("src") or "."
            copies.append(" ".join(["COPY", *stage, json.dumps([source, target])]))
    return copies


def _script(step: Instruction, shell: Sequence[str]) -> str:
    """A program that does what the RUN does."""
    if step.exec_form:
        return f"#!/bin/sh\nexec {shlex.join(step.exec_form)}\n"
    if step.heredocs and re.fullmatch(r"<<\S+", step.arguments):
        text = step.heredocs[0].body
        if text.startswith("#!"):
            return text
    else:
        text = "\n".join([step.arguments, *(heredoc.body + heredoc.name for heredoc in step.heredocs)])
    return f"#!/bin/sh\nexec {shlex.join([*shell, text])}\n"
