"""An image's native files, each loaded once as its Python would load it. Several checks ask about the outcome."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

from imagebuilder.common.text import canonical
from imagebuilder.image.binary.facts import BinaryFacts
from imagebuilder.model.hardware import MACHINES
from imagebuilder.verify.analysis.drivers import is_driver
from imagebuilder.verify.analysis.library_search import Library, LibrarySearch
from imagebuilder.verify.analysis.loader import Load, LoadedProcess, Loader
from imagebuilder.verify.analysis.module_search import ModuleSearch
from imagebuilder.verify.analysis.owners import Owner, owners_of
from imagebuilder.verify.analysis.roots import Root, RootFinder
from imagebuilder.verify.analysis.torch import find_torch
from imagebuilder.verify.checks.subject import Subject


@dataclass
class NativeLoad:
    root: Root
    process: LoadedProcess
    load: Load
    doubts: list[tuple[str, str]] = field(default_factory=list)
    """Libraries that are found only with luck: the file that needs each, and what it depends on."""


class Native:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        config = subject.image.config
        self.machine = MACHINES[subject.lock.platform]
        self.search = LibrarySearch(subject.view, config.env, self.machine, config.runtime.get("WorkingDir") or "/")
        self.is_driver = partial(is_driver, hardware=subject.hardware, env=config.env)
        self.loader = Loader(self.search, self.is_driver)
        self.modules = ModuleSearch(subject, subject.python, self.machine) if subject.python else None
        self.torch = find_torch(subject.python)
        self.finder = RootFinder(subject, self.torch)
        self.owners = owners_of(subject)
        self._by_distribution = {owner.distribution.name: owner for owner in self.owners if owner.distribution}
        self._required: dict[Owner, list[Owner]] = {}

    @staticmethod
    def of(subject: Subject) -> Native:
        """Kept on the subject, as a cached property would be."""
        if "native" not in vars(subject):
            vars(subject)["native"] = Native(subject)
        native: Native = vars(subject)["native"]
        return native

    @cached_property
    def roots(self) -> dict[Owner, list[Root]]:
        return {owner: self.finder.roots(owner) for owner in self.owners}

    @cached_property
    def attempts(self) -> list[NativeLoad]:
        """What must load comes first. A library that something of that links is not tried again by itself."""
        attempts: list[NativeLoad] = []
        linked: set[str] = set()
        for root in sorted((r for roots in self.roots.values() for r in roots), key=lambda root: not root.required):
            library = self.search.open(root.path)
            if library is None or library.facts.machine not in ("", self.machine) or root.wrong_tag:
                continue
            if root.kind != "library" or root.required or library.path not in linked:
                attempts.append(self._attempt(root, library))
                linked.update(found.path for found in attempts[-1].load.libraries if root.required)
        return attempts

    @cached_property
    def interpreter(self) -> NativeLoad | None:
        python = self.subject.python
        program = self.search.open(self.subject.view.resolve(python.layout.executable)) if python else None
        if program is None or program.facts.machine != self.machine:
            return None
        return self._attempt(Root(program.path, Owner("python", "base", [], None), "program", required=True), program)

    def link_program(self, path: str) -> Load | None:
        """None for a file that is no ELF program for this processor."""
        program = self.search.open(self.subject.view.resolve(path))
        if program is None or program.facts.machine != self.machine:
            return None
        return self._attempt(Root(program.path, Owner(path, "base", [], None), "program"), program).load

    def find_preload(self, name: str) -> Library | None:
        """As Python would find it, or else a program with no search path of its own."""
        return self.search.find(name, self._python.program or Library("/", BinaryFacts(), "/"))

    @cached_property
    def libraries_by_name(self) -> dict[str, list[tuple[Owner, str]]]:
        named = defaultdict(list)
        for owner in self.owners:
            for path in owner.shared_objects:
                named[posixpath.basename(path)].append((owner, path))
        return dict(named)

    @cached_property
    def library_paths(self) -> list[str]:
        """Of the whole image, to say what it has in place of a missing one."""
        return sorted(path for path in self.subject.view.entries if ".so" in path and "/stubs/" not in path)

    def required_by(self, owner: Owner) -> list[Owner]:
        """The installed distributions that it asks for, also through such as `cuda-toolkit[cublas]`."""
        if owner not in self._required:
            direct = list(self._requirements(owner))
            indirect = [found for via, has_extras in direct if has_extras for found in self._requirements(via)]
            self._required[owner] = list(dict.fromkeys(o for o, _ in (*direct, *indirect) if o is not owner))
        return self._required[owner]

    def _requirements(self, owner: Owner) -> Iterator[tuple[Owner, bool]]:
        for requirement in owner.distribution.metadata.requires if owner.distribution else ():
            parts = re.match(r"([\w.-]+)\s*(\[)?", requirement)
            if parts and (required := self._by_distribution.get(canonical(parts[1]))):
                yield required, bool(parts[2])

    @cached_property
    def _python(self) -> LoadedProcess:
        if self.interpreter is None:
            return LoadedProcess()
        return LoadedProcess(self.interpreter.load.libraries[0]).after(self.interpreter.load, globally=True)

    @cached_property
    def _after_torch(self) -> LoadedProcess:
        """torch loads its GPU libraries for everyone, and then its own for itself."""
        process, owner = self._python, self._by_distribution.get("torch")
        if owner and self.torch:
            first = [f"{self.torch.folder}/lib/libtorch_global_deps.so"]
            for path in first + [root.path for root in self.roots[owner] if "/torch/_C." in root.path]:
                if library := self.search.open(path, process.program):
                    fallback = partial(self._from_owners, [owner, *self.required_by(owner)])
                    process = process.after(self.loader.link(library, process, fallback), globally=path in first)
        return process

    def _attempt(self, root: Root, library: Library) -> NativeLoad:
        doubts: list[tuple[str, str]] = []
        fallback = partial(self._fallback, root, doubts)
        if root.kind == "program":
            # A missing preload stops no program. The start-up check reports it, once.
            also = [name for name in self.search.preloads if self.search.find(name, library)]
            also += filter(None, [library.facts.interpreter])
            return NativeLoad(root, LoadedProcess(), self.loader.link(library, LoadedProcess(), fallback, also), doubts)
        library.loaded_by = self._python.program
        process = self._after_torch
        links_torch = any(name.startswith(("libtorch", "libc10")) for name in library.facts.needed)
        if not links_torch and self._by_distribution.get("torch") not in self.required_by(root.owner):
            # It may be imported before torch, and then its own search comes first.
            process = LoadedProcess(process.program, self._python.by_name, process.global_scope, process.drivers)
        return NativeLoad(root, process, self.loader.link(library, process, fallback), doubts)

    def _fallback(self, root: Root, doubts: list[tuple[str, str]], name: str, needer: Library) -> Library | None:
        """A library that the search does not find is still there if something loaded it earlier."""
        if root.kind != "program" and (found := self._loaded_earlier(root, name, needer)):
            declared = self._from_owners(self.required_by(root.owner), name, needer)
            if found is self._after_torch.by_name.get(name) and root.owner.role == "component" and not declared:
                doubt = f"only after `import torch`, unless LD_LIBRARY_PATH has {posixpath.dirname(found.path)}"
                doubts.append((root.path, f"finds {name} {doubt}"))
            return found
        if root.flavour_of and (found := self.search.first(self._opened_by_mpi4py(name), needer)):
            return found
        if self.subject.hardware.vendor == "nvidia" and (found := self.search.find_after_ldconfig(name, needer)):
            doubts.append((needer.path, f"finds {name} only if the container runtime runs ldconfig, as NVIDIA's does"))
            return found
        wheels = [owner for owner in self.owners if owner.name.startswith("nvidia-")]
        family = f"{name.partition('.so')[0]}.so"
        if root.kind == "program" or any(other.startswith(family) for other in self._after_torch.by_name):
            return None  # torch loads another version, so nothing will load this one.
        if found := self._from_owners(wheels, name, needer):
            doubts.append((needer.path, f"finds {name} only if something has loaded {found.path} before"))
        return found

    def _opened_by_mpi4py(self, name: str) -> list[str]:
        """Before it picks a flavour, it opens libmpi where MPI's wheels install it, or where it is told to."""
        python = self.subject.python
        if python is None or not name.startswith("libmpi."):
            return []
        if chosen := self.subject.image.config.env.get("MPI4PY_LIBMPI"):
            paths = [path for entry in chosen.split(":") for path in (entry, f"{entry}/{name}")]
            return [path for path in paths if (facts := python.view.binary(path)) and facts.soname == name]
        folders = [posixpath.dirname(python.stdlib)]
        if python.view.stat(f"{python.layout.prefix}/pyvenv.cfg"):
            folders.insert(0, f"{python.layout.prefix}/lib")
        return [f"{folder}/{name}" for folder in folders]

    def _loaded_earlier(self, root: Root, name: str, needer: Library) -> Library | None:
        torch = self._by_distribution.get("torch")
        providers = [*([torch, *self.required_by(torch)] if torch else ()), *self.required_by(root.owner)]
        if root.kind == "library":  # A plug-in is loaded by its owner's other libraries.
            providers.insert(0, root.owner)
        return self._after_torch.by_name.get(name) or self._from_owners(providers, name, needer)

    def _from_owners(self, owners: list[Owner], name: str, needer: Library) -> Library | None:
        paths = (path for owner, path in self.libraries_by_name.get(name, ()) if owner in owners)
        return self.search.first(paths, needer)
