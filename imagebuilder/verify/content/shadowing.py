"""Checks that `import` finds the code that was verified, and not another copy that comes before it."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from imagebuilder.common.text import canonical
from imagebuilder.image.index.entry import Trait
from imagebuilder.model.verdict import Finding, Severity
from imagebuilder.verify.analysis.module_search import STANDARD_LIBRARY, WORKING_FOLDER, ModuleSearch
from imagebuilder.verify.analysis.native import Native
from imagebuilder.verify.analysis.owners import STRAY_NAMES, Owner, is_as_recorded
from imagebuilder.verify.checks.faults import Fault, error_if, findings
from imagebuilder.verify.checks.subject import Subject

NAME = "shadowing"
_CHANGES_IMPORTS = re.compile(r"sys\.(path|meta_path|path_hooks|modules)\b|addsitedir|__import__\s*=")
_REMOVE = "take it out with `remove` or `remove-paths`"


def check(subject: Subject) -> Iterator[Finding]:
    """Yield a finding for whatever Python would run in place of a locked part's modules."""
    native = Native.of(subject)
    search = native.modules
    if subject.python is None or search is None:
        return
    for owner in native.owners:
        if owner.role != "base":
            modules = _OwnedModules(search, owner, native.owners)
            faults = [*modules.found_elsewhere(), *modules.outranked(), *modules.unchecked_bytecode()]
            yield from findings(NAME, faults)
    yield from findings(NAME, _unowned_hooks(search, native.owners))
    yield from _python_home(subject, subject.python.stdlib)


def _python_home(subject: Subject, stdlib: str) -> Iterator[Finding]:
    home = subject.image.config.env.get("PYTHONHOME", "").partition(":")[0]
    if home and not stdlib.startswith(subject.view.resolve(home).rstrip("/") + "/lib"):
        message = f"PYTHONHOME={home} makes Python import from other folders than those that were verified"
        yield Finding(check=NAME, message=message, hint="list PYTHONHOME in the target's `unset-env`")


def _unowned_hooks(search: ModuleSearch, owners: list[Owner]) -> Iterator[Fault]:
    for hook in search.hooks:
        if _CHANGES_IMPORTS.search(hook.text) and not any(hook.path in owner.files for owner in owners):
            problem = "belongs to no package, runs whenever Python starts, and changes where imports are found"
            yield Fault(hook.path, None, "warning", problem, hint=f"if it is not needed, {_REMOVE}")


def _is_named_for(owner: Owner, module: str) -> bool:
    return owner.distribution is not None and owner.distribution.name == canonical(module)


