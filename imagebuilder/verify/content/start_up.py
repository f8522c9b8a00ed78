"""Checks that what every process loads first is there, and that the locked parts' programs start."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from imagebuilder.image.index.entry import Kind
from imagebuilder.model.verdict import Finding
from imagebuilder.verify.analysis.native import Native
from imagebuilder.verify.analysis.owners import Owner
from imagebuilder.verify.analysis.programs import Programs
from imagebuilder.verify.analysis.start_imports import missing_for_commands, missing_for_hook
from imagebuilder.verify.checks.faults import Fault, error_if, findings, some
from imagebuilder.verify.checks.subject import Subject

NAME = "start-up"
SHELL = "/bin/sh"
"""`run` starts every container through it."""
_APT_PACKAGES = {"python": "python-is-python3", "python3": "python3", "bash": "bash", "perl": "perl", "node": "nodejs"}
_MODULE_FILE = re.compile(r"\.(py|(abi3|cpython-[\w-]+)\.so)\Z")


def check(subject: Subject) -> Iterator[Finding]:
    """Yield a finding for each preload, hook, command or interpreter that would fail to start."""
    native = Native.of(subject)
    programs = Programs(native)
    faults = [*_preloads(native), *_shell(native, programs), *_python(subject), *_hooks(native)]
    for owner in native.owners:
        if owner.role != "base":
            faults += _programs(native, programs, owner)
            faults += _dead_module_links(subject, owner)
            faults += _entry_points(native, owner)
    return findings(NAME, faults)


def commands_of(native: Native, owner: Owner) -> Iterator[tuple[str, bool]]:
    """Yield an owner's executable files and links in folders of programs, and whether each is on PATH."""
    view = native.subject.view
    for path in owner.files:
        folder = path.rpartition("/")[0]
        on_path = folder in native.finder.path_folders
        if not on_path and not (owner.role == "component" and folder.endswith("/bin")):
            continue
        entry = view.stat(path)
        is_dead_link = entry is None and view.get(path) is not None
        if is_dead_link or (entry and entry.kind is Kind.FILE and entry.mode & 0o111):
            yield path, on_path


def _preloads(native: Native) -> Iterator[Fault]:
    """The loader only prints a line for one that it cannot load, and the benchmark runs without it."""
    for name, source in native.search.preloads.items():
        if native.is_driver(name):
            continue
        library = native.find_preload(name)
        if library is None:
            what = "the loader will not find it"
        elif library.facts.unreadable:
            what = f"cannot be loaded: {library.facts.unreadable}"
        else:
            continue
        setting = "remove-paths" if source.startswith("/") else "unset-env"
        hint = f"add the package that provides it to the target's `apt`, or take {source} out with `{setting}`"
        yield Fault(name, None, "error", f"is preloaded by {source}, and {what}", hint=hint)


def _shell(native: Native, programs: Programs) -> Iterator[Fault]:
    """Find a shell that will not start. An image that holds only data needs none."""
    view = native.subject.view
    obstacle = programs.start(SHELL).obstacle
    if obstacle and (view.get(view.resolve(SHELL, follow_last=False)) or _has_a_program(native)):
        hint = "start from a base that has a shell; if only your own harness runs the image, waive this"
        yield Fault(SHELL, None, "error", f"{obstacle}, and `run` starts every command through it", hint=hint)


def _python(subject: Subject) -> Iterator[Fault]:
    """An image with no components has no import to show that Python starts. Loadability checks its libraries."""
    view = subject.view
    python = subject.python
    if python is None:
        return
    # Python reads this package from disk before anything else. A library with no codecs.py is zipped or frozen.
    encodings = f"{python.stdlib}/encodings"
    is_on_disk = view.stat(f"{python.stdlib}/codecs.py") is not None
    if is_on_disk and not any(view.stat(f"{encodings}/__init__.{suffix}") for suffix in ("py", "pyc")):
        problem = f"is missing, so {python.layout.executable} cannot start"
        yield Fault(encodings, None, "error", problem, hint="start from a base whose Python works")


def _has_a_program(native: Native) -> bool:
    """Return whether a compiled program is on PATH."""
    view = native.subject.view
    paths = (f"{folder}/{name}" for folder in native.finder.path_folders for name in view.listdir(folder))
    return any(facts.kind == "program" or facts.interpreter for facts in map(view.binary, paths) if facts)


def _hooks(native: Native) -> Iterator[Fault]:
    """Find start-up code that imports what is not there.

    Python prints a traceback for it at every start, and goes on without the rest of the file.
    """
    if native.modules is None:
        return
    for hook in native.modules.hooks:
        missing = missing_for_hook(native.modules, hook)
        if not missing:
            continue
        problem = f"imports {some(missing)} whenever Python starts, which the image does not have"
        hint = "add the package that provides it to the target's `packages`"
        owner = next((owner for owner in native.owners if hook.path in owner.files), None)
        if owner:
            yield Fault(hook.path, owner.name, error_if(owner.role != "base"), problem, hint=hint)
        else:
            yield Fault(hook.path, None, "warning", problem, hint=hint)


def _entry_points(native: Native, owner: Owner) -> Iterator[Fault]:
    """Check only a component's: libraries often declare commands for tools that they do not ship."""
    if owner.role != "component" or owner.distribution is None or native.modules is None:
        return
    launchers = {posixpath.basename(path): path for path, on_path in commands_of(native, owner) if on_path}
    for command, module in missing_for_commands(native.modules, owner.distribution):
        if command in launchers:
            problem = f"starts by importing {module}, which the image does not have"
            hint = "have the build pack that module; if the command is not needed, waive this"
            yield Fault(launchers[command], owner.name, "error", problem, hint=hint)


def _programs(native: Native, programs: Programs, owner: Owner) -> Iterator[Fault]:
    checked_by_loadability = {root.path for root in native.roots[owner]}
    for path, on_path in commands_of(native, owner):
        if path in checked_by_loadability:
            continue
        start = programs.start(path)
        if start.obstacle:
            yield Fault(path, owner.name, error_if(on_path), start.obstacle, hint=_how_to_get(start.missing))


def _how_to_get(program: str | None) -> str:
    name = posixpath.basename(program or "")
    if name.endswith("\r"):
        return "its lines end in CR LF; convert the file, or patch it"
    if package := _APT_PACKAGES.get(name):
        if program in (name, f"/bin/{name}", f"/usr/bin/{name}"):
            return f'add apt = ["{package}"] to the target'
        return f"have the build write `#!/usr/bin/env {name}`, or the path of the image's own {name}"
    return "add what it needs to the target's `apt`: `build-apt` and `build-requires` stay out of the image"


def _dead_module_links(subject: Subject, owner: Owner) -> Iterator[Fault]:
    site = "/"
    if owner.distribution:
        site = f"{owner.distribution.site}/"
    for path in owner.files:
        entry = subject.view.get(path)
        if entry is None or entry.kind is not Kind.SYMLINK or subject.view.stat(path):
            continue
        if path.startswith(site) and _MODULE_FILE.search(path):
            problem = f"is a link to {entry.link}, which leads nowhere"
            yield Fault(path, owner.name, "error", problem, hint="have the build install the file, not a link to it")
