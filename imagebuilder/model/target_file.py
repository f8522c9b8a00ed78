"""Reading a target: `extends`, the spellings that mean the same, and the rules that types cannot say."""

from __future__ import annotations

import graphlib
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NoReturn

import msgspec

from imagebuilder.common.credentials import credential_in, without_credentials
from imagebuilder.common.errors import BadInput, suggest
from imagebuilder.common.text import COMMIT, FRONTEND_ARGUMENT, NAME, NOT_AN_ADDRESS, VARIABLE, canonical
from imagebuilder.common.toml import KeyPath, TomlFile, convert, merge
from imagebuilder.model.env_values import names_in
from imagebuilder.model.hardware import HARDWARE, HOW_TO_DESCRIBE, Hardware, faults_of
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.reference import with_lower_case_digest
from imagebuilder.model.target import SOURCE_KEYS, Component, Dependency, Source, Target

MAX_EXTENDS = 16
RESERVED_NAMES = ("base", "system", "dependencies", "removals", "manifest")
_GIT_REF = re.compile(r"(?!-)(?!.*\.\.)[^\x00-\x20~^:?*\[\\\x7f]+")
_APT_PACKAGE = re.compile(r"[a-z0-9][a-z0-9.+-]+(=[\w.+:~-]+)?")
_MODULE = re.compile(r"[^\W\d]\w*(\.\w+)*")
# Most requirements are this simple, and importing the real parser takes a tenth of a command that has nothing to do.
_PLAIN_REQUIREMENT = re.compile(rf"(?P<name>{NAME.pattern})((==|>=|<)\d+(\.\d+)*(rc\d+)?(\.post\d+)?)?", re.ASCII)
_WORDS_FOR_NO = ("false", "no", "none", "off", "0")
_BUILD_KEYS = (
    "subdir",
    "dockerfile",
    "compile-paths",
    "build-args",
    "build-requires",
    "build-apt",
    "needs",
    "inputs",
    "cargo-lock",
    "network",
    "requires",
    "requires-files",
)
_KEYS_THAT_CHANGE_THE_BASE = ("apt", "packages", "remove", "remove-paths", "bytecode", "env", "unset-env")
_KEYS_THAT_DO_NOT_APPLY = {
    "git": ("sha256", "find-links"),
    "archive": ("ref", "commit", "submodules", "lfs", "find-links", "follow"),
    "sdist": ("ref", "commit", "submodules", "lfs", "follow"),
    "wheel": ("ref", "commit", "submodules", "lfs", "follow", "version", "distribution", *_BUILD_KEYS),
    "base": ("ref", "submodules", "lfs", "follow", "sha256", "find-links", "build-only", "replaces", *_BUILD_KEYS),
}


def load_target(path: Path) -> Target:
    """Return a target with all that it extends merged in, its names canonical, and every rule checked."""
    reader = _TargetReader()
    return reader.checked(convert(reader.merged(path, ()), Target, reader.locate))


def target_files(path: Path) -> list[Path]:
    """Return the target's file, and those that it extends."""
    reader = _TargetReader()
    reader.merged(path, ())
    return [file.path for file in reader.files]


def locate_in_target(path: Path, keys: KeyPath) -> str:
    """Return `file:line` of a key, in the target or in what it extends."""
    reader = _TargetReader()
    reader.merged(path, ())
    return reader.locate(keys)


