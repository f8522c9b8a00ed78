"""The modules that are imported for a component whose `imports` is not given."""

from __future__ import annotations

from collections.abc import Iterator

from imagebuilder.verify.analysis.module_search import WORKING_FOLDER, ModuleSearch
from imagebuilder.verify.analysis.native import Native
from imagebuilder.verify.analysis.owners import STRAY_NAMES, Owner

# Beside a package, these are its makers' tools, which were packed by mistake.
_NOT_THE_PRODUCT = STRAY_NAMES | {
    *("scripts", "tools", "samples", "demo", "demos", "tutorials", "ci", "build", "csrc", "src", "third_party"),
    *("noxfile", "versioneer", "tasks", "sitecustomize", "usercustomize"),
}


def top_modules(native: Native) -> dict[str, list[str]]:
    """By component. There are none where the image's Python is no program that could import them."""
    if native.modules is None or not _python_is_a_program(native):
        return {}
    components = (owner for owner in native.owners if owner.role == "component" and owner.distribution)
    return {owner.name: _of_component(native, native.modules, owner) for owner in components}


def _python_is_a_program(native: Native) -> bool:
    python = native.subject.python
    entry = python.view.stat(python.layout.executable) if python else None
    facts = python.view.binary(python.layout.executable) if python else None
    return bool(facts.kind == "program" or facts.interpreter) if facts else bool(entry and entry.link)


def _of_component(native: Native, search: ModuleSearch, owner: Owner) -> list[str]:
    assert owner.distribution
    namesake = owner.distribution.name.replace("-", "_")
    modules = {
        module: path
        for module, path in _outermost(search, owner)
        if module.lower() == namesake or not _is_stray(module)
    }
    # Each rule leaves out what often cannot be imported by itself, provided that something else is left.
    public = [module for module in modules if not module.rpartition(".")[2].startswith("_")] or list(modules)
    in_python = [module for module in public if modules[module].endswith(".py")] or public
    usable = [module for module in in_python if not _is_for_another_torch(native, owner, modules[module])] or in_python
    if len(usable) == 1 and usable[0].count(".") <= 1:
        return usable
    # Other parts of a namespace tend to be back ends with requirements of their own, as dynamo.trtllm is.
    words = {namesake, *namesake.split("_")}
    return sorted(module for module in usable if words.issuperset(module.lower().split(".")[1:]))


def _outermost(search: ModuleSearch, owner: Owner) -> Iterator[tuple[str, str]]:
    """Each module with its file, down through folders that are only namespaces."""
    files = set(owner.files)
    homes = [folder for folder, reason in search.folders.items() if reason != WORKING_FOLDER]
    homes += owner.editable_folders
    for home in dict.fromkeys(homes):
        inner = {
            path[len(home) + 1 :] for path in files if path.startswith(f"{home}/") and path.endswith((".py", ".so"))
        }
        names = {tuple(path.partition(".")[0].split("/")) for path in inner}
        for parts in sorted({name[:depth] for name in names for depth in (1, 2, 3)}):
            if not all(part.isidentifier() and not part.startswith("__") for part in parts):
                continue
            *outer, found = (search.module_in("/".join([home, *parts[:at]]), part) for at, part in enumerate(parts))
            if found in files and not any(outer) and not _is_plain_library(search, found):
                yield ".".join(parts), found


def _is_plain_library(search: ModuleSearch, path: str) -> bool:
    facts = search.view.binary(path)
    name = path.rpartition("/")[2].partition(".")[0]
    if facts is None or name == "__init__":
        return False
    return not (facts.exports(f"PyInit_{name}") or facts.exports(f"PyModExport_{name}"))


def _is_stray(module: str) -> bool:
    return any(part in _NOT_THE_PRODUCT or part.startswith("test_") for part in module.split("."))


def _is_for_another_torch(native: Native, owner: Owner, path: str) -> bool:
    """Whether all the native code of a package is named for another torch or CUDA."""
    folder = path.removesuffix("__init__.py")
    roots = [root for root in native.roots[owner] if root.kind == "module" and root.path.startswith(folder)]
    return bool(roots) and all(map(native.finder.is_variant, roots))
