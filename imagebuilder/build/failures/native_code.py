"""Whether a source plainly cannot be built without a compiler. One that falls back to pure Python does not count."""

from __future__ import annotations

import ast
import re
from pathlib import Path

import tomli

_MESON_LANGUAGE = re.compile(r"(?m)^project\s*\(\s*'[^']*'\s*,\s*\[?\s*'(c|cpp|cython)'")
_CMAKE_PROJECT = re.compile(r"(?im)^project\s*\(([^)]*)\)")


def python_project_compiles(folder: Path) -> bool:
    try:
        pyproject = tomli.loads(text_of(folder / "pyproject.toml"))
        backend = pyproject.get("build-system", {}).get("build-backend", "setuptools.build_meta")
        tools = pyproject.get("tool", {})
        if backend == "mesonpy":
            return bool(_MESON_LANGUAGE.search(text_of(folder / "meson.build")))
        if backend == "scikit_build_core.build":
            settings = tools.get("scikit-build", {})
            elsewhere = "overrides" in settings or "source-dir" in settings.get("cmake", {})
            return not elsewhere and settings.get("wheel", {}).get("cmake", True) and cmake_compiles(folder)
        if backend.startswith("setuptools.build_meta") and "cmdclass" not in tools.get("setuptools", {}):
            modules = tools.get("setuptools", {}).get("ext-modules", [])
            return any(not module.get("optional") for module in modules) or _setup_compiles(
                text_of(folder / "setup.py")
            )
    except (ValueError, SyntaxError, AttributeError, TypeError, RecursionError):
        pass  # The back end will say what is wrong with its files.
    return False


def cmake_compiles(folder: Path) -> bool:
    """`project()` looks for compilers unless its languages are NONE."""
    text = text_of(folder / "CMakeLists.txt")
    project = _CMAKE_PROJECT.search(text)
    if project is None or re.search(r"(?im)^\s*(if|include)\s*\(", text[: project.start()]):
        return False
    words = project[1].split()
    languages = words[words.index("LANGUAGES") + 1 :] if "LANGUAGES" in words else None
    if languages is not None:
        return bool({"C", "CXX"} & set(languages))
    return bool({"C", "CXX"} & set(words[1:])) or len(words) == 1 or (len(words) == 3 and words[1] == "VERSION")


def _setup_compiles(script: str) -> bool:
    """It ends in a plain `setup(ext_modules=[Extension(...)])`, with nothing that could forgive a failure."""
    if re.search(r"optional|cmdclass|distclass|build_ext|exit\(", script):
        return False
    for statement in ast.parse(script).body:
        call = statement.value if isinstance(statement, ast.Expr) else None
        if isinstance(call, ast.Call) and ast.unparse(call.func) in ("setup", "setuptools.setup"):
            modules = next((keyword.value for keyword in call.keywords if keyword.arg == "ext_modules"), None)
            is_whole = all(keyword.arg for keyword in call.keywords)
            return is_whole and isinstance(modules, ast.List) and any(isinstance(m, ast.Call) for m in modules.elts)
    return False


def text_of(path: Path) -> str:
    """Empty for what is no plain file of the source."""
    return path.read_text(errors="replace") if path.is_file() and not path.is_symlink() else ""