class _TargetReader:
    """Reads and checks one target. It keeps the files, so that an error can name its line."""

    def __init__(self) -> None:
        self.files: list[TomlFile] = []

    def locate(self, keys: KeyPath) -> str:
        """Return `file:line` in the file that has the most of these keys."""
        return max(self.files, key=lambda file: file.find(keys)[0]).locate(keys)

    def fail(self, keys: KeyPath, message: str, hint: str | None = None) -> NoReturn:
        raise BadInput(f"{self.locate(keys)}: {message}", hint=hint)

    def merged(self, path: Path, chain: tuple[Path, ...]) -> dict[str, Any]:
        """Return a file's data, laid over what it extends. `chain` has the files that extend it."""
        if path.resolve() in chain:
            raise BadInput(f"`extends` goes in a circle: {' → '.join(p.name for p in (*chain, path))}")
        if len(self.files) > MAX_EXTENDS:
            raise BadInput(f"{self.files[0].path} extends more than the limit of {MAX_EXTENDS} files")
        file = TomlFile(path)
        self.files.append(file)
        own = _stripped(file.data)
        inherited: dict[str, Any] = {}
        for parent in _parents(file, own.pop("extends", [])):
            inherited = merge(inherited, self.merged(parent, (*chain, path.resolve())), join_lists=True)
        # The types have not been checked yet, so any of these may be something else.
        for key in own.keys() & ("platform", "hardware"):
            own[key] = _in_lower_case(own[key])
        if "hardware" in own:
            inherited.pop("hardware", None)  # Two descriptions would merge into a machine that neither means.
        if isinstance(own.get("dependencies"), dict):
            own["dependencies"] = self._by_canonical_name(own["dependencies"], "dependencies")
        if isinstance(own.get("components"), dict):
            own["components"] = self._by_canonical_name(own["components"], "components")
            _forget_replaced_sources(inherited.get("components"), own["components"])
        _make_way_for_variables(inherited, own)
        return merge(inherited, own, join_lists=True)

    def _by_canonical_name(self, tables: dict[str, Any], section: str) -> dict[str, Any]:
        renamed: dict[str, Any] = {}
        for name, table in tables.items():
            if canonical(name) in renamed:
                self.fail([section, name], f"{name!r} is given twice, in different spellings")
            renamed[canonical(name)] = table
        return renamed

    def _hardware(self, hardware: str | Hardware) -> None:
        if isinstance(hardware, Hardware):
            for key, fault in faults_of(hardware):
                self.fail(["hardware", key], fault)
        elif hardware not in HARDWARE:
            hint = f"{suggest(hardware, HARDWARE)}\nother hardware can be described: {HOW_TO_DESCRIBE}"
            self.fail(["hardware"], f"unknown hardware {hardware!r}", hint)

    def checked(self, target: Target) -> Target:
        """Check the rules that types cannot say, and bring names to their one spelling."""
        self._hardware(target.hardware)
        target.base = with_lower_case_digest(target.base)
        try:
            ImageRef(target.base).reference()
        except BadInput as error:
            self.fail(["base"], error.message, error.hint)
        target.apt = self._apt(["apt"], target.apt)
        target.packages = [self._requirement(["packages"], text) for text in target.packages]
        target.remove = self._names(["remove"], target.remove)
        self._environment(target)
        for path in target.remove_paths:
            if not path.startswith("/") or ".." in PurePosixPath(path).parts or not path.strip("/."):
                self.fail(["remove-paths"], f"{path!r} is not an absolute path inside the image")
        for name, change in target.dependencies.items():
            self._dependency(["dependencies", name], name, change)
        for name, component in target.components.items():
            self._component(["components", name], name, component)
        self._needs(target)
        if target.prebuilt:
            self._prebuilt(target)
        return target

    def _environment(self, target: Target) -> None:
        for name in target.unset_env:
            if re.search(r"[\s,=$]", name):
                self.fail(["unset-env"], f"{name!r} is not the name of one variable", 'write ["ONE", "OTHER"]')
        if key := _first_among(target.env, Target.__struct_encode_fields__):
            self.fail(["env", key], f"`{key}` is below [env], so it would be a variable", "move it above all tables")
        self._variables(["env"], target.env)

    def _dependency(self, keys: KeyPath, name: str, change: Dependency) -> None:
        if change.omit == (change.use is not None):
            self.fail(keys, f"dependency {name} needs exactly one of `omit = true` and `use`")
        self._names(keys, [name])
        if change.use and change.use[0].isalnum():
            message = f"{change.use!r} is not a version specifier"
            self.fail([*keys, "use"], message, f'write "=={change.use}" or ">={change.use}"')
        self._requirement(keys, name + (change.use or ""))

    def _component(self, keys: KeyPath, name: str, component: Component) -> None:
        if not NAME.fullmatch(name) or name in RESERVED_NAMES:
            hint = f"use letters, digits and dashes, and none of {', '.join(RESERVED_NAMES)}"
            self.fail(keys, f"{name!r} cannot name a component", hint)
        if len(component.kinds) != 1:
            self.fail(keys, f"component {name} needs exactly one of `git`, `wheel`, `sdist`, `url` and `from-base`")
        if key := _first_among(msgspec.to_builtins(component), _KEYS_THAT_DO_NOT_APPLY[component.kind]):
            self.fail([*keys, key], f"`{key}` does not apply to {name}, whose source is of the kind {component.kind}")
        self._source(keys, component)
        self._switches(keys, name, component)
        self._names_in_component(keys, component)
        self._build_arguments([*keys, "build-args"], component.build_args)
        if component.version is not None and not re.fullmatch(r"[\w.+!~-]+", component.version):
            self.fail([*keys, "version"], f"{component.version!r} is not a version")
        for module in (*component.imports, *component.gpu_imports):
            if not _MODULE.fullmatch(module):
                self.fail([*keys, "imports"], f"{module!r} is not the name of a module")
        component.subdir = component.subdir or None
        inner = (component.subdir, component.cargo_lock, *component.requires_files, *component.compile_paths)
        for path in filter(None, inner):
            if path.startswith("/") or ".." in PurePosixPath(path).parts:
                self.fail(keys, f"{path!r} is not a path inside the source of {name}")
        for pattern in component.compile_paths:
            if not pattern.strip("./") or pattern.startswith("!"):
                hint = "name each file or folder that the compile reads, such as csrc or cmake/*.cmake"
                self.fail([*keys, "compile-paths"], f"{pattern!r} is not a path or a pattern", hint)
        component.compile_paths = sorted(set(component.compile_paths))
        for input_name, source in component.inputs.items():
            self._input([*keys, "inputs", input_name], input_name, source)

    def _switches(self, keys: KeyPath, name: str, component: Component) -> None:
        """Check the keys that are easily taken for a plain yes or no."""
        if component.distribution is True:
            self.fail([*keys, "distribution"], "`distribution` takes a name, or false")
        if component.from_base and component.distribution is False and (component.patches or component.version):
            self.fail(keys, f"{name} is no Python distribution, so its `patches` or `version` would go unchecked")
        for key, text in (("network", component.network), ("hold", component.hold)):
            if text and text.lower() in _WORDS_FOR_NO:
                self.fail([*keys, key], f"`{key}` takes a reason, so {text!r} would turn it on", "delete the line")

    def _names_in_component(self, keys: KeyPath, component: Component) -> None:
        """Check the packages and components that it names, and bring each to its one spelling."""
        if isinstance(component.distribution, str):
            component.distribution = canonical(self._requirement([*keys, "distribution"], component.distribution))
        if component.wheel:
            component.wheel = self._requirement([*keys, "wheel"], component.wheel)
        if component.sdist:
            component.sdist = self._requirement([*keys, "sdist"], component.sdist)
        component.build_requires = [self._requirement([*keys, "build-requires"], r) for r in component.build_requires]
        if component.requires is not None:
            component.requires = [self._requirement([*keys, "requires"], text) for text in component.requires]
        component.build_apt = self._apt([*keys, "build-apt"], component.build_apt)
        component.replaces = self._names([*keys, "replaces"], component.replaces)
        component.needs = [canonical(other) for other in component.needs]

    def _build_arguments(self, keys: KeyPath, arguments: dict[str, str]) -> None:
        self._variables(keys, arguments)
        if FRONTEND_ARGUMENT in arguments:
            message = f"{FRONTEND_ARGUMENT} pulls an image that the lock does not cover"
            self.fail([*keys, FRONTEND_ARGUMENT], message, "heredocs and RUN --mount work without it")

    def _input(self, keys: KeyPath, name: str, source: Source) -> None:
        if not re.fullmatch(r"\w[\w.+-]*", name) or name == "crates":
            self.fail(keys, f"{name!r} cannot name an input")
        if bool(source.git) == bool(source.url):
            self.fail(keys, f"input {name} needs exactly one of `git` and `url`")
        kind = "git" if source.git else "archive"
        if key := _first_among(msgspec.to_builtins(source), _KEYS_THAT_DO_NOT_APPLY[kind]):
            self.fail([*keys, key], f"`{key}` does not apply to the input {name}")
        self._source(keys, source)

    def _source(self, keys: KeyPath, source: Source) -> None:
        """Check a source, and put its hashes in lower case."""
        locations = {"git": source.git, "url": source.url}
        for key, location in locations.items():
            if location and NOT_AN_ADDRESS.search(location):
                self.fail([*keys, key], f"{location!r} is not a URL or a path")
        if isinstance(source, Component):
            locations["find-links"] = source.find_links
        for key, location in locations.items():
            if location and credential_in(key, without_credentials(location)):
                hint = "put it before the host, as in https://NAME:TOKEN@host/, which is left out of the lock"
                self.fail([*keys, key], f"`{key}` holds a credential, which would end up in the lock", hint)
        if source.ref is not None and not _GIT_REF.fullmatch(source.ref):
            self.fail([*keys, "ref"], f"{source.ref!r} is not a branch, tag or commit")
        if source.ref and COMMIT.fullmatch(source.ref.lower()):
            source.ref = source.ref.lower()
        if source.commit is not None:
            source.commit = source.commit.lower()
            if not COMMIT.fullmatch(source.commit):
                self.fail([*keys, "commit"], f"{source.commit!r} is not a full commit of 40 hex digits")
        if source.sha256 is not None:
            source.sha256 = source.sha256.lower().removeprefix("sha256:")
            if not re.fullmatch(r"[0-9a-f]{64}", source.sha256):
                self.fail([*keys, "sha256"], f"{source.sha256!r} is not a sha256 of 64 hex digits")

    def _requirement(self, keys: KeyPath, text: str) -> str:
        """Check a Python requirement, and return it with its name canonical."""
        if plain := _PLAIN_REQUIREMENT.fullmatch(text):
            return canonical(plain["name"]) + text[plain.end("name") :]
        from packaging.requirements import InvalidRequirement, Requirement

        try:
            requirement = Requirement(text)
        except InvalidRequirement as error:
            problem = str(error).splitlines()[0]
            self.fail(keys, f"{text!r} is not a Python requirement: {problem}", "write NAME==VERSION, or NAME>=VERSION")
        if not str(requirement).isprintable():
            self.fail(keys, f"{text!r} is not a Python requirement: it holds a control character")
        if requirement.url:
            self.fail(keys, f"{requirement.name} is given by URL", "make it a component, with `find-links` or `git`")
        requirement.name = canonical(requirement.name)
        return str(requirement)

    def _names(self, keys: KeyPath, names: list[str]) -> list[str]:
        for name in names:
            if not NAME.fullmatch(canonical(name)):
                self.fail(
                    keys, f"{name!r} is not the name of one distribution", 'write ["one", "other"], with no version'
                )
        return [canonical(name) for name in names]

    def _apt(self, keys: KeyPath, packages: list[str]) -> list[str]:
        """Check system packages, and return them with their names in lower case."""
        checked = []
        for typed in packages:
            name, equals, version = typed.partition("=")
            package = name.lower() + equals + version
            if not _APT_PACKAGE.fullmatch(package):
                self.fail(keys, f"{package!r} is not the name of a system package")
            checked.append(package)
        return checked

    def _variables(self, keys: KeyPath, variables: dict[str, str]) -> None:
        for name, value in variables.items():
            if not VARIABLE.fullmatch(name) or "\0" in value:
                self.fail([*keys, name], f"{name!r} cannot be a variable")
            if credential_in(name, value):
                hint = "pass it when the container starts, by name: `imagebuilder run -e NAME`"
                self.fail([*keys, name], f"{name} holds a credential, which would end up in the lock", hint)

    def _needs(self, target: Target) -> None:
        for name, component in target.components.items():
            for other in component.needs:
                if other not in target.components:
                    message = f"{name} needs {other}, which is not a component"
                    self.fail(["components", name, "needs"], message, suggest(other, target.components))
        try:
            graphlib.TopologicalSorter({name: c.needs for name, c in target.components.items()}).prepare()
        except graphlib.CycleError as error:
            circle = error.args[1]
            self.fail(["components", circle[0], "needs"], f"`needs` goes in a circle: {' → '.join(circle)}")

    def _prebuilt(self, target: Target) -> None:
        additions = msgspec.to_builtins(target).keys() & _KEYS_THAT_CHANGE_THE_BASE
        additions |= {name for name, c in target.components.items() if c.kind != "base" or c.patches}
        if additions:
            message = f"a prebuilt image cannot be changed, and the target asks for {', '.join(sorted(additions))}"
            self.fail(["prebuilt"], message, "drop `prebuilt = true` to build on top of it")


