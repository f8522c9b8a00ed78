"""The modules that .pth files import whenever Python starts."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator

from imagebuilder.verify.content.module_search import ModuleSearch

_IMPORT = re.compile(r"\s*import[ \t]+([\w., \t]+?)\s*(#.*)?")


def missing_imports(search: ModuleSearch) -> Iterator[tuple[str, str]]:
    """Each .pth file with a module that it is sure to import, and that is nowhere to be found."""
    for hook in search.hooks:
        lines = hook.text.splitlines() if hook.path.endswith(".pth") else []
        for line in lines:
            if line.startswith(("import ", "import\t")):
                yield from ((hook.path, name) for name in _leading_imports(line) if not _may_exist(search, name))


def _leading_imports(line: str) -> Iterator[str]:
    """Any other statement may change where the later ones look."""
    for statement in line.split(";"):
        plain = _IMPORT.fullmatch(statement)
        if plain is None:
            return
        yield from (clause.split()[0] for clause in plain[1].split(",") if clause.strip())


def _may_exist(search: ModuleSearch, module: str) -> bool:
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names:  # Some are built into the interpreter.
        return True
    for folder in search.folders:
        names = search.names_in(folder)
        if top in names or search.module_in(folder, top) or folder.endswith((".zip", ".egg")):
            return True
        finders = (name for name in names if name.startswith("__editable__") and name.endswith("finder.py"))
        if any(repr(top) in (search.view.read_text(f"{folder}/{name}") or "") for name in finders):
            return True
    return False
