"""Opens a shell in a component's build, with the files as the step that failed left them."""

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
from imagebuilder.build.compile.compile_stage import CompileStageBuild
from imagebuilder.build.compile.component import ComponentBuild
from imagebuilder.build.compile.dockerfile import Frame
from imagebuilder.build.compile.schedule import make_compile_stage, make_missing
from imagebuilder.build.compile.shares import share_the_builder
from imagebuilder.build.failures.preflight import check_all, gather_inputs
from imagebuilder.build.options import BuildOptions
from imagebuilder.build.steps import drop_outdated, needed_artefacts, plan_steps, require_buildable, take_shared
from imagebuilder.common.errors import ImagebuilderError, Refused, Unavailable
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
    """Build what the component needs and nothing else, open the shell, and return its exit status."""
    lock = locked.lock
    require_complete(lock)
    require_buildable(lock, name, "--shell")
    workspace.engine.require_modern()
    vouchers = Vouchers.beside(workspace.settings, project.lock_path(lock.target), lock_file)
    options = dataclasses.replace(options, vouchers=vouchers)
    base = LockedBase(workspace, lock.base, lock.platform)
    compiler = Compiler(workspace, lock, base, options)
    upstream = Upstream(workspace, project.root, locked.target)

    planned = plan_steps(workspace.store, lock, options)
    steps = [step for step in planned if step.name in lock.all_needs(name)]
    own = next(step for step in planned if step.name == name)
    own.artefact = None  # Its inputs are needed even if it has been built.
    take_shared(workspace, steps, options)
    drop_outdated(workspace, locked, steps, options)
    gather_inputs(compiler, upstream, [*steps, own])
    if not base.view.stat("/bin/sh"):
        raise Refused(f"--shell: the base {lock.base.reference} has no /bin/sh")

    with compiler.job() as job:
        build = ComponentBuild(compiler, upstream, name, job)
        # What the checks foresee is no reason to refuse: the shell is for looking into that too.
        check_all(compiler, {name: build.write_sources})
        make_missing(compiler, upstream, locked, steps)
        needed = needed_artefacts(lock, steps, name)
        changes = ChangeFinder(workspace.store, base, locked).changes(name, needed)
        jobs = share_the_builder(compiler, locked, [name]).jobs[name]
        if build.pin.compile_paths:
            stage = CompileStageBuild(build, own.key_parts)
            try:
                make_compile_stage(stage, build, needed, changes, jobs)
            except ImagebuilderError:
                if stage.job.failed_step is None:
                    raise
                return _enter(compiler, stage, stage.arguments(jobs), stage.job.failed_step)
        prepare_base(compiler, job, name, needed, changes)
        return _enter(compiler, build, build.arguments(jobs), build.failed_step(own.key))


def _enter(compiler: Compiler, build: ComponentBuild, arguments: dict[str, str], failed: int | None) -> int:
    """Build an image of the steps up to the one that failed, and attach a shell in it."""
    name = build.name
    job = build.job
    workspace = compiler.workspace
    frame = compiler.frame(name, job, build.dockerfile, cached=not compiler.options.no_cache)
    if failed is None or failed >= len(frame.steps):
        failed = _find_failure(compiler, name, job, frame, arguments)
    stop = _last_step_to_take(frame, failed)
    text = frame.through(stop) + "\n".join(_for_the_shell(job, frame, stop)) + "\n"
    image = f"localhost/imagebuilder/shell:{os.urandom(8).hex()}"
    try:
        compiler.solve(name, job, frame, text, arguments, image)
        workspace.progress.say(_greeting(build, frame, failed, stop))
        network = "host" if build.pin.network else "none"
        command = ["/bin/sh", f"{HOME}/in_build/shell.sh"]
        return terminal.attach(workspace.engine, image, command, compiler.lock.platform, arguments, network)
    finally:
        with contextlib.suppress(Unavailable):
            workspace.engine.untag(image)


