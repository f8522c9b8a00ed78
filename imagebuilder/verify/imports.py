"""The import probe: the one check that runs the image."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

from imagebuilder.image.image import Image
from imagebuilder.model.lock import Lock
from imagebuilder.model.target import Target
from imagebuilder.model.verdict import DeferredImport, Finding
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.engine import CannotRun

_MARK = "imagebuilder-import "
_SECONDS_A_MODULE = 600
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


class Probed(NamedTuple):
    findings: list[Finding]
    deferred: list[DeferredImport]
    ran: bool = True


def probe_argv(python_executable: str, modules: Sequence[str], prelude: str = "") -> list[str]:
    return [python_executable, "-B", "-s", "-c", prelude + _SCRIPT, *modules]


def parse_probe(stdout: str) -> dict[str, str | None]:
    """Each module's error, or None if it imported. A module that is absent from this was not seen to import."""
    return dict(json.loads(line.removeprefix(_MARK)) for line in stdout.splitlines() if line.startswith(_MARK))


def probe(workspace: Workspace, image: Image, lock: Lock, target: Target | None, not_now: str | None) -> Probed:
    """`not_now` is a reason not to run the image."""
    components = {name: c for name, c in (target.components if target else {}).items() if name in lock.installed()}
    wanted = [(name, module) for name, component in components.items() for module in component.imports]
    deferred = [
        DeferredImport(name, module, "needs the GPU") for name, c in components.items() for module in c.gpu_imports
    ]
    if not wanted:
        return Probed([], deferred)
    reason = not_now or (None if image.engine_id else "the image is not in the local engine")
    errors: dict[str, str | None] = {}
    if reason is None:
        try:
            errors = _run(workspace, image, lock, sorted({module for _, module in wanted}))
        except CannotRun:
            reason = f"this machine cannot run {lock.platform}"
    if reason:
        return Probed([], [*(DeferredImport(name, module, reason) for name, module in wanted), *deferred], ran=False)
    # Emulators crash on sound code: qemu lacks a file in /sys that torch reads as it loads. `run` tries these again.
    emulated = workspace.engine.platform != lock.platform
    crashed = [(name, module) for name, module in wanted if emulated and (errors[module] or "").startswith(_CRASH)]
    deferred += [DeferredImport(name, module, "it crashes under emulation") for name, module in crashed]
    hint = "if it needs a GPU or its driver, move it to `gpu-imports`"
    findings = [
        Finding(
            check="imports",
            component=name,
            message=f"import {module} fails: {errors[module]}",
            hint=hint if lock.gpu_arch else None,
        )
        for name, module in wanted
        if errors[module] and (name, module) not in crashed
    ]
    return Probed(findings, deferred, ran=not crashed)


def _run(workspace: Workspace, image: Image, lock: Lock, modules: list[str]) -> dict[str, str | None]:
    """Only success is remembered: a failure may be the machine's, such as too little memory."""
    store = workspace.store
    errors: dict[str, str | None] = {m: None for m in modules if store.recall("imported", f"{image.id} {m}", bool)}
    untried = [module for module in modules if module not in errors]
    if untried:
        with workspace.progress.task(f"importing {', '.join(untried)}"):
            argv = probe_argv(lock.base.python.executable if lock.base.python else "python3", untried, _END_WITH_INPUT)
            timeout = _SECONDS_A_MODULE * len(untried)
            done = workspace.engine.run_captured(str(image.engine_id), argv, platform=lock.platform, timeout=timeout)
        reported = parse_probe(done.text)
        for module in untried:
            errors[module] = reported.get(module, f"Python ended without an answer: {done.stderr[-500:]}")
            if errors[module] is None:
                store.remember("imported", f"{image.id} {module}", True)
    return errors
