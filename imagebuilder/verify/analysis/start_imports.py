"""Finds imports that are sure to happen as Python or a command starts, and that cannot succeed."""

from __future__ import annotations

import ast
import re
import sys
import warnings
from collections.abc import Iterator

from imagebuilder.image.contents.distributions import Distribution
from imagebuilder.verify.analysis.module_search import Hook, ModuleSearch


def missing_for_hook(search: ModuleSearch, hook: Hook) -> list[str]:
    """Return the modules that start-up code imports and the image does not have."""
    sources = [hook.text]
    if hook.path.endswith(".pth"):
        # Python runs only the lines that start with `import`, each by itself.
        sources = re.findall(r"(?m)^import[ \t].*", hook.text)
    imported = [module for source in sources for module in _leading_imports(source)]
    return [module for module in imported if not _may_exist(search, module)]


def missing_for_commands(search: ModuleSearch, distribution: Distribution) -> Iterator[tuple[str, str]]:
    """Yield each console script whose module is not there, with that module."""
    text = search.view.read_text(f"{distribution.info_path}/entry_points.txt") or ""
    section = text.partition("[console_scripts]")[2].partition("\n[")[0]
    for command, module in re.findall(r"(?m)^\s*([^\s=]+)\s*=\s*([\w.]+)", section):
        # Start-up code may put any folder of its files on the path, as that of NVIDIA's CuTe DSL does.
        ends = tuple(f"/{module.replace('.', '/')}{end}" for end in (".py", "/__init__.py"))
        if not _may_exist(search, module) and not any(path.endswith(ends) for path in distribution.files):
            yield command, module


def _leading_imports(source: str) -> Iterator[str]:
    """Yield the modules that are imported before any other statement.

    Such a statement may change where the later ones look, or catch their errors.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return  # It may be for a newer Python than ours.
    for statement in statements:
        match statement:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=str(module), level=0):
                yield module
            case ast.Expr(value=ast.Constant()):
                continue
            case _:
                return


def _may_exist(search: ModuleSearch, module: str) -> bool:
    parts = module.split(".")
    if parts[0] in sys.stdlib_module_names:  # Some are built into the interpreter.
        return True
    for folder in search.folders:
        if _is_below(search, folder, parts) or _may_be_served(search, folder, parts[0]):
            return True
    return False


def _is_below(search: ModuleSearch, folder: str, parts: list[str]) -> bool:
    for part in parts:
        found = search.module_in(folder, part)
        if found and not found.endswith("/__init__.py"):
            return True  # Native code, above all, makes submodules of its own.
        if part not in search.names_in(folder):
            return False
        folder = f"{folder}/{part}"
    return True


def _may_be_served(search: ModuleSearch, folder: str, top: str) -> bool:
    """Return whether an archive, or the finder of an editable install, may provide a package."""
    finders = (name for name in search.names_in(folder) if name.startswith("__editable__") and name.endswith(".py"))
    texts = (search.view.read_text(f"{folder}/{name}") or "" for name in finders)
    return folder.endswith((".zip", ".egg")) or any(f"'{top}" in text for text in texts)
