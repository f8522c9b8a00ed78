"""Checks that native code loads: its libraries are found, with the symbols and versions that it needs."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterator

from imagebuilder.model.verdict import Finding
from imagebuilder.verify.analysis.library_search import Library
from imagebuilder.verify.analysis.loader import Import, LoadProblem, unbound
from imagebuilder.verify.analysis.native import Native, NativeLoad
from imagebuilder.verify.analysis.owners import Owner
from imagebuilder.verify.analysis.roots import Root
from imagebuilder.verify.checks.faults import Fault, common_path, error_if, findings, some
from imagebuilder.verify.checks.subject import Subject

NAME = "loadability"
_TORCH_SYMBOLS = ("3c10", "2at", "5torch", "6caffe2", "aoti_torch_", "torch_")

_Outcomes = list[tuple[NativeLoad, list[LoadProblem]]]


def check(subject: Subject) -> Iterator[Finding]:
    """Yield errors for files that must load and will not, and one warning for each owner's optional files."""
    native = Native.of(subject)
    faults: list[Fault] = list(_other_pythons(native))
    optional: dict[Owner, dict[str, list[LoadProblem]]] = defaultdict(dict)
    reported: set[LoadProblem] = set()
    outcomes = _outcomes(native)
    essential = set(_too_many_to_be_optional(native, outcomes))
    for attempt, problems in outcomes:
        root = attempt.root
        new = [problem for problem in problems if problem not in reported]
        if root.required or root in essential:
            # A broken library that many packages link is reported once, but for each component that it breaks.
            if root.owner.role == "component":
                new = problems
            faults += (_fault(native, attempt, problem) for problem in new)
            faults += (Fault(path, root.owner.name, "warning", doubt) for path, doubt in attempt.doubts)
            reported.update(problems)
        elif new:
            optional[root.owner][root.path] = new
    yield from findings(NAME, faults)
    yield from (_optional_files(owner, files) for owner, files in optional.items())


def _outcomes(native: Native) -> _Outcomes:
    """Return each attempt with its problems, but for failed flavours of a module that has one that loads."""
    attempts = native.attempts
    if native.interpreter:
        attempts = [native.interpreter, *attempts]
    outcomes = [(attempt, _problems(native, attempt)) for attempt in attempts]
    served = {attempt.root.flavour_of for attempt, problems in outcomes if attempt.root.flavour_of and not problems}
    kept = []
    for attempt, problems in outcomes:
        is_spare = problems and attempt.root.flavour_of in served
        if not is_spare:
            kept.append((attempt, problems))
    return kept


def _other_pythons(native: Native) -> Iterator[Fault]:
    python = native.subject.python
    version = python.layout.version if python else "3"
    expected = f"a module for Python {version} on {native.machine}"
    problem = "is named for another Python or processor, so `import` will not find it"
    hint = "build it on this base"
    for owner, roots in native.roots.items():
        for root in roots:
            if root.wrong_tag:
                yield Fault(root.path, owner.name, error_if(root.required), problem, expected, root.wrong_tag, hint)


def _problems(native: Native, attempt: NativeLoad) -> list[LoadProblem]:
    """Return why a file will not load. What is only doubtful is added to the attempt's doubts."""
    if attempt.load.problems:  # The symbols of a missing library would only bury it.
        return attempt.load.problems
    problems = []
    for library, undefined in native.loader.undefined(attempt.load, attempt.process):
        if attempt.root.kind == "program":
            fatal = _fatal_in_a_program(attempt, library, undefined)
        else:
            fatal = _fatal_when_opened(native, attempt, library, undefined)
        if fatal:
            names = sorted(map(_versioned_name, fatal))
            problems.append(LoadProblem("symbol", library.path, tuple(names)))
    return problems


def _versioned_name(symbol: Import) -> str:
    if symbol.version:
        return f"{symbol.name}@{symbol.version}"
    return symbol.name


