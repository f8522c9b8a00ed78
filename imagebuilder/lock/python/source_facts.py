"""What a source tree says about itself without being run."""

from __future__ import annotations

import ast
import configparser
import contextlib
import re
from pathlib import Path
from typing import Any, TypeGuard

import msgspec

from imagebuilder.common.errors import BadInput
from imagebuilder.common.text import canonical
from imagebuilder.common.toml import convert
from imagebuilder.lock.python.backend_tools import backend_tools, likely_tools
from imagebuilder.lock.python.late_requirements import late_requirements
from imagebuilder.lock.rust.cargo_facts import CargoFacts, read_cargo
from imagebuilder.lock.source_tree import SourceTree, table_at
from imagebuilder.model.interpreter import requirements
from imagebuilder.model.target import Component
from imagebuilder.model.wheel import parse_metadata

_SCM_TOOLS = re.compile(r"setuptools[-_]scm|hatch[-_]vcs|use_scm_version|flit[-_]scm")
_VERSION_ELSEWHERE = re.compile(r"(?m)^version\s*=\s*(\{\s*(attr|file)\s*=|attr:|file:)|^version\.(attr|file)\s*=")
_MAX_INCLUDE_DEPTH = 8


class SourceFacts(msgspec.Struct, kw_only=True):
    """What a source says about itself.

    The store keeps these; see `_FACTS_VERSION` in source_pins.py.
    """

    is_python: bool = False
    name: str | None = None
    version: str | None = None
    requires: list[str] | None = None
    """None where only running the build would tell."""
    requires_python: str = ""
    """As an sdist states it."""
    build_requires: list[str] = []
    likely_build_requires: list[str] = []
    """Inferred from its code, and so left out if they cannot be had."""
    version_from_tags: bool = False
    local_part: bool = True
    """Whether a version from tags ends in the commit, as in 1.3.dev4+g1a2b3c4d5."""
    cargo: CargoFacts | None = None
    compile_digest: str | None = None
    """Of the files that the component's `compile-paths` names."""


class _BuildSystem(msgspec.Struct, rename="kebab"):
    requires: list[str] = []
    build_backend: str = ""


class _Project(msgspec.Struct, rename="kebab"):
    name: str = ""
    dynamic: list[str] = []
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}


class _Pyproject(msgspec.Struct, rename="kebab"):
    """The types of the keys that we read."""

    project: _Project | None = None
    build_system: _BuildSystem | None = None


def read_facts(tree: Path, what: str, component: Component, *, generic: bool) -> SourceFacts:
    """Read an unpacked source.

    For the `generic` Dockerfile, also find its back end's tools and crates.
    """
    source = _PythonSource(tree, component.subdir, what)
    facts = source.python_facts()
    if component.requires is not None or component.requires_files:
        facts.requires = list(component.requires or [])
        for path in component.requires_files:
            facts.requires += source.requirements(source.root / path)
    declared = set()
    if generic:
        late = late_requirements(source)
        lines = [*facts.build_requires, *late, *component.build_requires]
        declared = {canonical(requirement.name) for requirement in requirements(lines)}
        facts.build_requires += backend_tools(source, declared)
        facts.likely_build_requires = [*late, *likely_tools(source, declared)]
        if facts.requires is None:
            facts.requires = source.recorded_requirements()
    facts.cargo = read_cargo(source, component.cargo_lock, declared)
    return facts