def _in_lower_case(value: object) -> object:
    """Return a text, or the texts of a table, in lower case."""
    if isinstance(value, dict):
        return {key: _in_lower_case(item) for key, item in value.items()}
    if isinstance(value, str):
        return value.lower()
    return value


def _parents(file: TomlFile, extends: object) -> Iterator[Path]:
    """Yield the files that the value of `extends` names."""
    if isinstance(extends, str):
        extends = [extends]
    if not isinstance(extends, list) or not all(isinstance(name, str) for name in extends):
        raise BadInput(f"{file.locate(['extends'])}: `extends` takes a file name, or a list of them")
    for name in extends:
        parent = file.path.parent / f"{name.removesuffix('.toml')}.toml"
        if not parent.is_file():
            raise BadInput(f"{file.locate(['extends'])}: there is no {parent} to extend")
        yield parent


def _first_among(given: Iterable[str], keys: Collection[str]) -> str | None:
    return next((key for key in given if key in keys), None)


def _stripped(value: Any, keep: bool = False) -> Any:
    """Return data without the spaces around its values, but for those that are the user's own text."""
    if isinstance(value, dict):
        return {key: _stripped(item, keep or key in ("env", "build-args")) for key, item in value.items()}
    if isinstance(value, list):
        return [_stripped(item, keep) for item in value]
    if isinstance(value, str) and not keep:
        return value.strip()
    return value