def _greeting(build: ComponentBuild, frame: Frame, failed: int | None, stop: int) -> str:
    line = frame.own_line(failed)
    if failed is None:
        state = "after its last step, as none failed"
    elif line:
        state = f"where it failed, at {build.pin.dockerfile.path}:{line}"
    else:
        state = "where it failed, before its Dockerfile"
    if frame.steps[stop].keyword == "RUN" and failed in (stop, None):
        state += "; `again` runs that step again"
    return f"a shell in the build of {build.name}, {state}. Nothing done here is kept"


def _find_failure(compiler: Compiler, name: str, job: BuildJob, frame: Frame, arguments: dict[str, str]) -> int | None:
    """Build the component to see which step fails, as no failure of this build is on record."""
    compiler.workspace.progress.say(f"building {name}")
    try:
        compiler.solve(name, job, frame, frame.whole(), arguments, job.output)
    except ImagebuilderError as error:
        if job.failed_step is None:
            raise
        compiler.workspace.progress.warn("\n".join(filter(None, (error.message, error.hint))))
    return job.failed_step


def _last_step_to_take(frame: Frame, failed: int | None) -> int:
    if failed is None:
        end = len(frame.steps)
    elif frame.steps[failed].keyword == "RUN":
        end = failed + 1  # Only a RUN can be taken although it fails.
    else:
        end = failed
    # Only a stage that is made from `base` has a shell.
    return max(number for number in range(end) if frame.shells[number])


def _for_the_shell(job: BuildJob, frame: Frame, stop: int) -> list[str]:
    """Return the instructions that give the container what the step had only while it ran."""
    step = frame.steps[stop]
    lines = _mounts_as_copies(step)
    mounts_source = any("from=src" in line for line in lines)
    copied_source = any(other.flag("from") == "src" for other in _stage_up_to(frame, stop))
    if not mounts_source and not copied_source:
        lines.append("COPY --from=src . /src")
    if step.keyword == "RUN":
        again = job.context / "again"
        again.write_text(_script(step, frame.shells[stop] or ()))
        again.chmod(0o755)
        lines.append(f"COPY again {HOME}/bin/again")
    return lines


def _stage_up_to(frame: Frame, last: int) -> Sequence[Instruction]:
    start = max(number for number in range(last + 1) if frame.steps[number].keyword == "FROM")
    return frame.steps[start : last + 1]


def _mounts_as_copies(step: Instruction) -> list[str]:
    """Return a COPY for each of the step's bind mounts."""
    copies = []
    for flag, value in step.flags:
        if flag != "mount":
            continue
        options = _mount_options(value)
        target = options.get("target") or options.get("dst") or options.get("destination")
        if options.get("type", "bind") != "bind" or not target:
            continue
        source = options.get("source") or options.get("src") or "."
        words = ["COPY"]
        if "from" in options:
            words.append(f"--from={options['from']}")
        words.append(json.dumps([source, target]))
        copies.append(" ".join(words))
    return copies


def _mount_options(mount: str) -> dict[str, str]:
    """Parse the value of `--mount`, which is one line of CSV."""
    options = {}
    for field in next(csv.reader([mount])):
        key, _, value = field.partition("=")
        options[key.lower()] = value
    return options


def _script(step: Instruction, shell: Sequence[str]) -> str:
    """Return a program that does what the RUN does."""
    if step.exec_form:
        return f"#!/bin/sh\nexec {shlex.join(step.exec_form)}\n"
    if step.heredocs and re.fullmatch(r"<<\S+", step.arguments):
        text = step.heredocs[0].body
        if text.startswith("#!"):
            return text
    else:
        heredocs = [heredoc.body + heredoc.name for heredoc in step.heredocs]
        text = "\n".join([step.arguments, *heredocs])
    return f"#!/bin/sh\nexec {shlex.join([*shell, text])}\n"
