"""Finds an owner's native files that something will load, and decides which of them must work."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from imagebuilder.image.binary.facts import BinaryFacts
from imagebuilder.image.contents.python import DEFAULT_PATH
from imagebuilder.image.index.entry import Kind, Trait
from imagebuilder.model.hardware import MACHINES
from imagebuilder.verify.analysis.owners import Owner
from imagebuilder.verify.analysis.torch import Torch
from imagebuilder.verify.checks.subject import Subject

_MODULE_FILE = re.compile(r"(?P<stem>\w+)(?:(?:\.(?P<flavour>[\w.-]+))?\.(?P<tag>abi3|cpython-[\w-]+))?\.so")
_FOR_TORCH = re.compile(r"torch_?(\d)[._]?(\d\d?)|_(2)_(\d\d?)_\d+\.")
_FOR_CUDA = re.compile(r"(?<![a-z])cu(?:da)?_?(1\d)\d?(?!\d)")
# NIXL moves nothing without this one.
_ESSENTIAL_PLUGINS = ("libplugin_UCX.so",)


@dataclass(eq=False)
class Root:
    """A native file that is loaded for its own sake, and not because another links it."""

    path: str
    owner: Owner
    kind: Literal["module", "program", "library"]
    required: bool = False
    named: bool = False
    """The target lists it in `imports` or `gpu-imports`."""
    wrong_tag: str = ""
    """The tag in its name, if the image's Python will not import a file of that tag."""
    flavour_of: str | None = None
    """For `MPI.mpich.abi3.so`, the path of `MPI`. Its package picks one of the flavours, so only one must load."""


