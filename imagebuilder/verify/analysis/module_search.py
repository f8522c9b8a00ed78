"""Where an image's Python finds a module, worked out without running it."""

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
WORKING_FOLDER = "the working folder, which `python -m` and `-c` search first"


class Hook(NamedTuple):
    """Code that Python runs at every start."""

    path: str
    text: str


class ModuleSearch:
    def __init__(self, subject: Subject, python: Python, machine: str) -> None:
        self.view, self.python = subject.view, python
        self._env: Mapping[str, str] = subject.image.config.env
        self._runtime = subject.image.config.runtime
        self._minor = ".".join(python.layout.version.split(".")[:2])
        self.tag = f"cpython-{self._minor.replace('.', '')}"
        self.suffixes = (f".{self.tag}-{machine}-linux-gnu.so", ".abi3.so", ".so", ".py", ".pyc")
        self._listings: dict[str, frozenset[str]] = {}

    def names_in(self, folder: str) -> frozenset[str]:
        if folder not in self._listings:
            self._listings[folder] = frozenset(self.view.listdir(folder))
        return self._listings[folder]

    def module_in(self, folder: str, name: str) -> str | None:
        """The file that `import` takes from one folder: a package before a module, compiled code before source."""
        base, names = f"{folder.rstrip('/')}/{name}", self.names_in(folder)
        inner = self.names_in(base) if name in names else frozenset()
        candidates = [f"{base}/__init__{suffix}" for suffix in self.suffixes if f"__init__{suffix}" in inner]
        candidates += [f"{base}{suffix}" for suffix in self.suffixes if f"{name}{suffix}" in names]
        return next((path for path in candidates if (e := self.view.stat(path)) and e.kind is Kind.FILE), None)

    @cached_property
    def folders(self) -> dict[str, str]:
        """sys.path in order, with what puts each folder there."""
        working = self._runtime.get("WorkingDir") or "/"
        first = [] if self._env.get("PYTHONSAFEPATH") else [(working, WORKING_FOLDER)]
        for hook in self.hooks:
            if _PUTS_FIRST.search(hook.text):
                named = re.findall(r"""['"](/[^'"\n]*)['"]|^([./][^\n]*)$""", hook.text, re.MULTILINE)
                site = posixpath.dirname(hook.path)
                first += [(posixpath.join(site, quoted or line), hook.path) for quoted, line in named]
        folders: dict[str, str] = {}
        for folder, reason in (*first, *self._ordinary_folders):
            real = self.view.resolve(folder)
            if folders.get(real, WORKING_FOLDER) == WORKING_FOLDER:
                folders[real] = reason
        return folders

    @cached_property
    def hooks(self) -> list[Hook]:
        files = [
            f"{site}/{name}" for site, _ in self._sites for name in self.view.listdir(site) if name.endswith(".pth")
        ]
        hooks = [Hook(path, self.view.read_text(path) or "") for path in files]
        hooks = [hook for hook in hooks if re.search(r"(?m)^import[ \t]", hook.text)]
        for name in ("sitecustomize", "usercustomize"):
            found = (self.module_in(self.view.resolve(folder), name) for folder, _ in self._ordinary_folders)
            if path := next(filter(None, found), None):
                hooks.append(Hook(path, self.view.read_text(path) or ""))
        return hooks

    @cached_property
    def _ordinary_folders(self) -> list[tuple[str, str]]:
        working, listed = self._runtime.get("WorkingDir") or "/", self._env.get("PYTHONPATH")
        folders = [(posixpath.join(working, folder), "PYTHONPATH") for folder in (listed.split(":") if listed else ())]
        folders += [(self.python.stdlib + inner, "the standard library") for inner in ("", "/lib-dynload")]
        for site, reason in self._sites:
            folders += [
                (site, reason),
                *((folder, f"a .pth file in {site}") for folder in self.python.pth_folders(site)),
            ]
        return folders

    @cached_property
    def _sites(self) -> list[tuple[str, str]]:
        sites = [(site, "a site folder") for site in self.python.site_folders]
        in_venv = self.view.stat(f"{self.python.layout.prefix}/pyvenv.cfg") is not None
        if not self._env.get("PYTHONNOUSERSITE") and not (in_venv and len(sites) == 1):
            base = self._env.get("PYTHONUSERBASE") or f"{self._env.get('HOME') or next(self._homes())}/.local"
            sites.insert(int(in_venv), (f"{base}/lib/python{self._minor}/site-packages", "the user site"))
        return sites

    def _homes(self) -> Iterator[str]:
        user = str(self._runtime.get("User") or "0").partition(":")[0]
        for line in (self.view.read_text("/etc/passwd") or "").splitlines():
            if len(fields := line.split(":")) > 5 and user in (fields[0], fields[2]):
                yield fields[5]
        yield "/root"