def _fatal_in_a_program(attempt: NativeLoad, library: Library, symbols: list[Import]) -> list[Import]:
    """A program still starts if all that it lacks is bound only at the first call."""
    if library.facts.binds_now or not all(symbol.lazy for symbol in symbols):
        return symbols
    names = some(symbol.name for symbol in symbols)
    attempt.doubts.append((library.path, f"stops if it calls {names}: undefined"))
    return []


def _fatal_when_opened(native: Native, attempt: NativeLoad, library: Library, symbols: list[Import]) -> list[Import]:
    """A module or library may get symbols from the process that opens it."""
    if native.interpreter is None:
        # Then nothing says what the process brings with it.
        attempt.doubts.append((library.path, "is not checked against the interpreter, which cannot be read"))
        symbols = [symbol for symbol in symbols if not _may_come_with_python(symbol)]
    if symbols:
        symbols = _not_in_unlinked_libraries(native, attempt, library.path, symbols)
    if symbols and attempt.root.kind == "library":
        symbols = _not_in_its_programs(native, attempt.root.owner, symbols)
    return symbols


def _may_come_with_python(symbol: Import) -> bool:
    return symbol.name.startswith(("Py", "_Py")) or "GLIBC" in symbol.version


def _not_in_unlinked_libraries(native: Native, attempt: NativeLoad, path: str, symbols: list[Import]) -> list[Import]:
    """Return the symbols that no other library of the owner, or of what it requires, defines."""
    rest = unbound(symbols, _unlinked_libraries(native, attempt))
    if len(rest) < len(symbols) and attempt.root.kind == "module":
        names = some(symbol.name for symbol in symbols if symbol not in rest)
        attempt.doubts.append((path, f"takes {names} from a library that it does not link, which must be loaded first"))
    return rest


def _unlinked_libraries(native: Native, attempt: NativeLoad) -> Iterator[Library]:
    """Packages load libraries of their own with RTLD_GLOBAL from Python code. torch is known not to."""
    root = attempt.root
    linked = {library.path for library in attempt.load.libraries}
    for owner in (root.owner, *native.required_by(root.owner)):
        if owner.name == "torch" and root.kind != "library":
            continue
        for path in owner.shared_objects:
            if not posixpath.basename(path).startswith("lib"):
                continue
            library = native.search.open(path)
            if library and library.path not in linked:
                yield library


def _not_in_its_programs(native: Native, owner: Owner, symbols: list[Import]) -> list[Import]:
    """Return the symbols that a plug-in cannot take from a program of its owner, or from what that links.

    One program must have them all.
    """
    hosts = (attempt for attempt in native.attempts if attempt.root.kind == "program" and attempt.root.owner is owner)
    return min((unbound(symbols, host.load.libraries) for host in hosts), key=len, default=symbols)


def _too_many_to_be_optional(native: Native, outcomes: _Outcomes) -> Iterator[Root]:
    """Yield the optional files that must load after all.

    Any one may fail, but not all modules or libraries of a component, nor most of a dependency's.
    """
    loads_by_owner: dict[Owner, dict[Root, bool]] = defaultdict(dict)
    for attempt, problems in outcomes:
        loads_by_owner[attempt.root.owner][attempt.root] = not problems
    for owner, loads in loads_by_owner.items():
        if owner.role == "component":
            core = _core_files(list(loads))
            if not any(root.required or loads[root] for root in core):
                yield from core
        elif owner.role == "dependency":
            modules = [root for root in loads if root.kind == "module" and not native.finder.is_variant(root)]
            broken = [root for root in modules if not loads[root]]
            if 2 * len(broken) > len(modules):
                yield from broken


def _core_files(roots: list[Root]) -> list[Root]:
    """Return a component's modules, or its libraries if it has nothing else that must load."""
    # Modules that are all named for another torch or CUDA are no variants: nothing stands in for them.
    modules = [root for root in roots if root.kind == "module"]
    if modules or any(root.required for root in roots):
        return modules
    return [root for root in roots if root.kind != "program" and "plugin" not in root.path.lower()]


