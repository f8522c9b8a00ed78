"""Tells whether a source plainly cannot be built without a compiler.

A yes stops the build before it starts, so every doubt gives a no, as does a fallback to pure Python.
"""

from __future__ import annotations

import ast
import re
from pathlib import Path
from typing import Any

import tomli

_MESON_LANGUAGE = re.compile(r"(?m)^project\s*\(\s*'[^']*'\s*,\s*\[?\s*'(c|cpp|cython)'")
_CMAKE_PROJECT = re.compile(r"(?im)^project\s*\(([^)]*)\)")
_CMAKE_DETOUR = re.compile(r"(?im)^\s*(if|include)\s*\(")
_COMPILED_LANGUAGES = {"C", "CXX"}
# With any of these, a setup.py might carry on when compiling fails.
_MAY_FORGIVE = re.compile(r"optional|cmdclass|distclass|build_ext|exit\(")


def python_project_compiles(folder: Path) -> bool:
    """Return whether the project's build back end is sure to call a compiler."""
    try:
        pyproject = tomli.loads(text_of(folder / "pyproject.toml"))
        backend = pyproject.get("build-system", {}).get("build-backend", "setuptools.build_meta")
        tools = pyproject.get("tool", {})
        if backend == "mesonpy":
            return bool(_MESON_LANGUAGE.search(text_of(folder / "meson.build")))
        if backend == "scikit_build_core.build":
            return _scikit_build_compiles(folder, tools.get("scikit-build", {}))
        if backend.startswith("setuptools.build_meta"):
            return _setuptools_compiles(folder, tools.get("setuptools", {}))
    except (ValueError, SyntaxError, AttributeError, TypeError, RecursionError):
        pass  # The back end will say what is wrong with its files.
    return False


def cmake_compiles(folder: Path) -> bool:
    """Return whether the `project()` in the folder's CMakeLists.txt looks for a C or C++ compiler."""
    text = text_of(folder / "CMakeLists.txt")
    project = _CMAKE_PROJECT.search(text)
    if project is None or _CMAKE_DETOUR.search(text[: project.start()]):
        return False
    words = project[1].split()
    if "LANGUAGES" in words:
        languages = words[words.index("LANGUAGES") + 1 :]
        return not _COMPILED_LANGUAGES.isdisjoint(languages)
    if not _COMPILED_LANGUAGES.isdisjoint(words[1:]):
        return True
    # `project(NAME)` and `project(NAME VERSION 1.0)` name no language, so they get both.
    return len(words) == 1 or (len(words) == 3 and words[1] == "VERSION")


def text_of(path: Path) -> str:
    """Return a file's text, or nothing for a link or for what is no file."""
    if path.is_file() and not path.is_symlink():
        return path.read_text(errors="replace")
    return ""


def _scikit_build_compiles(folder: Path, settings: dict[str, Any]) -> bool:
    if "overrides" in settings or "source-dir" in settings.get("cmake", {}):
        return False
    if not settings.get("wheel", {}).get("cmake", True):
        return False
    return cmake_compiles(folder)


def _setuptools_compiles(folder: Path, settings: dict[str, Any]) -> bool:
    if "cmdclass" in settings:
        return False
    if any(not module.get("optional") for module in settings.get("ext-modules", [])):
        return True
    return _setup_script_compiles(text_of(folder / "setup.py"))


def _setup_script_compiles(script: str) -> bool:
    """Return whether it calls a plain `setup(ext_modules=[Extension(...)])` at its top level."""
    if _MAY_FORGIVE.search(script):
        return False
    call = _setup_call(script)
    if call is None:
        return False
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    if None in keywords:  # `**arguments` could hold anything.
        return False
    modules = keywords.get("ext_modules")
    return isinstance(modules, ast.List) and any(isinstance(module, ast.Call) for module in modules.elts)


def _setup_call(script: str) -> ast.Call | None:
    for statement in ast.parse(script).body:
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
            call = statement.value
            if ast.unparse(call.func) in ("setup", "setuptools.setup"):
                return call
    return None
