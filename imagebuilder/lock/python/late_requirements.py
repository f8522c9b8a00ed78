"""The build requirements that a source's own code adds once it runs.

`lock` runs none of that code, so they are read from its syntax tree.
"""

from __future__ import annotations

import ast
import collections
from collections.abc import Iterator
from pathlib import Path

from imagebuilder.common.text import canonical
from imagebuilder.lock.source_tree import SourceTree, setting
from imagebuilder.model.interpreter import requirements

_ADDING = ("append", "extend")


def late_requirements(source: SourceTree) -> list[str]:
    """Return the requirements that any branch of setup.py or of the source's own back end may add.

    Of several for one name the last counts, which is mostly the `else`.
    """
    setup = source.python(source.folder / "setup.py")
    lines = _possible_strings(setup, list(_setup_requires(setup)))
    for path in _own_backend(source):
        module = source.python(path)
        lines += _possible_strings(module, list(_hook_results(module)))
    by_name = {canonical(each.name): each for each in requirements(lines) if not each.url}
    return [str(requirement) for requirement in by_name.values()]


def _own_backend(source: SourceTree) -> list[Path]:
    """Return the files of a back end that is part of the source."""
    system = setting(source.toml(source.folder / "pyproject.toml"), "build-system")
    package = str(setting(system, "build-backend")).partition(":")[0].partition(".")[0]
    folders = setting(system, "backend-path")
    if not isinstance(folders, list) or not package.isidentifier():
        return []
    files = []
    for name in folders:
        folder = source.inside(source.folder / str(name))
        files += [folder / f"{package}.py", *sorted(folder.glob(f"{package}/**/*.py"))]
    return files


def _setup_requires(module: ast.Module) -> Iterator[ast.expr]:
    """Yield what is given as `setup_requires=…`, or put into a dict under that key."""
    for node in ast.walk(module):
        if isinstance(node, ast.keyword) and node.arg == "setup_requires":
            yield node.value
        elif isinstance(node, ast.Dict):
            yield from (value for key, value in zip(node.keys, node.values, strict=True) if _is_the_key(key))
        elif isinstance(node, ast.Assign) and _is_the_key(getattr(node.targets[0], "slice", None)):
            yield node.value


def _is_the_key(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Constant) and node.value == "setup_requires"


def _hook_results(module: ast.Module) -> Iterator[ast.expr]:
    """Yield what the back end's hook for further requirements may return."""
    for function in ast.walk(module):
        if isinstance(function, ast.FunctionDef) and function.name == "get_requires_for_build_wheel":
            for node in ast.walk(function):
                if isinstance(node, ast.Return) and node.value:
                    yield node.value


def _possible_strings(module: ast.Module, expressions: list[ast.expr]) -> list[str]:
    """Return the literals that can end up in these lists, in the order of the file."""
    values = _values_of_variables(module)
    found = []
    waiting = list(expressions)
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            found.append((node.lineno, node.col_offset, node.value))
        elif isinstance(node, ast.List | ast.Tuple):
            waiting += node.elts
        elif isinstance(node, ast.Starred):
            waiting.append(node.value)
        elif isinstance(node, ast.IfExp):
            waiting += [node.body, node.orelse]
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            waiting += [node.left, node.right]
        elif isinstance(node, ast.Name):
            waiting += values.pop(node.id, [])  # Only once, or `a = a + b` would never end.
    return [text for _, _, text in sorted(found)]


def _values_of_variables(module: ast.Module) -> dict[str, list[ast.expr]]:
    """Return all that is assigned or added to each name, in any scope."""
    values = collections.defaultdict(list)
    for node in ast.walk(module):
        if isinstance(node, ast.Assign):
            for target in node.targets:
                values[getattr(target, "id", "")].append(node.value)
        elif isinstance(node, ast.AugAssign | ast.AnnAssign) and node.value:
            values[getattr(node.target, "id", "")].append(node.value)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _ADDING:
            values[getattr(node.func.value, "id", "")] += node.args
    return values