class _PythonSource(SourceTree):
    """Reads a source's packaging files: PKG-INFO, pyproject.toml, setup.py and setup.cfg."""

    def __init__(self, root: Path, subdir: str | None, what: str) -> None:
        super().__init__(root, subdir, what)
        self._included: set[Path] = set()

    def python_facts(self) -> SourceFacts:
        """Return the facts that the packaging files state.

        Those of an sdist's PKG-INFO come first.
        """
        texts = {name: self.text(self.folder / name) for name in ("pyproject.toml", "setup.py", "setup.cfg")}
        pyproject = self.toml(self.folder / "pyproject.toml")
        if not (pyproject.keys() & {"project", "build-system"} or texts["setup.py"]):
            return SourceFacts()
        # Only to refuse values of the wrong type.
        convert(pyproject, _Pyproject, lambda _keys: f"{self.what}/pyproject.toml")
        project = pyproject.get("project", {})
        setup = _setup_cfg(texts["setup.cfg"]) | _setup_arguments(self.python(self.folder / "setup.py"))
        released = parse_metadata(self.text(self.folder / "PKG-INFO"))
        everything = "".join(texts.values())

        facts = SourceFacts(
            is_python=True,
            name=released.name or project.get("name") or setup.get("name"),
            requires_python=released.requires_python,
            build_requires=_build_requires(pyproject, setup),
            version_from_tags=bool(_SCM_TOOLS.search(everything)) and not _VERSION_ELSEWHERE.search(everything),
            local_part="no-local-version" not in everything,
        )
        version = released.version or project.get("version") or setup.get("version")
        if isinstance(version, str):
            facts.version = version
        if released.requires_are_final:
            facts.requires = released.requires
        else:
            facts.requires = self._requires(pyproject, setup) or released.requires or None
        return facts

    def _requires(self, pyproject: dict[str, Any], setup: dict[str, Any]) -> list[str]:
        """Return the requirements at run time, with those of extras.

        Empty if the files do not say.
        """
        project = pyproject.get("project", {})
        if project and "dependencies" not in project.get("dynamic", []):
            found = list(project.get("dependencies", []))
            for extra, lines in project.get("optional-dependencies", {}).items():
                found += [_for_extra(line, extra) for line in lines]
            return found

        found = []
        dynamic = pyproject.get("tool", {}).get("setuptools", {}).get("dynamic", {})
        for path in _lines(dynamic.get("dependencies", {}).get("file", [])):
            found += self.requirements(self.folder / path)
        if not found:
            found = _lines(setup.get("install_requires") or [])
        if not found and "install_requires" not in setup:
            return []  # Its extras alone would pass for all that it requires.
        for extra, lines in table_at(setup, "extras_require").items():
            if ":" not in str(extra):  # With a colon, the key holds a marker.
                found += [_for_extra(line, extra) for line in _lines(lines)]
        return found

    def recorded_requirements(self) -> list[str] | None:
        """Return what setup.py computed when the sdist was made.

        Older setuptools left that out of PKG-INFO.
        """
        if not (self.folder / "PKG-INFO").is_file():
            return None
        records = [*self.folder.glob("*.egg-info"), *self.folder.glob("*/*.egg-info")]
        if len(records) != 1:
            return None
        found = []
        extra = marker = ""
        for line in _lines(self.text(records[0] / "requires.txt")):
            if line.startswith("["):  # [EXTRA:MARKER] holds for the lines below it.
                extra, _, marker = line.strip("[]").partition(":")
                continue
            if marker:
                line = f"{line} ; {marker}"
            if extra:
                line = _for_extra(line, extra)
            found.append(line)
        return found or None

    def requirements(self, path: Path, depth: int = 0) -> list[str]:
        """Return the lines of a requirements file and of those that it includes, without pip's options."""
        if depth > _MAX_INCLUDE_DEPTH:
            raise BadInput(
                f"the requirements files of {self.what} include each other past the limit of {_MAX_INCLUDE_DEPTH}"
            )
        if depth == 0:
            self._included.clear()
        elif path.resolve() in self._included:
            return []  # Files that each include the next many times over would never end.
        found = []
        for raw in self.text(path, required=True).replace("\\\n", " ").splitlines():
            line = re.sub(r"(^|\s)(#|--hash).*", "", raw).strip()
            included = re.fullmatch(r"(?:-r|--requirement)[\s=]*(.+)", line)
            if included:
                found += self.requirements(path.parent / included[1], depth + 1)
            elif line and not line.startswith("-"):
                found.append(line)
        self._included.add(path.resolve())
        return found


def _build_requires(pyproject: dict[str, Any], setup: dict[str, Any]) -> list[str]:
    system = pyproject.get("build-system", {})
    found = [*system.get("requires", ["setuptools"]), *_lines(setup.get("setup_requires") or [])]
    if system.get("build-backend", "setuptools").startswith("setuptools"):
        found.append("wheel")  # setuptools before 70.1 asks for it only once it runs.
    return found


def _for_extra(line: str, extra: str) -> str:
    """Return the requirement with a marker that limits it to an extra."""
    requirement, _, marker = line.partition(";")
    if marker:
        return f"{requirement} ; ({marker}) and extra == '{extra}'"
    return f"{requirement} ; extra == '{extra}'"


def _lines(value: Any) -> list[str]:
    """Return the entries of a setting that is either a list, or text with one on each line."""
    if isinstance(value, str):
        value = value.splitlines()
    return [item.strip() for item in value if isinstance(item, str) and item.strip()]


def _setup_cfg(text: str) -> dict[str, Any]:
    """Return the settings of setup.cfg, except those that point to another file or to code."""
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(text)
    except configparser.Error:
        return {}
    items = []
    for section in ("metadata", "options"):
        if section in parser:
            items += parser.items(section)
    return {key: value for key, value in items if not value.startswith(("attr:", "file:"))}


def _setup_arguments(setup: ast.Module) -> dict[str, Any]:
    """Return the arguments of setup() that are literals."""
    arguments = {}
    for call in filter(_is_setup_call, ast.walk(setup)):
        for keyword in call.keywords:
            with contextlib.suppress(ValueError, TypeError):
                arguments[str(keyword.arg)] = ast.literal_eval(keyword.value)
    return arguments


def _is_setup_call(node: ast.AST) -> TypeGuard[ast.Call]:
    match node:
        case ast.Call(func=ast.Name(id="setup") | ast.Attribute(attr="setup")):
            return True
    return False