def _fault(native: Native, attempt: NativeLoad, problem: LoadProblem) -> Fault:
    names = some(problem.names, 8)
    found = None
    if problem.kind == "library":
        text = f"needs {names}, which the loader will not find"
        found, hint = _about_missing(native, attempt, problem.names[0])
    elif problem.kind == "version":
        text = f"needs {names}, which {problem.provider} does not have"
        hint = "it was built against a newer library; build it on this base, or choose an older wheel"
    elif problem.kind == "symbol":
        noun = "symbols" if len(problem.names) > 1 else "symbol"
        text = f"has the undefined {noun} {some(problem.names, 3)}"
        hint = "it was built against another version of a library that it links; build it on this base"
        if native.torch and any(mark in name[:16] for name in problem.names for mark in _TORCH_SYMBOLS):
            hint = f"it was built for another torch than this image's {native.torch.version}; build it from source"
    elif problem.kind == "stub":
        text = f"would load the link-time stub {problem.provider} in place of the host's {names}"
        hint = "take the stubs folder out of LD_LIBRARY_PATH or the RPATH, or remove the link to it"
    else:
        text = f"cannot be loaded: {names}"
        hint = "build or download it again"
    return Fault(problem.path, attempt.root.owner.name, "error", text, None, found, hint)


def _about_missing(native: Native, attempt: NativeLoad, name: str) -> tuple[str | None, str]:
    """Return what the image has in place of a library, and what to do."""
    family = f"/{name.partition('.so')[0]}.so"
    similar = [path for path in native.library_paths if family in path]
    opened = (native.search.open(path) for path in similar if path.endswith(f"/{name}"))
    copies = [copy for copy in opened if copy]
    if found := native.search.find_after_ldconfig(name, attempt.load.libraries[0]):
        hint = f"the loader reads ld.so.cache, not ld.so.conf: add {found.origin} to LD_LIBRARY_PATH under [env]"
        return f"{found.origin}/{name}, which is not in /etc/ld.so.cache", hint
    if usable := [copy for copy in copies if copy.facts.machine == native.machine]:
        hint = f"add {usable[0].origin} to LD_LIBRARY_PATH under [env], or link with an RPATH"
        return f"{usable[0].origin}/{name}, in a folder that is not searched", hint
    if copies:
        return f"{copies[0].path}, for {copies[0].facts.machine}", f"install the {native.machine} build of it"
    if name.startswith(("libcuda.", "libnvidia-")):
        return None, f"only NVIDIA hosts provide it; choose a build for {native.subject.hardware.name}"
    if name.startswith("libmpi."):
        return None, 'add an MPI library to the target, such as apt = ["libopenmpi3"]'
    if others := [posixpath.basename(path) for path in similar if not path.endswith(".so")]:
        return some(others), "choose a build for the version that the image has, or add the version that it needs"
    return None, "add the package that provides it to the target's `apt` or `packages`"


def _optional_files(owner: Owner, files: dict[str, list[LoadProblem]]) -> Finding:
    """Return one warning for all of an owner's optional files that will not load."""
    problems = [problem for found in files.values() for problem in found]
    whose = "of the base" if owner.role == "base" else "optional"
    message = f"({whose}) will not load: {'; '.join(_causes(problems))}"
    if len(files) > 1:
        message = f"{some(map(posixpath.basename, files))} {message}"
    return Finding(
        check=NAME,
        severity="warning",
        message=message,
        component=owner.name,
        path=common_path(list(files)),
    )


def _causes(problems: list[LoadProblem]) -> Iterator[str]:
    missing: list[str] = []
    undefined: list[str] = []
    unreadable = []
    for problem in problems:
        if problem.kind == "symbol":
            undefined += problem.names
        elif problem.kind == "unreadable":
            unreadable.append(problem.names[0])
        else:
            missing += problem.names
    if missing:
        yield f"missing {some(missing, 8)}"
    if undefined:
        yield f"undefined {some(undefined, 2)}"
    yield from dict.fromkeys(unreadable)