def _make_way_for_variables(inherited: Any, own: Any, key: str = "") -> None:
    """Take out of `inherited` each variable whose new value must move down.

    A new value keeps the place of the one that it replaces, unless it uses a variable that comes
    after that.
    """
    if not (isinstance(inherited, dict) and isinstance(own, dict)):
        return
    if key not in ("env", "build-args"):
        for inner in own:
            _make_way_for_variables(inherited.get(inner), own[inner], inner)
        return
    above: set[str] = set()
    for name, text in own.items():
        if name in inherited and isinstance(text, str):
            places = list(inherited)
            if (names_in(text) & above) - set(places[: places.index(name)]):
                del inherited[name]
        above.add(name)


def _forget_replaced_sources(inherited: Any, own: dict[str, Any]) -> None:
    """Take out of the inherited components what was said of a source that `own` replaces."""
    if not isinstance(inherited, dict):
        return
    for name, table in own.items():
        below = inherited.get(name)
        if isinstance(below, dict) and isinstance(table, dict):
            for key in _outdated_keys(below, table):
                below.pop(key, None)


def _outdated_keys(below: dict[str, Any], table: dict[str, Any]) -> tuple[str, ...]:
    sources = table.keys() & {"git", "url", "wheel", "sdist", "from-base"}
    if sources - below.keys():  # It is of another kind now.
        return SOURCE_KEYS
    if sources or "ref" in table:
        # A commit or hash belongs to the source and ref that it was written beside.
        return ("commit", "sha256")
    return ()
