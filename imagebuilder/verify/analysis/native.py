"""Loads each of an image's native files once, as its Python would. Several checks use the outcome."""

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
    """One attempt to load a file, and its outcome."""

    root: Root
    process: LoadedProcess
    load: Load
    doubts: list[tuple[str, str]] = field(default_factory=list)
    """Libraries that are found only with luck: the file that needs each, and what it depends on."""


class Native:
    """An image's native code: who owns it, what must load, and what happens when it is loaded."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        config = subject.image.config
        self.machine = MACHINES[subject.lock.platform]
        working_folder = config.runtime.get("WorkingDir") or "/"
        self.search = LibrarySearch(subject.view, config.env, self.machine, working_folder)
        self.is_driver = partial(is_driver, hardware=subject.hardware, env=config.env)
        self.loader = Loader(self.search, self.is_driver)
        self.modules: ModuleSearch | None = None
        if subject.python:
            self.modules = ModuleSearch(subject, subject.python, self.machine)
        self.torch = find_torch(subject.python)
        self.finder = RootFinder(subject, self.torch)
        self.owners = owners_of(subject)
        self._by_distribution = {owner.distribution.name: owner for owner in self.owners if owner.distribution}
        self._required: dict[Owner, list[Owner]] = {}

    @staticmethod
    def of(subject: Subject) -> Native:
        """Return the subject's one instance. It is kept there, as a cached property would be."""
        if "native" not in vars(subject):
            vars(subject)["native"] = Native(subject)
        native: Native = vars(subject)["native"]
        return native

    @cached_property
    def roots(self) -> dict[Owner, list[Root]]:
        """Each owner's native files that something may load."""
        return {owner: self.finder.roots(owner) for owner in self.owners}

    @cached_property
    def attempts(self) -> list[NativeLoad]:
        """The outcome of loading each root, starting with those that must load.

        An optional library that one of those links is not tried again by itself.
        """
        attempts: list[NativeLoad] = []
        linked: set[str] = set()
        every_root = [root for roots in self.roots.values() for root in roots]
        for root in sorted(every_root, key=lambda root: not root.required):
            library = self.search.open(root.path)
            if library is None or library.facts.machine not in ("", self.machine) or root.wrong_tag:
                continue
            if root.kind == "library" and not root.required and library.path in linked:
                continue
            attempt = self._attempt(root, library)
            attempts.append(attempt)
            if root.required:
                linked.update(found.path for found in attempt.load.libraries)
        return attempts

    @cached_property
    def interpreter(self) -> NativeLoad | None:
        """The outcome of loading Python itself. None if it is no ELF program for this processor."""
        if self.subject.python is None:
            return None
        return self._attempt_program(self.subject.python.layout.executable, "python", required=True)

    def link_program(self, path: str) -> Load | None:
        """Load a program. Return None if it is no ELF program for this processor."""
        attempt = self._attempt_program(path, path, required=False)
        if attempt is None:
            return None
        return attempt.load

    def _attempt_program(self, path: str, owner_name: str, *, required: bool) -> NativeLoad | None:
        program = self.search.open(self.subject.view.resolve(path))
        if program is None or program.facts.machine != self.machine:
            return None
        owner = Owner(owner_name, "base", [], None)
        return self._attempt(Root(program.path, owner, "program", required=required), program)

    def find_preload(self, name: str) -> Library | None:
        """Find a preloaded library as Python would, or else a program with no search path of its own."""
        return self.search.find(name, self._python.program or Library("/", BinaryFacts(), "/"))

    @cached_property
    def libraries_by_name(self) -> dict[str, list[tuple[Owner, str]]]:
        """The owners' shared objects by file name, each with its owner."""
        named = defaultdict(list)
        for owner in self.owners:
            for path in owner.shared_objects:
                named[posixpath.basename(path)].append((owner, path))
        return dict(named)

    @cached_property
    def library_paths(self) -> list[str]:
        """Every library of the image, to say what it has in place of a missing one."""
        return sorted(path for path in self.subject.view.entries if ".so" in path and "/stubs/" not in path)

    def required_by(self, owner: Owner) -> list[Owner]:
        """Return the installed distributions that an owner requires.

        A requirement with extras, such as `cuda-toolkit[cublas]`, brings its own requirements too.
        """
        if owner not in self._required:
            direct = list(self._requirements(owner))
            required = [other for other, _ in direct]
            for via, has_extras in direct:
                if has_extras:
                    required += (other for other, _ in self._requirements(via))
            self._required[owner] = [other for other in dict.fromkeys(required) if other is not owner]
        return self._required[owner]

    def _requirements(self, owner: Owner) -> Iterator[tuple[Owner, bool]]:
        """Yield each installed requirement, and whether it is asked for with extras."""
        if owner.distribution is None:
            return
        for requirement in owner.distribution.metadata.requires:
            parts = re.match(r"([\w.-]+)\s*(\[)?", requirement)
            if parts is None:
                continue
            if required := self._by_distribution.get(canonical(parts[1])):
                yield required, bool(parts[2])

    @cached_property
    def _python(self) -> LoadedProcess:
        """The process as it is when Python has just started."""
        if self.interpreter is None:
            return LoadedProcess()
        return LoadedProcess(self.interpreter.load.libraries[0]).after(self.interpreter.load, globally=True)

    @cached_property
    def _after_torch(self) -> LoadedProcess:
        """The process after `import torch`, which loads its GPU libraries for everyone, then its own for itself."""
        process = self._python
        owner = self._by_distribution.get("torch")
        if owner is None or self.torch is None:
            return process
        global_deps = f"{self.torch.folder}/lib/libtorch_global_deps.so"
        modules = [root.path for root in self.roots[owner] if "/torch/_C." in root.path]
        fallback = partial(self._from_owners, [owner, *self.required_by(owner)])
        for path in (global_deps, *modules):
            if library := self.search.open(path, process.program):
                load = self.loader.link(library, process, fallback)
                process = process.after(load, globally=path == global_deps)
        return process

    def _attempt(self, root: Root, library: Library) -> NativeLoad:
        doubts: list[tuple[str, str]] = []
        fallback = partial(self._fallback, root, doubts)
        if root.kind == "program":
            # A missing preload stops no program. The start-up check reports it, once.
            also = [name for name in self.search.preloads if self.search.find(name, library)]
            if library.facts.interpreter:
                also.append(library.facts.interpreter)
            load = self.loader.link(library, LoadedProcess(), fallback, also)
            return NativeLoad(root, LoadedProcess(), load, doubts)
        library.loaded_by = self._python.program
        process = self._after_torch
        links_torch = any(name.startswith(("libtorch", "libc10")) for name in library.facts.needed)
        if not links_torch and self._by_distribution.get("torch") not in self.required_by(root.owner):
            # It may be imported before torch, and then its own search comes first.
            process = LoadedProcess(process.program, self._python.by_name, process.global_scope, process.drivers)
        return NativeLoad(root, process, self.loader.link(library, process, fallback), doubts)

    def _fallback(self, root: Root, doubts: list[tuple[str, str]], name: str, needer: Library) -> Library | None:
        """Return a library that the search does not find, but that may be there all the same.

        Where that takes luck, a line is added to `doubts`.
        """
        if found := self._loaded_earlier(root, name, needer):
            declared = self._from_owners(self.required_by(root.owner), name, needer)
            is_from_torch = found is self._after_torch.by_name.get(name)
            if is_from_torch and root.owner.role == "component" and not declared:
                doubt = f"only after `import torch`, unless LD_LIBRARY_PATH has {posixpath.dirname(found.path)}"
                doubts.append((root.path, f"finds {name} {doubt}"))
            return found
        if root.flavour_of:
            found = self.search.first(self._opened_by_mpi4py(name), needer)
            if found:
                return found
        if self.subject.hardware.vendor == "nvidia":
            found = self.search.find_after_ldconfig(name, needer)
            if found:
                doubt = f"finds {name} only if the container runtime runs ldconfig, as NVIDIA's does"
                doubts.append((needer.path, doubt))
                return found
        found = self._in_nvidias_wheels(root, name, needer)
        if found:
            doubts.append((needer.path, f"finds {name} only if something has loaded {found.path} before"))
        return found

    def _in_nvidias_wheels(self, root: Root, name: str, needer: Library) -> Library | None:
        if root.kind == "program":
            return None
        family = f"{name.partition('.so')[0]}.so"
        if any(other.startswith(family) for other in self._after_torch.by_name):
            return None  # torch loads another version, so nothing will load this one.
        wheels = [owner for owner in self.owners if owner.name.startswith("nvidia-")]
        return self._from_owners(wheels, name, needer)

    def _opened_by_mpi4py(self, name: str) -> list[str]:
        """Return where mpi4py opens libmpi before it picks a flavour.

        That is where it is told to, or else where MPI's wheels install it.
        """
        python = self.subject.python
        if python is None or not name.startswith("libmpi."):
            return []
        if chosen := self.subject.image.config.env.get("MPI4PY_LIBMPI"):
            paths = [path for entry in chosen.split(":") for path in (entry, f"{entry}/{name}")]
            binaries = [(path, python.view.binary(path)) for path in paths]
            return [path for path, facts in binaries if facts and facts.soname == name]
        folders = [posixpath.dirname(python.stdlib)]
        if python.view.stat(f"{python.layout.prefix}/pyvenv.cfg"):
            folders.insert(0, f"{python.layout.prefix}/lib")
        return [f"{folder}/{name}" for folder in folders]

    def _loaded_earlier(self, root: Root, name: str, needer: Library) -> Library | None:
        """Return the library if torch, or something that the root's owner requires, may have loaded it."""
        if root.kind == "program":
            return None
        providers = []
        if root.kind == "library":  # A plug-in is loaded by its owner's other libraries.
            providers.append(root.owner)
        if torch := self._by_distribution.get("torch"):
            providers += [torch, *self.required_by(torch)]
        providers += self.required_by(root.owner)
        return self._after_torch.by_name.get(name) or self._from_owners(providers, name, needer)

    def _from_owners(self, owners: list[Owner], name: str, needer: Library) -> Library | None:
        paths = (path for owner, path in self.libraries_by_name.get(name, ()) if owner in owners)
        return self.search.first(paths, needer)