class _OwnedModules:
    """One owner's modules."""

    def __init__(self, search: ModuleSearch, owner: Owner, everyone: list[Owner]) -> None:
        self.search = search
        self.view = search.view
        self.owner = owner
        self._everyone = everyone
        self.files = set(owner.files)
        self.names: dict[str, set[str]] = defaultdict(set)
        """The modules and packages that it has in each folder."""
        for path in owner.files:
            if path.endswith((".py", ".so")):
                self._add_module(path)

    def _add_module(self, path: str) -> None:
        """Note a module in its folder, and each folder above it as a package in the next."""
        folder, _, file_name = path.rpartition("/")
        name = file_name.partition(".")[0]
        if file_name.removeprefix(name) not in self.search.suffixes:
            return
        while name not in self.names[folder]:
            self.names[folder].add(name)
            if not folder:
                break
            folder, _, name = folder.rpartition("/")

    def found_elsewhere(self) -> Iterator[Fault]:
        """Yield what `import` finds in an earlier folder of sys.path than the owner's."""
        folders = self.search.folders
        for home, reason in folders.items():
            # A package's own folder may happen to be the working folder, or lie above the site folder.
            if reason != WORKING_FOLDER:
                for name in sorted(self.names.get(home, set()) - STRAY_NAMES):
                    yield from self._resolve(name, name, home, folders)

    def _resolve(self, module: str, name: str, home: str, folders: dict[str, str]) -> Iterator[Fault]:
        """Look for `name`, the last part of `module`, in these folders. The owner's copy is in `home`."""
        if not name.isidentifier() or name.startswith("__"):
            return
        for folder, reason in folders.items():
            found = self.search.module_in(folder, name)
            if found is None:
                continue
            is_ours = found in self.files or self.view.resolve(found) in self.files
            if folder == home or is_ours:
                return
            if severity := self._severity(found, reason, name, home):
                problem = f"is what `import {module}` finds, through {reason}"
                hint = f"{_REMOVE}, or off the path"
                yield Fault(found, self.owner.name, severity, problem, f"{home}/{name}", found, hint)
            return
        yield from self._resolve_in_namespace(module, name, home, folders)

    def _resolve_in_namespace(self, module: str, name: str, home: str, folders: dict[str, str]) -> Iterator[Fault]:
        """A namespace package's modules are looked for in each folder that has a part of it."""
        parts = {}
        for folder, reason in folders.items():
            if name in self.search.names_in(folder):
                parts[f"{folder.rstrip('/')}/{name}"] = reason
        if len(parts) > 1:
            for inner in sorted(self.names.get(f"{home}/{name}", ())):
                yield from self._resolve(f"{module}.{inner}", inner, f"{home}/{name}", parts)

    def _severity(self, found: str, reason: str, name: str, home: str) -> Severity | None:
        if self._gives_way(home, name, found):
            return None
        if self.owner.role == "component":
            return "error"
        if reason == STANDARD_LIBRARY:
            return None  # A backport, which is meant to give way.
        # An old-style namespace package extends its path to ours, which only running it would show.
        may_extend = found.endswith("/__init__.py") and not self.search.module_in(home, name)
        return error_if(not may_extend and reason != WORKING_FOLDER)

    def outranked(self) -> Iterator[Fault]:
        """Yield files in the same folder that win, such as an extension module left by an earlier version."""
        for folder, names in self.names.items():
            foreign = (name for name in self.search.names_in(folder or "/") if f"{folder}/{name}" not in self.files)
            contested = names.intersection(name.partition(".")[0] for name in foreign)
            for name in sorted(contested):
                candidates = (f"{folder}/{name}{suffix}" for suffix in self.search.suffixes)
                ours = [path for path in candidates if path in self.files]
                found = self.search.module_in(folder, name)
                if ours and found and found not in self.files and not self._gives_way(folder, name, found):
                    problem = f"is imported in place of {posixpath.basename(ours[0])}"
                    yield Fault(found, self.owner.name, "error", problem, ours[0], found, _REMOVE)

    def _gives_way(self, home: str, name: str, found: str) -> bool:
        """Return whether ours may lose without harm.

        That holds for a stray, and for one file that stands in for a distribution, as pytest's py.py does.
        """
        if home not in self.search.folders:
            return False
        if name in STRAY_NAMES:
            return True
        if f"{home}/{name}.py" not in self.files or self.names[home] == {name} or _is_named_for(self.owner, name):
            return False
        return any(_is_named_for(other, name) and found in other.files for other in self._everyone)

    def unchecked_bytecode(self) -> Iterator[Fault]:
        """Yield bytecode that Python runs without a look at its source, unless the wheel shipped both."""
        for folder, names in self.names.items():
            for name in sorted(self.search.names_in(f"{folder}/__pycache__")):
                path = f"{folder}/__pycache__/{name}"
                stem, _, rest = name.partition(".")
                entry = self.view.get(path)
                # Of all bytecode, the index gives this trait only to the unchecked kind.
                is_unchecked = entry and entry.traits & Trait.BINARY.value
                if not (is_unchecked and stem in names and rest.startswith(self.search.tag)):
                    continue
                source = f"{folder}/{stem}.py"
                if source in self.files and not (self._as_shipped(path) and self._as_shipped(source)):
                    problem = "is unchecked bytecode, which Python runs whatever the verified source says"
                    hint = f"{_REMOVE}, or compile with --invalidation-mode checked-hash"
                    yield Fault(path, self.owner.name, "error", problem, hint=hint)

    def _as_shipped(self, path: str) -> bool:
        return self.owner.distribution is not None and is_as_recorded(self.owner.distribution, path)
