"""Tries each component's imports in a container. This is the one check that runs the image."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from imagebuilder.image.image import Image
from imagebuilder.model.lock import Lock
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.target import Component
from imagebuilder.model.verdict import DeferredImport, Finding, FindingCode
from imagebuilder.store.records import Record
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.docker.container_user import ROOT, User, caller, remaps_users, user_in, user_variables
from imagebuilder.tools.docker.engine import CannotRun
from imagebuilder.tools.docker.one_off import run_captured
from imagebuilder.verify.checks.results import CheckResults
from imagebuilder.verify.content.permissions import stop_the_caller

NAME = "imports"
_MARK = "imagebuilder-import "
_SECONDS_A_MODULE = 600
_MOST_AT_ONCE = 8
_SIGKILL = 9
_CRASH = "the import ended Python with signal"
# A process a module: one import must not help or crash the next. Success is reported only after the import returned.
# Several run at once, since each may load torch, and a node's GPUs wait meanwhile.
_SCRIPT = f"""
import importlib, json, os, sys
sys.path[:] = filter(None, sys.path)
def report(name, error):
    os.write(1, ("\\n{_MARK}" + json.dumps([name, error]) + "\\n").encode())
def await_oldest():
    name, child = running.pop(0)
    status = os.waitpid(child, 0)[1]
    if status:
        report(name, "{_CRASH} %d" % (status & 127) if status & 127 else "the import ended Python with an exit")
running = []
for name in sys.argv[1:]:
    if len(running) >= min({_MOST_AT_ONCE}, len(os.sched_getaffinity(0))):
        await_oldest()
    child = os.fork()
    if not child:
        try:
            module = importlib.import_module(name)
            folders = [os.listdir(path) for path in getattr(module, "__path__", ()) if os.path.isdir(path)]
            empty = getattr(module, "__file__", "") is None and not any(folders)
            report(name, "it is only an empty folder" if empty else None)
        except BaseException as error:
            report(name, (type(error).__name__ + ": " + str(error))[:2000])
        os._exit(0)
    running.append((name, child))
while running:
    await_oldest()
"""
# For a container of our own, whose input ends when we do. Process 1 gets only the signals that it handles.
_END_WITH_INPUT = """
import os, sys
sys.path[:] = filter(None, sys.path)
import signal
signal.signal(signal.SIGUSR1, lambda *_: os._exit(143))
if not os.fork():
    os.read(0, 1)
    os.kill(os.getppid(), signal.SIGUSR1)
    os._exit(0)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
"""

_IMPORT_ERRORS = Record("import-errors", str)
"""The error of one import in one image, or "" if it succeeded."""


class _WantedImport(NamedTuple):
    component: str
    module: str
    listed: bool
    """The target names it. Otherwise it is a component's own package."""

    def deferred(self, reason: str) -> DeferredImport:
        """Return it as an import that `run` must try on the node."""
        return DeferredImport(self.component, self.module, reason, self.listed)


class Probed(NamedTuple):
    """The imports that failed, and those that are left for the node."""

    findings: list[Finding]
    deferred: list[DeferredImport]
    ran: bool = True
    """Every wanted import was decided here, so a waiver that matches none is unused."""


def probe_argv(python_executable: str, modules: Sequence[str], prelude: str = "") -> list[str]:
    """Return the command that tries these imports, each in a process of its own."""
    return [python_executable, "-B", "-s", "-c", prelude + _SCRIPT, *modules]


def parse_probe(stdout: str) -> dict[str, str | None]:
    """Return each module's error, or None if it imported. One that is absent was not seen to import."""
    return dict(json.loads(line.removeprefix(_MARK)) for line in stdout.splitlines() if line.startswith(_MARK))


def probe(
    workspace: Workspace,
    image: Image,
    locked: LockedTarget,
    results: CheckResults,
    not_now: str | None,
) -> Probed:
    """Try the imports that can be tried here, and defer the rest. `not_now` is a reason to try none."""
    lock = locked.lock
    wanted: list[_WantedImport] = []
    need_the_gpu: list[DeferredImport] = []
    for name, component in locked.component_settings.items():
        if name in lock.installed():
            wanted += _wanted(name, component, results)
            need_the_gpu += (DeferredImport(name, module, "needs the GPU") for module in component.gpu_imports)
    if not wanted:
        return Probed([], need_the_gpu)

    def defer_all(reason: str) -> Probed:
        deferred = [item.deferred(reason) for item in wanted]
        return Probed([], deferred + need_the_gpu, ran=False)

    if not_now:
        return defer_all(not_now)
    if not image.engine_id:
        return defer_all("the image is not in the local engine")
    try:
        errors = _ImportRunner(workspace, image, lock, results).errors(wanted)
    except CannotRun:
        return defer_all(f"this machine cannot run {lock.platform}")
    findings, deferred = _sort_failures(workspace, lock, wanted, errors)
    return Probed(findings, deferred + need_the_gpu, ran=not deferred)


