"""The import probe: the one check that runs the image."""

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
from imagebuilder.tools.docker.container_user import ROOT, caller, remaps_users, user_in, user_variables
from imagebuilder.tools.docker.engine import CannotRun
from imagebuilder.verify.checks.results import CheckResults
from imagebuilder.verify.content.permissions import stop_the_caller

_MARK = "imagebuilder-import "
_SECONDS_A_MODULE = 600
_SIGKILL = 9
_CRASH = "the import ended Python with signal"
# A process a module: one import must not help or crash the next. Success is reported only after the import returned.
_SCRIPT = f"""
import importlib, json, os, sys
sys.path[:] = filter(None, sys.path)
def report(name, error):
    os.write(1, ("\\n{_MARK}" + json.dumps([name, error]) + "\\n").encode())
for name in sys.argv[1:]:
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
    status = os.waitpid(child, 0)[1]
    if status:
        report(name, "{_CRASH} %d" % (status & 127) if status & 127 else "the import ended Python with an exit")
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


class _Import(NamedTuple):
    component: str
    module: str
    listed: bool

    def deferred(self, reason: str) -> DeferredImport:
        return DeferredImport(self.component, self.module, reason, self.listed)


class Probed(NamedTuple):
    findings: list[Finding]
    deferred: list[DeferredImport]
    ran: bool = True


def probe_argv(python_executable: str, modules: Sequence[str], prelude: str = "") -> list[str]:
    return [python_executable, "-B", "-s", "-c", prelude + _SCRIPT, *modules]


def parse_probe(stdout: str) -> dict[str, str | None]:
    """Each module's error, or None if it imported. A module that is absent from this was not seen to import."""
    return dict(json.loads(line.removeprefix(_MARK)) for line in stdout.splitlines() if line.startswith(_MARK))


def probe(
    workspace: Workspace,
    image: Image,
    locked: LockedTarget,
    examination: CheckResults,
    not_now: str | None,
) -> Probed:
    """`not_now` is a reason not to run the image."""
    lock = locked.lock
    components = {name: c for name, c in locked.component_settings.items() if name in lock.installed()}
    wanted = [item for name, c in components.items() for item in _wanted(name, c, examination)]
    need_the_gpu = [
        DeferredImport(name, module, "needs the GPU") for name, c in components.items() for module in c.gpu_imports
    ]
    if not wanted:
        return Probed([], need_the_gpu)
    reason = not_now or (None if image.engine_id else "the image is not in the local engine")
    errors: dict[str, str | None] = {}
    if reason is None:
        try:
            errors = _Trial(workspace, image, lock, examination).errors(wanted)
        except CannotRun:
            reason = f"this machine cannot run {lock.platform}"
    if reason:
        return Probed([], [*(item.deferred(reason) for item in wanted), *need_the_gpu], ran=False)
    findings, left = [], []
    for item in wanted:
        error = errors[item.module]
        if error is None:
            continue
        # Emulators crash on sound code: qemu lacks a file in /sys that torch reads as it loads.
        if _ending_signal(error) is not None and workspace.engine.platform != lock.platform:
            left.append(item.deferred("it crashes under emulation"))
        elif _may_need_the_gpu(item, lock):
            left.append(item.deferred(f"it fails here: {error}"))
        else:
            findings.append(failure(item.component, item.module, error, _hint(item, lock)))
    return Probed(findings, [*left, *need_the_gpu], ran=not left)


def failure(component: str, module: str, error: str, hint: str | None = None) -> Finding:
    """Return the finding for an import that failed with this error."""
    finding = Finding(check="imports", component=component, message=f"import {module} fails: {error}", hint=hint)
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
    """Of a component's own packages. `imports` chooses among them, but cannot drop the one that bears its name."""
    if not component.imports:
        return module not in component.gpu_imports
    # Importing a module imports its package first.
    covered = {listed.partition(".")[0] for listed in (*component.imports, *component.gpu_imports)}
    return _is_namesake(name, module) and module not in covered


def _is_namesake(component: str, module: str) -> bool:
    return module.lower() == component.replace("-", "_")


def _wanted(name: str, component: Component, examination: CheckResults) -> list[_Import]:
    own = (module for module in examination.top_modules.get(name, []) if is_tried_unasked(name, component, module))
    listed = [_Import(name, module, listed=True) for module in component.imports]
    return listed + [_Import(name, module, listed=False) for module in own]


def _may_need_the_gpu(item: _Import, lock: Lock) -> bool:
    """Nobody has said that it imports without one."""
    return bool(lock.gpu_arch) and not item.listed


def _hint(item: _Import, lock: Lock) -> str | None:
    if not item.listed and _is_namesake(item.component, item.module):
        return "the package that bears a component's name is always tried; if it is not needed, waive this"
    if not item.listed:
        return "a component's own packages are tried; if this one is not needed, name those that are in `imports`"
    return "if it needs a GPU or its driver, move it to `gpu-imports`" if lock.gpu_arch else None


class _Trial:
    """Imports in one image, as the user whom `run` starts."""

    def __init__(self, workspace: Workspace, image: Image, lock: Lock, examination: CheckResults) -> None:
        self._workspace, self._image, self._lock = workspace, image, lock
        # What would stop the caller has been waived by now, or does not apply to this runtime.
        self._as_root = stop_the_caller(examination.barriers)

    def errors(self, wanted: list[_Import]) -> dict[str, str | None]:
        """A failure may be the machine's, such as too little memory, so it is believed only if the node tries again."""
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
        try:
            outcomes = self._run(untried) if untried else {}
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

    def _run(self, modules: list[str]) -> dict[str, str | None]:
        engine, python = self._workspace.engine, self._lock.base.python
        # An engine that remaps users may have no place for the caller's number.
        user = ROOT if self._as_root or remaps_users(engine) else user_in(engine)
        with self._workspace.progress.task(f"importing {', '.join(modules)}"):
            done = engine.run_captured(
                str(self._image.engine_id),
                probe_argv(python.executable if python else "python3", modules, _END_WITH_INPUT),
                platform=self._lock.platform,
                env=user_variables(self._image.config.env),
                user=str(user),
                timeout=_SECONDS_A_MODULE * len(modules),
            )
        reported = parse_probe(done.text)
        unanswered = f"Python ended without an answer: {done.stderr[-500:]}"
        return {module: reported.get(module, unanswered) for module in modules}
