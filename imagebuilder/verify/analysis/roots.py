"""Which of an owner's native files something will load, and which of them must work."""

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
    def __init__(self, subject: Subject, torch: Torch | None) -> None:
        self.subject, self.view, self.torch = subject, subject.view, torch
        env = subject.image.config.env
        self._cuda_major = (torch and torch.cuda_major) or env.get("CUDA_VERSION", "").partition(".")[0]
        self.path_folders = {self.view.resolve(f) for f in env.get("PATH", DEFAULT_PATH).split(":") if f[:1] == "/"}
        components = subject.target.components.values() if subject.target else ()
        self._named = {name.replace(".", "/") for c in components for name in (*c.imports, *c.gpu_imports)}
        minor = "".join(subject.python.layout.version.split(".")[:2]) if subject.python else r"\d+"
        machine = MACHINES[subject.lock.platform]
        self._importable_tag = re.compile(rf"abi3|cpython-{minor}t?-{machine}-linux-(gnu|musl)")

    def roots(self, owner: Owner) -> list[Root]:
        modules = list(self._modules(owner))
        strict = owner.role != "base" or (owner.name == "torch" and self.subject.hardware.vendor is not None)
        usable = [root for root in modules if not self.is_variant(root)]
        main = set(usable if owner.role == "component" else self._main_modules(usable))
        main_flavoured = {root.flavour_of for root in main if root.flavour_of}
        main |= {root for root in usable if root.flavour_of in main_flavoured}
        for root in modules:
            root.required = root.named or (strict and root in main)
        if owner.role == "base":
            return [root for root in modules if root.named or root in main]
        return modules + list(self._other_files(owner, {root.path for root in modules}))

    def is_variant(self, root: Root) -> bool:
        """Whether its name says that it is for another torch or CUDA, or Python has a source file to use instead."""
        name = self.inner_path(root)
        if (torch := _FOR_TORCH.search(name)) and self.torch:
            return ".".join(filter(None, torch.groups())) != self.torch.release
        if (cuda := _FOR_CUDA.search(name)) and self._cuda_major and cuda[1] != self._cuda_major:
            return True
        return bool(root.wrong_tag and self.view.stat(f"{_module_path(root.path)}.py"))

    def inner_path(self, root: Root) -> str:
        """Below its site folder, where it is in one."""
        return root.path.removeprefix(f"{root.owner.distribution.site}/" if root.owner.distribution else "")

    def _modules(self, owner: Owner) -> Iterator[Root]:
        found = []
        for path in owner.shared_objects:
            entry, name = self.view.stat(path), _MODULE_FILE.fullmatch(posixpath.basename(path))
            if name and entry and entry.kind is Kind.FILE and _is_module(name, self.view.binary(path)):
                root = Root(path, owner, "module")
                root.wrong_tag = name["tag"] if name["tag"] and not self._importable_tag.fullmatch(name["tag"]) else ""
                root.named = _module_path(self.inner_path(root)).removesuffix("/__init__") in self._named
                root.flavour_of = _module_path(path) if name["flavour"] else None
                found.append(root)
        importable = {_module_path(root.path) for root in found if not root.wrong_tag}
        return (root for root in found if not root.wrong_tag or _module_path(root.path) not in importable)

    def _main_modules(self, modules: list[Root]) -> Iterator[Root]:
        """Libraries keep modules for optional back ends. The large ones at the top of a package are the package."""
        packages: dict[str, list[Root]] = defaultdict(list)
        for root in modules:
            packages[self.inner_path(root).partition("/")[0]].append(root)
        for members in packages.values():
            depth = min(root.path.count("/") for root in members)
            top = {
                root: self.view.entries[self.view.resolve(root.path)].size
                for root in members
                if root.path.count("/") == depth
            }
            # torch's `_C` is a stub that links the rest.
            yield from (root for root, size in top.items() if 2 * size >= max(top.values()) or "/_C." in root.path)

    def _other_files(self, owner: Owner, modules: set[str]) -> Iterator[Root]:
        for path in owner.files if owner.role == "component" else owner.shared_objects:
            folder, _, name = path.rpartition("/")
            entry = self.view.get(path)
            is_essential = name in _ESSENTIAL_PLUGINS
            if not entry or not entry.traits & Trait.BINARY.value or path in modules:
                continue
            facts = self.view.binary(path) if owner.role == "component" or is_essential else None
            if facts is None or ".cpython-" in name:
                continue
            if facts.kind == "program" or (facts.interpreter and ".so" not in name):
                yield Root(path, owner, "program", required=folder in self.path_folders and bool(entry.mode & 0o111))
            elif facts.kind == "library" or facts.unreadable:
                root = Root(path, owner, "library")
                root.required = is_essential and not self.is_variant(root)
                yield root


def _module_path(path: str) -> str:
    folder, name = posixpath.split(path)
    return posixpath.join(folder, name.partition(".")[0])


def _is_module(name: re.Match[str], facts: BinaryFacts | None) -> bool:
    """`_C.so` counts without an entry point: that is how torch's operator libraries are named."""
    stem = name["stem"]
    if name["tag"] or stem.startswith("_"):
        return True
    if facts is None or facts.unreadable:
        return not stem.startswith("lib")
    return facts.exports(f"PyInit_{stem}") or facts.exports(f"PyModExport_{stem}")
