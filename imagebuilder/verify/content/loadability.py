"""Native code loads: its libraries are found, and they have the symbol versions and symbols that it needs."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterator

from imagebuilder.model.verdict import Finding, Severity
from imagebuilder.verify.analysis.loader import Import, LoadProblem, unbound
from imagebuilder.verify.analysis.native import Native, NativeLoad
from imagebuilder.verify.analysis.owners import Owner
from imagebuilder.verify.analysis.roots import Root
from imagebuilder.verify.checks.faults import Fault, common_path, findings, some
from imagebuilder.verify.checks.subject import Subject

NAME = "loadability"
_TORCH_SYMBOLS = ("3c10", "2at", "5torch", "6caffe2", "aoti_torch_", "torch_")


def check(subject: Subject) -> Iterator[Finding]:
    native = Native.of(subject)
    faults: list[Fault] = list(_other_pythons(native))
    optional: dict[Owner, dict[str, list[LoadProblem]]] = defaultdict(dict)
    reported: set[LoadProblem] = set()
    attempts = [*filter(None, [native.interpreter]), *native.attempts]
    outcomes = _without_spare_flavours([(attempt, _problems(native, attempt)) for attempt in attempts])
    essential = set(_too_many_to_be_optional(native, outcomes))
    for attempt, problems in outcomes:
        root = attempt.root
        # A broken library that many packages link is reported once, but for each component that it breaks.
        new = [problem for problem in problems if root.owner.role == "component" or problem not in reported]
        if root.required or root in essential:
            faults += (_fault(native, attempt, problem) for problem in new)
            faults += (Fault(path, root.owner.name, "warning", doubt) for path, doubt in attempt.doubts)
            reported.update(problems)
        elif new := [problem for problem in problems if problem not in reported]:
            optional[root.owner][root.path] = new
    yield from findings(NAME, faults)
    yield from (_optional_files(owner, files) for owner, files in optional.items())


def _without_spare_flavours(
    outcomes: list[tuple[NativeLoad, list[LoadProblem]]],
) -> list[tuple[NativeLoad, list[LoadProblem]]]:
    served = {attempt.root.flavour_of for attempt, problems in outcomes if attempt.root.flavour_of and not problems}
    return [
        (attempt, problems) for attempt, problems in outcomes if not problems or attempt.root.flavour_of not in served
    ]


def _other_pythons(native: Native) -> Iterator[Fault]:
    python = native.subject.python
    for root in (root for roots in native.roots.values() for root in roots if root.wrong_tag):
        severity: Severity = "error" if root.required else "warning"
        expected = f"a module for Python {python.layout.version if python else 3} on {native.machine}"
        problem = "is named for another Python or processor, so `import` will not find it"
        yield Fault(root.path, root.owner.name, severity, problem, expected, root.wrong_tag, "build it on this base")


def _problems(native: Native, attempt: NativeLoad) -> list[LoadProblem]:
    if attempt.load.problems:  # The symbols of a missing library would only bury it.
        return attempt.load.problems
    problems = []
    for library, symbols in native.loader.undefined(attempt.load, attempt.process):
        if attempt.root.kind == "program":
            if not library.facts.binds_now and all(symbol.lazy for symbol in symbols):
                attempt.doubts.append((library.path, f"stops if it calls {some(s.name for s in symbols)}: undefined"))
                continue
        elif native.interpreter is None:
            # Then nothing says what the process brings with it.
            attempt.doubts.append((library.path, "is not checked against the interpreter, which cannot be read"))
            symbols = [s for s in symbols if not s.name.startswith(("Py", "_Py")) and "GLIBC" not in s.version]
        if attempt.root.kind != "program" and symbols:
            symbols = _not_in_unlinked_libraries(native, attempt, library.path, symbols)
        if attempt.root.kind == "library" and symbols:
            symbols = _not_in_its_programs(native, attempt.root.owner, symbols)
        if symbols:
            names = sorted(f"{s.name}@{s.version}" if s.version else s.name for s in symbols)
            problems.append(LoadProblem("symbol", library.path, tuple(names)))
    return problems


def _not_in_unlinked_libraries(native: Native, attempt: NativeLoad, path: str, symbols: list[Import]) -> list[Import]:
    """Packages load libraries of their own with RTLD_GLOBAL from Python code. torch is known not to."""
    owner = attempt.root.owner
    owners = [o for o in (owner, *native.required_by(owner)) if o.name != "torch" or attempt.root.kind == "library"]
    paths = (p for o in owners for p in o.shared_objects if posixpath.basename(p).startswith("lib"))
    linked = {library.path for library in attempt.load.libraries}
    rest = unbound(symbols, (found for p in paths if (found := native.search.open(p)) and found.path not in linked))
    if len(rest) < len(symbols) and attempt.root.kind == "module":
        names = some(symbol.name for symbol in symbols if symbol not in rest)
        attempt.doubts.append((path, f"takes {names} from a library that it does not link, which must be loaded first"))
    return rest


def _not_in_its_programs(native: Native, owner: Owner, symbols: list[Import]) -> list[Import]:
    """A plug-in may take symbols from the program that loads it, and from what that links. One must have them all."""
    hosts = (attempt for attempt in native.attempts if attempt.root.kind == "program" and attempt.root.owner is owner)
    return min((unbound(symbols, host.load.libraries) for host in hosts), key=len, default=symbols)


def _too_many_to_be_optional(native: Native, outcomes: list[tuple[NativeLoad, list[LoadProblem]]]) -> Iterator[Root]:
    """Any one file may be optional, but not all modules or libraries of a component, nor most of a dependency's."""
    loads: dict[Owner, dict[Root, bool]] = defaultdict(dict)
    for attempt, problems in outcomes:
        loads[attempt.root.owner][attempt.root] = not problems
    for owner, roots in loads.items():
        if owner.role == "component":
            # Modules that are all named for another torch or CUDA are no variants: nothing stands in for them.
            core = [root for root in roots if root.kind == "module"]
            if not core and not any(root.required for root in roots):
                core = [root for root in roots if root.kind != "program" and "plugin" not in root.path.lower()]
            yield from () if any(root.required or roots[root] for root in core) else core
        elif owner.role == "dependency":
            modules = [root for root in roots if root.kind == "module" and not native.finder.is_variant(root)]
            broken = [root for root in modules if not roots[root]]
            yield from broken if 2 * len(broken) > len(modules) else ()