def _sort_failures(
    workspace: Workspace, lock: Lock, wanted: list[_WantedImport], errors: dict[str, str | None]
) -> tuple[list[Finding], list[DeferredImport]]:
    """Divide the failed imports into those that fail the image and those that the node must decide."""
    findings = []
    deferred = []
    for item in wanted:
        error = errors[item.module]
        if error is None:
            continue
        # Emulators crash on good code: qemu lacks a file in /sys that torch reads as it loads.
        if _ending_signal(error) is not None and workspace.engine.platform != lock.platform:
            deferred.append(item.deferred("it crashes under emulation"))
        elif _may_need_the_gpu(item, lock):
            deferred.append(item.deferred(f"it fails here: {error}"))
        else:
            findings.append(failure(item.component, item.module, error, _hint(item, lock)))
    return findings, deferred


def failure(component: str, module: str, error: str, hint: str | None = None) -> Finding:
    """Return the finding for an import that failed with this error."""
    finding = Finding(check=NAME, component=component, message=f"import {module} fails: {error}", hint=hint)
    if _ending_signal(error) == _SIGKILL:
        finding.code = FindingCode.IMPORT_KILLED
    return finding


def _ending_signal(error: str) -> int | None:
    """Return the signal that ended an import, if one did.

    The script answers in text, and the store keeps that text. Only this function decodes it.
    """
    answer = re.fullmatch(rf"{_CRASH} (\d+)", error)
    if answer is None:
        return None
    return int(answer[1])


def is_tried_unasked(name: str, component: Component, module: str) -> bool:
    """Return whether one of a component's own packages is tried though the target does not list it.

    `imports` chooses among them, but cannot drop the one that bears the component's name.
    """
    if not component.imports:
        return module not in component.gpu_imports
    # Importing a module imports its package first.
    covered = {listed.partition(".")[0] for listed in (*component.imports, *component.gpu_imports)}
    return _is_namesake(name, module) and module not in covered


def _is_namesake(component: str, module: str) -> bool:
    return module.lower() == component.replace("-", "_")


def _wanted(name: str, component: Component, results: CheckResults) -> list[_WantedImport]:
    wanted = [_WantedImport(name, module, listed=True) for module in component.imports]
    for module in results.top_modules.get(name, []):
        if is_tried_unasked(name, component, module):
            wanted.append(_WantedImport(name, module, listed=False))
    return wanted


def _may_need_the_gpu(item: _WantedImport, lock: Lock) -> bool:
    """Return whether the target has a GPU, and nobody has said that this imports without one."""
    return bool(lock.gpu_arch) and not item.listed


def _hint(item: _WantedImport, lock: Lock) -> str | None:
    if not item.listed and _is_namesake(item.component, item.module):
        return "the package that bears a component's name is always tried; if it is not needed, waive this"
    if not item.listed:
        return "a component's own packages are tried; if this one is not needed, name those that are in `imports`"
    if lock.gpu_arch:
        return "if it needs a GPU or its driver, move it to `gpu-imports`"
    return None


class _ImportRunner:
    """Imports in one image, as the user whom `run` starts."""

    def __init__(self, workspace: Workspace, image: Image, lock: Lock, results: CheckResults) -> None:
        self._workspace = workspace
        self._image = image
        self._lock = lock
        # What would stop the caller has been waived by now, or does not apply to this runtime.
        self._as_root = stop_the_caller(results.barriers)

    def errors(self, wanted: list[_WantedImport]) -> dict[str, str | None]:
        """Return each module's error, or None if it imports.

        A failure may be the machine's, such as too little memory. So a remembered one is believed
        only if the node will try that import again.
        """
        store = self._workspace.store
        decided_here = {item.module for item in wanted if not _may_need_the_gpu(item, self._lock)}
        errors: dict[str, str | None] = {}
        untried = []
        for module in sorted({item.module for item in wanted}):
            known = _IMPORT_ERRORS.recall(store, self._key(module))
            if known is None or (known and module in decided_here):
                untried.append(module)
            else:
                errors[module] = known or None
        if not untried:
            return errors
        try:
            outcomes = self._run(untried)
        except CannotRun as cannot:
            if decided_here.intersection(untried):
                raise
            outcomes = dict.fromkeys(untried, cannot.message)
        for module, error in outcomes.items():
            errors[module] = error
            _IMPORT_ERRORS.remember(store, self._key(module), error or "")
        return errors

    def _key(self, module: str) -> str:
        return f"{self._image.id} {caller()} {module}"

    def _user(self) -> User:
        engine = self._workspace.engine
        # An engine that remaps users may have no place for the caller's number.
        if self._as_root or remaps_users(engine):
            return ROOT
        return user_in(engine)

    def _run(self, modules: list[str]) -> dict[str, str | None]:
        python = self._lock.base.python
        executable = python.executable if python else "python3"
        user = self._user()
        with self._workspace.progress.task(f"importing {', '.join(modules)}"):
            done = run_captured(
                self._workspace.engine,
                str(self._image.engine_id),
                probe_argv(executable, modules, _END_WITH_INPUT),
                platform=self._lock.platform,
                env=user_variables(self._image.config.env),
                user=str(user),
                timeout=_SECONDS_A_MODULE * len(modules),
            )
        reported = parse_probe(done.text)
        unanswered = f"Python ended without an answer: {done.stderr[-500:]}"
        return {module: reported.get(module, unanswered) for module in modules}
