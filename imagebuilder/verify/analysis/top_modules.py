"""Chooses the modules that are imported for a component whose `imports` is not given."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from imagebuilder.verify.analysis.module_search import WORKING_FOLDER, ModuleSearch
from imagebuilder.verify.analysis.native import Native
from imagebuilder.verify.analysis.owners import STRAY_NAMES, Owner

# Beside a package, these are its makers' tools, which were packed by mistake.
_NOT_THE_PRODUCT = STRAY_NAMES | {
    *("scripts", "tools", "samples", "demo", "demos", "tutorials", "ci", "build", "csrc", "src", "third_party"),
    *("noxfile", "versioneer", "tasks", "sitecustomize", "usercustomize"),
}


def top_modules(native: Native) -> dict[str, list[str]]:
    """Return the modules of each component, or none if the image's Python cannot be run."""
    if native.modules is None or not _python_is_a_program(native):
        return {}
    components = (owner for owner in native.owners if owner.role == "component" and owner.distribution)
    return {owner.name: _of_component(native, native.modules, owner) for owner in components}


def _python_is_a_program(native: Native) -> bool:
    python = native.subject.python
    if python is None:
        return False
    if facts := python.view.binary(python.layout.executable):
        return facts.kind == "program" or bool(facts.interpreter)
    entry = python.view.stat(python.layout.executable)
    return bool(entry and entry.link)  # A script's entry has its first line there.


def _of_component(native: Native, search: ModuleSearch, owner: Owner) -> list[str]:
    assert owner.distribution
    namesake = owner.distribution.name.replace("-", "_")
    files = dict(_outermost(search, owner))
    modules = [module for module in files if module.lower() == namesake or not _is_stray(module)]
    # Each rule leaves out what often cannot be imported by itself.
    modules = _prefer(modules, lambda module: not module.rpartition(".")[2].startswith("_"))
    modules = _prefer(modules, lambda module: files[module].endswith(".py"))
    modules = _prefer(modules, lambda module: not _is_for_another_torch(native, owner, files[module]))
    if len(modules) == 1 and modules[0].count(".") <= 1:
        return modules
    # Other parts of a namespace tend to be back ends with requirements of their own, as dynamo.trtllm is.
    words = {namesake, *namesake.split("_")}
    return sorted(module for module in modules if words.issuperset(module.lower().split(".")[1:]))


def _prefer(modules: list[str], rule: Callable[[str], bool]) -> list[str]:
    """Return the modules that meet a rule, or all if none does."""
    return list(filter(rule, modules)) or modules


def _outermost(search: ModuleSearch, owner: Owner) -> Iterator[tuple[str, str]]:
    """Yield each module with its file, going down through folders that are only namespaces."""
    files = set(owner.files)
    homes = [folder for folder, reason in search.folders.items() if reason != WORKING_FOLDER]
    homes += owner.editable_folders
    for home in dict.fromkeys(homes):
        for parts in _possible_names(home, files):
            *outer, found = (search.module_in("/".join([home, *parts[:at]]), part) for at, part in enumerate(parts))
            if found in files and not any(outer) and not _is_plain_library(search, found):
                yield ".".join(parts), found


def _possible_names(home: str, files: set[str]) -> Iterator[tuple[str, ...]]:
    """Yield the dotted names, of up to three parts, that these files could give below a folder."""
    names: set[tuple[str, ...]] = set()
    for path in files:
        if path.startswith(f"{home}/") and path.endswith((".py", ".so")):
            parts = tuple(path.removeprefix(f"{home}/").partition(".")[0].split("/"))
            names.update(parts[:depth] for depth in (1, 2, 3))
    for parts in sorted(names):
        if all(part.isidentifier() and not part.startswith("__") for part in parts):
            yield parts


def _is_plain_library(search: ModuleSearch, path: str) -> bool:
    facts = search.view.binary(path)
    name = path.rpartition("/")[2].partition(".")[0]
    if facts is None or name == "__init__":
        return False
    return not (facts.exports(f"PyInit_{name}") or facts.exports(f"PyModExport_{name}"))


def _is_stray(module: str) -> bool:
    return any(part in _NOT_THE_PRODUCT or part.startswith("test_") for part in module.split("."))


def _is_for_another_torch(native: Native, owner: Owner, path: str) -> bool:
    """Return whether all the native code of a package is named for another torch or CUDA."""
    folder = path.removesuffix("__init__.py")
    roots = [root for root in native.roots[owner] if root.kind == "module" and root.path.startswith(folder)]
    return bool(roots) and all(map(native.finder.is_variant, roots))