def _fault(native: Native, attempt: NativeLoad, problem: LoadProblem) -> Fault:
    names, found = some(problem.names, 8), None
    if problem.kind == "library":
        text = f"needs {names}, which the loader will not find"
        found, hint = _about_missing(native, attempt, problem.names[0])
    elif problem.kind == "version":
        text = f"needs {names}, which {problem.provider} does not have"
        hint = "it was built against a newer library; build it on this base, or choose an older wheel"
    elif problem.kind == "symbol":
        text = f"has the undefined symbol{'s' * (len(problem.names) > 1)} {some(problem.names, 3)}"
        hint = "it was built against another version of a library that it links; build it on this base"
        if native.torch and any(mark in name[:16] for name in problem.names for mark in _TORCH_SYMBOLS):
            hint = f"it was built for another torch than this image's {native.torch.version}; build it from source"
    elif problem.kind == "stub":
        text = f"would load the link-time stub {problem.provider} in place of the host's {names}"
        hint = "take the stubs folder out of LD_LIBRARY_PATH or the RPATH, or remove the link to it"
    else:
        text, hint = f"cannot be loaded: {names}", "build or download it again"
    return Fault(problem.path, attempt.root.owner.name, "error", text, None, found, hint)


def _about_missing(native: Native, attempt: NativeLoad, name: str) -> tuple[str | None, str]:
    """What the image has in place of a library, and what to do."""
    family = f"/{name.partition('.so')[0]}.so"
    similar = [path for path in native.library_paths if family in path]
    copies = [found for p in similar if p.endswith(f"/{name}") and (found := native.search.open(p))]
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
    problems = [problem for found in files.values() for problem in found]
    symbols = [name for problem in problems if problem.kind == "symbol" for name in problem.names]
    needs = [name for problem in problems if problem.kind not in ("symbol", "unreadable") for name in problem.names]
    causes = [f"missing {some(needs, 8)}"] if needs else []
    causes += [f"undefined {some(symbols, 2)}"] if symbols else []
    causes += dict.fromkeys(problem.names[0] for problem in problems if problem.kind == "unreadable")
    whose = "of the base" if owner.role == "base" else "optional"
    names = f"{some(map(posixpath.basename, files))} " if len(files) > 1 else ""
    return Finding(
        check=NAME,
        severity="warning",
        message=f"{names}({whose}) will not load: {'; '.join(causes)}",
        component=owner.name,
        path=common_path(list(files)),
    )
