"""What a source tree says about itself without being run."""

from __future__ import annotations

import ast
import configparser
import re
from pathlib import Path
from typing import Any

import msgspec

from imagebuilder.common.errors import BadInput
from imagebuilder.common.text import canonical
from imagebuilder.common.toml import convert
from imagebuilder.lock.python.backend_tools import backend_tools, likely_tools
from imagebuilder.lock.python.late_requirements import late_requirements
from imagebuilder.lock.rust.cargo_facts import CargoFacts, read_cargo
from imagebuilder.lock.source_tree import SourceTree
from imagebuilder.model.interpreter import requirements
from imagebuilder.model.target import Component
from imagebuilder.model.wheel import parse_metadata

_SCM_TOOLS = re.compile(r"setuptools[-_]scm|hatch[-_]vcs|use_scm_version|flit[-_]scm")
_VERSION_ELSEWHERE = re.compile(r"(?m)^version\s*=\s*(\{\s*(attr|file)\s*=|attr:|file:)|^version\.(attr|file)\s*=")
_MAX_INCLUDE_DEPTH = 8


class SourceFacts(msgspec.Struct, kw_only=True):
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
    cargo: CargoFacts | None = None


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
    """With `generic`, the tools that its back end needs are found too, and so are its crates."""
    source = _Source(tree, component.subdir, what)
    facts = source.python_facts()
    if component.requires is not None or component.requires_files:
        listed = [line for path in component.requires_files for line in source.requirements(source.root / path)]
        facts.requires = [*(component.requires or []), *listed]
    declared = set()
    if generic:
        late = late_requirements(source)
        declared = {canonical(r.name) for r in requirements([*facts.build_requires, *late, *component.build_requires])}
        facts.build_requires += backend_tools(source, declared)
        facts.likely_build_requires = [*late, *likely_tools(source, declared)]
        if facts.requires is None:
            facts.requires = source.recorded_requirements()
    facts.cargo = read_cargo(source, component.cargo_lock, declared)
    return facts


class _Source(SourceTree):
    def __init__(self, root: Path, subdir: str | None, what: str) -> None:
        super().__init__(root, subdir, what)
        self._included: set[Path] = set()

    def python_facts(self) -> SourceFacts:
        texts = {name: self.text(self.folder / name) for name in ("pyproject.toml", "setup.py", "setup.cfg")}
        pyproject = self.toml(self.folder / "pyproject.toml")
        if not (pyproject.keys() & {"project", "build-system"} or texts["setup.py"]):
            return SourceFacts()
        convert(pyproject, _Pyproject, lambda _keys: f"{self.what}/pyproject.toml")
        project, system = pyproject.get("project", {}), pyproject.get("build-system", {})
        setup = _setup_cfg(texts["setup.cfg"]) | _setup_arguments(self.python(self.folder / "setup.py"))
        released = parse_metadata(self.text(self.folder / "PKG-INFO"))
        everything = "".join(texts.values())
        build_requires = [*system.get("requires", ["setuptools"]), *_lines(setup.get("setup_requires") or [])]
        if system.get("build-backend", "setuptools").startswith("setuptools"):
            build_requires.append("wheel")  # setuptools before 70.1 asks for it only once it runs
        version = released.version or project.get("version") or setup.get("version")
        return SourceFacts(
            is_python=True,
            name=released.name or project.get("name") or setup.get("name"),
            version=version if isinstance(version, str) else None,
            requires=released.requires
            if released.requires_are_final
            else self._requires(pyproject, setup) or released.requires or None,
            requires_python=released.requires_python,
            build_requires=build_requires,
            version_from_tags=bool(_SCM_TOOLS.search(everything)) and not _VERSION_ELSEWHERE.search(everything),
            local_part="no-local-version" not in everything,
        )

    def _requires(self, pyproject: dict[str, Any], setup: dict[str, Any]) -> list[str]:
        project = pyproject.get("project", {})
        if project and "dependencies" not in project.get("dynamic", []):
            extras = project.get("optional-dependencies", {})
            optional = [_for_extra(line, extra) for extra, lines in extras.items() for line in lines]
            return [*project.get("dependencies", []), *optional]
        files = (
            pyproject.get("tool", {}).get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file", [])
        )
        listed = [line for path in _lines(files) for line in self.requirements(self.folder / path)]
        extras = setup.get("extras_require")
        named = {e: lines for e, lines in extras.items() if ":" not in str(e)} if isinstance(extras, dict) else {}
        optional = [_for_extra(line, extra) for extra, lines in named.items() for line in _lines(lines)]
        required = listed or _lines(setup.get("install_requires") or [])
        return [*required, *optional] if required or "install_requires" in setup else []

    def recorded_requirements(self) -> list[str] | None:
        """What setup.py computed when the sdist was made. Older setuptools left that out of PKG-INFO."""
        if not (self.folder / "PKG-INFO").is_file():
            return None
        records = [*self.folder.glob("*.egg-info"), *self.folder.glob("*/*.egg-info")]
        if len(records) != 1:
            return None
        found, extra, marker = [], "", ""
        for line in _lines(self.text(records[0] / "requires.txt")):
            if line.startswith("["):
                extra, _, marker = line.strip("[]").partition(":")
                continue
            conditional = f"{line} ; {marker}" if marker else line
            found.append(_for_extra(conditional, extra) if extra else conditional)
        return found or None

    def requirements(self, path: Path, depth: int = 0) -> list[str]:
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
            if included := re.fullmatch(r"(?:-r|--requirement)[\s=]*(.+)", line):
                found += self.requirements(path.parent / included[1], depth + 1)
            elif line and not line.startswith("-"):
                found.append(line)
        self._included.add(path.resolve())
        return found


def _for_extra(line: str, extra: str) -> str:
    requirement, _, marker = line.partition(";")
    return f"{requirement} ; {f'({marker}) and ' if marker else ''}extra == '{extra}'"


def _lines(value: Any) -> list[str]:
    items = value.splitlines() if isinstance(value, str) else value
    return [item.strip() for item in items if isinstance(item, str) and item.strip()]


def _setup_cfg(text: str) -> dict[str, Any]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(text)
    except configparser.Error:
        return {}
    items = (item for section in ("metadata", "options") if section in parser for item in parser.items(section))
    return {key: value for key, value in items if not value.startswith(("attr:", "file:"))}


def _setup_arguments(setup: ast.Module) -> dict[str, Any]:
    """The arguments of setup() that are literals."""
    calls = [node for node in ast.walk(setup) if isinstance(node, ast.Call)]
    arguments = {}
    for call in calls:
        if getattr(call.func, "id", getattr(call.func, "attr", None)) == "setup":
            for keyword in call.keywords:
                try:
                    arguments[str(keyword.arg)] = ast.literal_eval(keyword.value)
                except (ValueError, TypeError):
                    continue
    return arguments