class RootFinder:
    """Finds the roots of each owner in one image."""

    def __init__(self, subject: Subject, torch: Torch | None) -> None:
        self.subject = subject
        self.view = subject.view
        self.torch = torch
        env = subject.image.config.env
        self._cuda_major = env.get("CUDA_VERSION", "").partition(".")[0]
        if torch and torch.cuda_major:
            self._cuda_major = torch.cuda_major
        folders = env.get("PATH", DEFAULT_PATH).split(":")
        self.path_folders = {self.view.resolve(folder) for folder in folders if folder.startswith("/")}
        self._named = _listed_modules(subject)
        self._importable_tag = _importable_tag(subject)

    def roots(self, owner: Owner) -> list[Root]:
        """Return an owner's roots. Of the base's packages, only the main and the named modules count."""
        modules = self._modules(owner)
        main = self._main_modules(owner, modules)
        is_gpu_torch = owner.name == "torch" and self.subject.hardware.vendor is not None
        must_work = owner.role != "base" or is_gpu_torch
        for root in modules:
            root.required = root.named or (must_work and root in main)
        if owner.role == "base":
            return [root for root in modules if root.named or root in main]
        return modules + list(self._other_files(owner, {root.path for root in modules}))

    def is_variant(self, root: Root) -> bool:
        """Return whether a file is for another torch, CUDA or Python, and its package does without it."""
        name = self.inner_path(root)
        for_torch = _FOR_TORCH.search(name)
        if for_torch and self.torch:
            return ".".join(filter(None, for_torch.groups())) != self.torch.release
        for_cuda = _FOR_CUDA.search(name)
        if for_cuda and self._cuda_major and for_cuda[1] != self._cuda_major:
            return True
        if self._has_copy_for_this_cuda(root):
            return True
        if not root.wrong_tag:
            return False
        return bool(self.view.stat(f"{_module_path(root.path)}.py")) or self._is_extra_of_its_builder(root)

    def _has_copy_for_this_cuda(self, root: Root) -> bool:
        """Return whether its package has a module to pick in its place, which then has to load."""
        module = _module_path(root.path)
        copy = root.path.replace(f"{module}.", f"{module}_cu{self._cuda_major}.")
        if not self.view.stat(copy):
            return False
        return any(other.path == copy for other in self._modules(root.owner))

    def _is_extra_of_its_builder(self, root: Root) -> bool:
        """Return whether a wheel for every Python has this lesser module only for the Python that built it."""
        distribution = root.owner.distribution
        if distribution is None:
            return False
        built_with = re.search(r"Tag: cp(\d+)-abi3-", self.view.read_text(f"{distribution.info_path}/WHEEL") or "")
        machine = MACHINES[self.subject.lock.platform]
        is_its_tag = bool(built_with and root.wrong_tag.startswith(f"cpython-{built_with[1]}-{machine}-"))
        portable = [other for other in self._modules(root.owner) if other.path.endswith(".abi3.so")]
        return is_its_tag and self._size(root) <= sum(map(self._size, portable))

    def inner_path(self, root: Root) -> str:
        """Return a root's path below its site folder, where it is in one."""
        if root.owner.distribution is None:
            return root.path
        return root.path.removeprefix(f"{root.owner.distribution.site}/")

    def _modules(self, owner: Owner) -> list[Root]:
        """Return its extension modules, but for other Pythons' copies of one that ours can import."""
        found = []
        for path in owner.shared_objects:
            entry = self.view.stat(path)
            name = _MODULE_FILE.fullmatch(posixpath.basename(path))
            if name and entry and entry.kind is Kind.FILE and _is_module(name, self.view.binary(path)):
                found.append(self._module(owner, path, name))
        importable = {_module_path(root.path) for root in found if not root.wrong_tag}
        return [root for root in found if not root.wrong_tag or _module_path(root.path) not in importable]

    def _module(self, owner: Owner, path: str, name: re.Match[str]) -> Root:
        root = Root(path, owner, "module")
        root.named = _module_path(self.inner_path(root)).removesuffix("/__init__") in self._named
        if name["tag"] and not self._importable_tag.fullmatch(name["tag"]):
            root.wrong_tag = name["tag"]
        if name["flavour"]:
            root.flavour_of = _module_path(path)
        return root

    def _main_modules(self, owner: Owner, modules: list[Root]) -> set[Root]:
        """Return the modules without which the owner is of no use, each in all its flavours."""
        usable = [root for root in modules if not self.is_variant(root)]
        if owner.role == "component":
            return set(usable)
        main = set(self._large_top_modules(usable))
        flavoured = {root.flavour_of for root in main if root.flavour_of}
        return main | {root for root in usable if root.flavour_of in flavoured}

    def _large_top_modules(self, modules: list[Root]) -> Iterator[Root]:
        """Yield the large modules at the top of each package. The rest tend to be optional back ends."""
        packages: dict[str, list[Root]] = defaultdict(list)
        for root in modules:
            packages[self.inner_path(root).partition("/")[0]].append(root)
        for members in packages.values():
            depth = min(root.path.count("/") for root in members)
            top = [root for root in members if root.path.count("/") == depth]
            largest = max(map(self._size, top))
            for root in top:
                # torch's `_C` is a stub that links the rest.
                if 2 * self._size(root) >= largest or "/_C." in root.path:
                    yield root

    def _size(self, root: Root) -> int:
        return self.view.entries[self.view.resolve(root.path)].size

    def _other_files(self, owner: Owner, modules: set[str]) -> Iterator[Root]:
        """Yield a component's programs and libraries, or a dependency's essential plug-ins."""
        if owner.role == "component":
            paths = owner.files
        else:
            paths = [path for path in owner.shared_objects if posixpath.basename(path) in _ESSENTIAL_PLUGINS]
        for path in paths:
            folder, _, name = path.rpartition("/")
            entry = self.view.get(path)
            if not entry or not entry.traits & Trait.BINARY.value or path in modules:
                continue
            facts = self.view.binary(path)
            if facts is None or ".cpython-" in name:
                continue
            if facts.kind == "program" or (facts.interpreter and ".so" not in name):
                is_command = folder in self.path_folders and bool(entry.mode & 0o111)
                yield Root(path, owner, "program", required=is_command)
            elif facts.kind == "library" or facts.unreadable:
                root = Root(path, owner, "library")
                root.required = name in _ESSENTIAL_PLUGINS and not self.is_variant(root)
                yield root


def _listed_modules(subject: Subject) -> set[str]:
    """Return the target's `imports` and `gpu-imports`, written as paths."""
    names = []
    for component in subject.component_settings.values():
        names += [*component.imports, *component.gpu_imports]
    return {name.replace(".", "/") for name in names}


def _importable_tag(subject: Subject) -> re.Pattern[str]:
    """Return the pattern of the tags in the names of modules that the image's Python imports."""
    version = r"\d+"
    if subject.python:
        version = "".join(subject.python.layout.version.split(".")[:2])
    machine = MACHINES[subject.lock.platform]
    return re.compile(rf"abi3|cpython-{version}t?-{machine}-linux-(gnu|musl)")


def _module_path(path: str) -> str:
    """Return a path without its tag and suffix."""
    folder, name = posixpath.split(path)
    return posixpath.join(folder, name.partition(".")[0])


def _is_module(name: re.Match[str], facts: BinaryFacts | None) -> bool:
    """Return whether a shared object is an extension module.

    `_C.so` counts without an entry point: that is how torch's operator libraries are named.
    """
    stem = name["stem"]
    if name["tag"] or stem.startswith("_"):
        return True
    if facts is None or facts.unreadable:
        return not stem.startswith("lib")
    return facts.exports(f"PyInit_{stem}") or facts.exports(f"PyModExport_{stem}")
