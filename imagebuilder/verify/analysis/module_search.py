"""Works out where an image's Python finds a module, without running it."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from imagebuilder.image.contents.python import Python
from imagebuilder.image.index.entry import Kind
from imagebuilder.verify.checks.subject import Subject

_PUTS_FIRST = re.compile(r"path\s*\.\s*insert\b|path\s*\[\s*0?\s*:\s*0?\s*\]\s*=|sys\.path\s*=|__egginsert")
# Why a folder is on sys.path. Findings quote these.
WORKING_FOLDER = "the working folder, which `python -m` and `-c` search first"
STANDARD_LIBRARY = "the standard library"


class Hook(NamedTuple):
    """Code that Python runs at every start."""

    path: str
    text: str


class ModuleSearch:
    """Python's search for modules, in one image."""

    def __init__(self, subject: Subject, python: Python, machine: str) -> None:
        self.view = subject.view
        self.python = python
        self._env: Mapping[str, str] = subject.image.config.env
        self._runtime = subject.image.config.runtime
        self._working_folder = self._runtime.get("WorkingDir") or "/"
        self._minor = ".".join(python.layout.version.split(".")[:2])
        self.tag = f"cpython-{self._minor.replace('.', '')}"
        self.suffixes = (f".{self.tag}-{machine}-linux-gnu.so", ".abi3.so", ".so", ".py", ".pyc")
        self._names: dict[str, frozenset[str]] = {}

    def names_in(self, folder: str) -> frozenset[str]:
        """Return the names of what is in a folder."""
        if folder not in self._names:
            self._names[folder] = frozenset(self.view.listdir(folder))
        return self._names[folder]

    def module_in(self, folder: str, name: str) -> str | None:
        """Return the file that `import` takes from one folder.

        A package comes before a module, and compiled code before source.
        """
        base = f"{folder.rstrip('/')}/{name}"
        names = self.names_in(folder)
        candidates = []
        if name in names:
            inner = self.names_in(base)
            candidates += [f"{base}/__init__{end}" for end in self.suffixes if f"__init__{end}" in inner]
        candidates += [f"{base}{end}" for end in self.suffixes if f"{name}{end}" in names]
        for path in candidates:
            entry = self.view.stat(path)
            if entry and entry.kind is Kind.FILE:
                return path
        return None

    @cached_property
    def folders(self) -> dict[str, str]:
        """The folders of sys.path in order, with what puts each there."""
        folders: dict[str, str] = {}
        for folder, reason in (*self._first_folders(), *self._ordinary_folders):
            real = self.view.resolve(folder)
            # The first reason counts, unless it is only that this is the working folder.
            if folders.get(real, WORKING_FOLDER) == WORKING_FOLDER:
                folders[real] = reason
        return folders

    def _first_folders(self) -> Iterator[tuple[str, str]]:
        """Yield the working folder, and those that start-up code seems to put first."""
        if not self._env.get("PYTHONSAFEPATH"):
            yield self._working_folder, WORKING_FOLDER
        for hook in self.hooks:
            if _PUTS_FIRST.search(hook.text):
                named = re.findall(r"""['"](/[^'"\n]*)['"]|^([./][^\n]*)$""", hook.text, re.MULTILINE)
                site = posixpath.dirname(hook.path)
                for quoted, line in named:
                    yield posixpath.join(site, quoted or line), hook.path

    @cached_property
    def hooks(self) -> list[Hook]:
        """The .pth files that have code, then sitecustomize and usercustomize."""
        hooks = list(self._pth_hooks())
        for name in ("sitecustomize", "usercustomize"):
            for folder, _ in self._ordinary_folders:
                if path := self.module_in(self.view.resolve(folder), name):
                    hooks.append(Hook(path, self.view.read_text(path) or ""))
                    break
        return hooks

    def _pth_hooks(self) -> Iterator[Hook]:
        for site, _ in self._sites:
            for name in self.view.listdir(site):
                if not name.endswith(".pth"):
                    continue
                text = self.view.read_text(f"{site}/{name}") or ""
                if re.search(r"(?m)^import[ \t]", text):
                    yield Hook(f"{site}/{name}", text)

    @cached_property
    def _ordinary_folders(self) -> list[tuple[str, str]]:
        folders = []
        if listed := self._env.get("PYTHONPATH"):
            for folder in listed.split(":"):
                folders.append((posixpath.join(self._working_folder, folder), "PYTHONPATH"))
        folders.append((self.python.stdlib, STANDARD_LIBRARY))
        folders.append((f"{self.python.stdlib}/lib-dynload", STANDARD_LIBRARY))
        for site, reason in self._sites:
            folders.append((site, reason))
            folders += [(folder, f"a .pth file in {site}") for folder in self.python.pth_folders(site)]
        return folders

    @cached_property
    def _sites(self) -> list[tuple[str, str]]:
        sites = [(site, "a site folder") for site in self.python.site_folders]
        in_venv = self.view.stat(f"{self.python.layout.prefix}/pyvenv.cfg") is not None
        is_isolated = in_venv and len(sites) == 1
        if is_isolated or self._env.get("PYTHONNOUSERSITE"):
            return sites
        base = self._env.get("PYTHONUSERBASE") or f"{self._home()}/.local"
        user_site = (f"{base}/lib/python{self._minor}/site-packages", "the user site")
        if in_venv:  # Its own folder comes first.
            return [*sites[:1], user_site, *sites[1:]]
        return [user_site, *sites]

    def _home(self) -> str:
        if home := self._env.get("HOME"):
            return home
        user = str(self._runtime.get("User") or "0").partition(":")[0]
        for line in (self.view.read_text("/etc/passwd") or "").splitlines():
            fields = line.split(":")  # name:password:uid:gid:comment:home:shell
            if len(fields) > 5 and user in (fields[0], fields[2]):
                return fields[5]
        return "/root"
