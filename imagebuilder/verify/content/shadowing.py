"""`import` finds the code that was verified, and not another copy that comes before it."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from imagebuilder.common.text import canonical
from imagebuilder.image.index.entry import Trait
from imagebuilder.model.verdict import Finding, Severity
from imagebuilder.verify.analysis.module_search import WORKING_FOLDER, ModuleSearch
from imagebuilder.verify.analysis.native import Native
from imagebuilder.verify.analysis.owners import STRAY_NAMES, Owner, is_as_recorded
from imagebuilder.verify.checks.faults import Fault, findings
from imagebuilder.verify.checks.subject import Subject

NAME = "shadowing"
_CHANGES_IMPORTS = re.compile(r"sys\.(path|meta_path|path_hooks|modules)\b|addsitedir|__import__\s*=")
_REMOVE = "take it out with `remove` or `remove-paths`"


def check(subject: Subject) -> Iterator[Finding]:
    native = Native.of(subject)
    search = native.modules
    if subject.python is None or search is None:
        return
    for owner in native.owners:
        if owner.role != "base":
            modules = _Modules(search, owner, native.owners)
            yield from findings(NAME, (*modules.found_elsewhere(), *modules.outranked(), *modules.unchecked_bytecode()))
    yield from findings(NAME, _unowned_hooks(search, native.owners))
    home = subject.image.config.env.get("PYTHONHOME", "").partition(":")[0]
    if home and not subject.python.stdlib.startswith(subject.view.resolve(home).rstrip("/") + "/lib"):
        message = f"PYTHONHOME={home} makes Python import from other folders than those that were verified"
        yield Finding(check=NAME, message=message, hint="list PYTHONHOME in the target's `unset-env`")


def _unowned_hooks(search: ModuleSearch, owners: list[Owner]) -> Iterator[Fault]:
    for hook in search.hooks:
        if _CHANGES_IMPORTS.search(hook.text) and not any(hook.path in owner.files for owner in owners):
            problem = "belongs to no package, runs whenever Python starts, and changes where imports are found"
            yield Fault(hook.path, None, "warning", problem, hint=f"if it is not needed, {_REMOVE}")


def _is_named_for(owner: Owner, module: str) -> bool:
    return owner.distribution is not None and owner.distribution.name == canonical(module)


class _Modules:
    """One owner's modules."""

    def __init__(self, search: ModuleSearch, owner: Owner, everyone: list[Owner]) -> None:
        self.search, self.view, self.owner = search, search.view, owner
        self._everyone = everyone
        self.files = set(owner.files)
        self.names: dict[str, set[str]] = defaultdict(set)
        """The modules and packages that it has in each folder."""
        for path in owner.files:
            folder, _, name = path.rpartition("/")
            if name.endswith((".py", ".so")) and name[len(stem := name.partition(".")[0]) :] in search.suffixes:
                while stem not in self.names[folder]:
                    self.names[folder].add(stem)
                    if not folder:
                        break
                    folder, _, stem = folder.rpartition("/")

    def found_elsewhere(self) -> Iterator[Fault]:
        folders = self.search.folders
        for home, reason in folders.items():
            # A package's own folder may happen to be the working folder, or lie above the site folder.
            if reason != WORKING_FOLDER:
                for name in sorted(self.names.get(home, set()) - STRAY_NAMES):
                    yield from self._resolve(name, name, home, folders)

    def _resolve(self, module: str, name: str, home: str, folders: dict[str, str]) -> Iterator[Fault]:
        if not name.isidentifier() or name.startswith("__"):
            return
        for folder, reason in folders.items():
            if found := self.search.module_in(folder, name):
                is_ours = found in self.files or self.view.resolve(found) in self.files
                if folder != home and not is_ours and (severity := self._severity(found, reason, name, home)):
                    problem = f"is what `import {module}` finds, through {reason}"
                    expected = f"{home}/{name}"
                    yield Fault(
                        found, self.owner.name, severity, problem, expected, found, f"{_REMOVE}, or off the path"
                    )
                return
        # A namespace package, whose parts are looked for in each folder that has one.
        parts = {f"{f.rstrip('/')}/{name}": why for f, why in folders.items() if name in self.search.names_in(f)}
        for inner in sorted(self.names.get(f"{home}/{name}", ())) if len(parts) > 1 else ():
            yield from self._resolve(f"{module}.{inner}", inner, f"{home}/{name}", parts)

    def _severity(self, found: str, reason: str, name: str, home: str) -> Severity | None:
        if self._gives_way(home, name, found):
            return None
        if self.owner.role == "component":
            return "error"
        if reason == "the standard library":
            return None  # A backport, which is meant to give way.
        # An old-style namespace package extends its path to ours, which only running it would show.
        may_extend = found.endswith("/__init__.py") and not self.search.module_in(home, name)
        return "warning" if may_extend or reason == WORKING_FOLDER else "error"

    def outranked(self) -> Iterator[Fault]:
        """By a file in the same folder, such as the extension module that an earlier version left there."""
        for folder, names in self.names.items():
            foreign = (name for name in self.search.names_in(folder or "/") if f"{folder}/{name}" not in self.files)
            for name in sorted(names.intersection(name.partition(".")[0] for name in foreign)):
                ours = [path for suffix in self.search.suffixes if (path := f"{folder}/{name}{suffix}") in self.files]
                found = self.search.module_in(folder, name)
                if ours and found and found not in self.files and not self._gives_way(folder, name, found):
                    problem = f"is imported in place of {posixpath.basename(ours[0])}"
                    yield Fault(found, self.owner.name, "error", problem, ours[0], found, _REMOVE)

    def _gives_way(self, home: str, name: str, found: str) -> bool:
        """Whether ours is a stray, or one file that stands in for an absent distribution, as pytest's py.py does."""
        if home not in self.search.folders:
            return False
        if name in STRAY_NAMES:
            return True
        if f"{home}/{name}.py" not in self.files or self.names[home] == {name} or _is_named_for(self.owner, name):
            return False
        return any(_is_named_for(other, name) and found in other.files for other in self._everyone)

    def unchecked_bytecode(self) -> Iterator[Fault]:
        """Python compares other bytecode with its source, and so never runs a stale one."""
        for folder, names in self.names.items():
            for name in sorted(self.search.names_in(f"{folder}/__pycache__")):
                path, (stem, _, rest) = f"{folder}/__pycache__/{name}", name.partition(".")
                entry = self.view.get(path)
                if not (
                    entry and entry.traits & Trait.BINARY.value and stem in names and rest.startswith(self.search.tag)
                ):
                    continue
                source = f"{folder}/{stem}.py"
                if source in self.files and not (self._as_shipped(path) and self._as_shipped(source)):
                    problem = "is unchecked bytecode, which Python runs whatever the verified source says"
                    hint = f"{_REMOVE}, or compile with --invalidation-mode checked-hash"
                    yield Fault(path, self.owner.name, "error", problem, hint=hint)

    def _as_shipped(self, path: str) -> bool:
        return self.owner.distribution is not None and is_as_recorded(self.owner.distribution, path)
