"""The packages that a build back end asks for only once it runs.

In a build with no network that is too late, so they are worked out from the source's settings.
"""

from __future__ import annotations

import re
from typing import Any

from imagebuilder.lock.source_tree import SourceTree, setting, strings_at, table_at

_CMAKE_MINIMUM = re.compile(r"(?im)^\s*cmake_minimum_required\s*\(\s*VERSION\s+\"?(\d+(?:\.\d+)*)")
_METADATA_PROVIDERS = {
    "scikit_build_core.metadata.setuptools_scm": "setuptools-scm",
    "scikit_build_core.metadata.fancy_pypi_readme": "hatch-fancy-pypi-readme>=23.2",
}


def backend_tools(source: SourceTree, declared: set[str]) -> list[str]:
    """Return what the back end will ask for.

    `declared` names the source's own build requirements.
    """
    tools = []
    if "scikit-build-core" in declared:
        tools += _for_scikit_build_core(source)
    if "hatchling" in declared:
        tools += _for_hatchling(source.toml(source.folder / "pyproject.toml"))
    if "meson-python" in declared:
        # Older pips cannot pass the number of jobs on.
        tools += ["ninja>=1.8.2", "patchelf>=0.11.0", "pip>=22.1"]
    return tools


def likely_tools(source: SourceTree, declared: set[str]) -> list[str]:
    """Return what a setuptools project probably needs.

    Such projects say less, so this is inferred.
    """
    setup = source.text(source.folder / "setup.py")
    tools = []
    runs_cmake = "cmake" in setup.lower() and (source.folder / "CMakeLists.txt").is_file()
    if "scikit-build" in declared or runs_cmake:
        tools += [_cmake_of(source, "."), "ninja"]
    if "cpp_extension" in setup:
        tools.append("ninja")  # Without it torch compiles one file at a time.
    if "setuptools" in declared:
        tools += _setuptools_that_can_read(source.toml(source.folder / "pyproject.toml"))
    return tools


def _setuptools_that_can_read(pyproject: dict[str, Any]) -> list[str]:
    """Return the oldest setuptools that knows the keys of this pyproject.toml.

    pip gives a build the newest one, so many projects state a minimum that is too low, and that a
    base meets.
    """
    has_license_expression = isinstance(setting(pyproject, "project", "license"), str)
    if has_license_expression or setting(pyproject, "project", "license-files"):
        return ["setuptools>=77.0.3", "packaging>=24.2"]
    if setting(pyproject, "tool", "setuptools", "ext-modules"):
        return ["setuptools>=74.1"]
    if "project" in pyproject:
        return ["setuptools>=61"]
    return []


def _for_scikit_build_core(source: SourceTree) -> list[str]:
    settings = setting(source.toml(source.folder / "pyproject.toml"), "tool", "scikit-build")
    folder = setting(settings, "cmake", "source-dir") or "."
    stated = [f"{program}{_versions(setting(settings, program))}" for program in ("cmake", "ninja")]
    providers = {str(setting(field, "provider")) for field in table_at(settings, "metadata").values()}
    plug_ins = [required for provider, required in _METADATA_PROVIDERS.items() if provider in providers]
    return [
        "cmake>=3.15",
        _cmake_of(source, str(folder)),
        *stated,
        *strings_at(settings, "build", "requires"),
        *plug_ins,
    ]


def _for_hatchling(pyproject: dict[str, Any]) -> list[str]:
    build = table_at(pyproject, "tool", "hatch", "build")
    wheel = table_at(build, "targets", "wheel")
    hooks = (table_at(build, "hooks") | table_at(wheel, "hooks")).values()
    enabled_hooks = [hook for hook in hooks if setting(hook, "enable-by-default") is not False]
    tools = []
    for table in (build, wheel, *enabled_hooks):
        tools += strings_at(table, "dependencies")
        if setting(table, "require-runtime-dependencies"):
            tools += strings_at(pyproject, "project", "dependencies")
    return tools


def _versions(settings: Any) -> str:
    """Return the specifier in scikit-build-core's table for a program, or nothing."""
    minimum = setting(settings, "minimum-version")
    if minimum:
        return f">={minimum}"
    version = setting(settings, "version")
    if isinstance(version, str) and version != "CMakeLists.txt":
        return version
    return ""


def _cmake_of(source: SourceTree, folder: str) -> str:
    """Return a requirement for the CMake that a folder's CMakeLists.txt asks for."""
    minimum = _CMAKE_MINIMUM.search(source.text(source.folder / folder / "CMakeLists.txt"))
    if minimum:
        return f"cmake>={minimum[1]}"
    return "cmake"
