"""What a recipe asks of its images, checked against targets and locks alone."""

from __future__ import annotations

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from imagebuilder.common.errors import BadInput, Refused, suggest
from imagebuilder.common.text import canonical
from imagebuilder.common.yaml import fail, where_of
from imagebuilder.model.freshness import freshness
from imagebuilder.model.hardware import HARDWARE
from imagebuilder.model.lock import Lock, read_lock
from imagebuilder.model.plan import PlannedImage
from imagebuilder.model.project import Project
from imagebuilder.model.target import Component, Target

_COMMIT_PREFIX = re.compile(r"[0-9a-f]{7,40}")


class ImageRequirement(NamedTuple):
    """Something that a derived command or connector cannot work without."""

    what: str
    names: tuple[str, ...]
    """Patterns for a component or package; any one will do."""
    asked_at: object = None


class _Held(NamedTuple):
    version: str | None
    commit: str | None = None
    version_is_guess: bool = False


@dataclass
class KnownImage:
    name: str
    planned: PlannedImage
    held: dict[str, _Held]
    is_complete: bool

    @property
    def has_gpus(self) -> bool:
        return HARDWARE[self.planned.hardware].vendor is not None


class Images:
    def __init__(self, project: Project, own_target: str, lock_file: Path | None) -> None:
        self.project = project
        self.own_target = own_target
        self.lock_file = lock_file
        self.unchecked: dict[str, None] = {}
        self._known: dict[str, KnownImage] = {}

    def get(self, typed: str, asked_at: object = None) -> KnownImage:
        if typed not in self._known:
            try:
                name = self.project.target_name(typed.strip())
            except BadInput as error:
                fail(asked_at, error.message, error.hint)
            is_own = name == self.own_target.strip().lower()
            lock = read_lock(self.lock_file) if self.lock_file and is_own else self.project.lock(name)
            target, lock_alone = self.project.target(name), bool(self.lock_file and is_own)
            self._known[typed] = _describe(name, target, lock, lock_alone)
            state = "fresh" if lock_alone else freshness(self.project, name, target, lock).state
            if state != "fresh":
                problem = state if lock else "missing"
                self.unchecked[f"the lock of {name} is {problem}, so a run first needs `imagebuilder lock {name}`"] = (
                    None
                )
        return self._known[typed]

    def check_need(self, image: KnownImage, need: ImageRequirement) -> None:
        if not any(fnmatchcase(name, pattern) for pattern in need.names for name in image.held):
            wanted = need.names[0]
            raise Refused(
                f"{where_of(need.asked_at) or image.name}: {need.what} needs {wanted}, which {image.name} lacks",
                hint=f"add [components.{wanted}] to locks/{image.name}.toml (`from-base = true` if the base has it)",
            )

    def check_requirement(self, image: KnownImage, name: str, wanted: str) -> None:
        where = where_of(name)
        held = image.held.get(canonical(name))
        if held is None and image.is_complete:
            raise Refused(
                f"{where}: the recipe requires {name}, which the lock of {image.name} does not have",
                hint=f"make it a component (`from-base = true` if the base has it); {suggest(name, image.held)}",
            )
        wanted = wanted.strip()
        specifiers = None if wanted == "*" or _COMMIT_PREFIX.fullmatch(wanted.lower()) else _specifiers(name, wanted)
        if held and wanted == "*":
            return
        if held and held.version_is_guess and specifiers and not _holds_from(specifiers, str(held.version)):
            raise Refused(
                f"{where}: the recipe requires {name} {wanted}, and the lock of {image.name} cannot say: "
                f"{held.version} is counted from a far-away tag, so the code may be of any later release",
                hint=f"set the `version` of {name} in locks/{image.name}.toml, or require its commit",
            )
        found = held and (held.commit if specifiers is None else held.version)
        if not found and not image.is_complete:
            self.unchecked[f"{name} {wanted} is not checked, as the lock of {image.name} does not say yet"] = None
        elif not found or not (_allows(specifiers, found) if specifiers else found.startswith(wanted.lower())):
            has = found or f"no {'version' if specifiers else 'commit'} for it"
            raise Refused(
                f"{where}: the recipe requires {name} {wanted}, and the lock of {image.name} has {has}",
                hint=f"correct the recipe, or change locks/{image.name}.toml and run `imagebuilder lock {image.name}`",
            )


def _specifiers(name: str, wanted: str) -> SpecifierSet:
    try:
        return SpecifierSet(wanted if wanted.startswith(tuple("=<>!~")) else f"=={wanted}")
    except InvalidSpecifier:
        fail(name, f"{wanted!r} is no version, specifier or commit", "write 1.2.3, '>=1.2', '*', or 7 to 40 hex digits")


def _allows(specifiers: SpecifierSet, found: str) -> bool:
    try:
        return specifiers.contains(Version(found), prereleases=True)
    except InvalidVersion:
        return all(specifier.operator in ("==", "===") and specifier.version == found for specifier in specifiers)


def _holds_from(specifiers: SpecifierSet, version: str) -> bool:
    """Whether this version and every later one are allowed."""
    return all(specifier.operator in (">", ">=") for specifier in specifiers) and _allows(specifiers, version)


def _describe(name: str, target: Target, lock: Lock | None, lock_alone: bool) -> KnownImage:
    """Where the lock is silent, what the target pins stands in."""
    held: dict[str, _Held] = {}
    if not lock_alone:
        held |= {_distribution(requirement): _Held(None) for requirement in target.packages}
        for key, component in target.components.items():
            if not component.build_only:
                held |= dict.fromkeys(_names(key, component), _Held(_declared_version(component), component.commit))
    if lock:
        held |= {package.name: _Held(package.version) for package in lock.packages}
        for key, pin in lock.installed().items():
            if lock_alone or key in target.components:
                declared = held.get(key, _Held(None)) if lock.pending else _Held(None)
                pinned = _Held(pin.version or declared.version, pin.commit or declared.commit, pin.version_is_guess)
                held |= dict.fromkeys(filter(None, (key, pin.distribution)), pinned)
    if lock and lock_alone:
        planned = PlannedImage(hardware=lock.hardware, platform=lock.platform, env=lock.env)
    else:
        platform = target.platform or HARDWARE[target.hardware].platform
        planned = PlannedImage(hardware=target.hardware, platform=platform, env=target.env)
    gpu_arch = HARDWARE[planned.hardware].gpu_arch
    planned.env = {variable: value.replace("${GPU_ARCH}", gpu_arch) for variable, value in planned.env.items()}
    return KnownImage(name, planned, held, is_complete=lock is not None and not lock.pending)


def _distribution(requirement: str) -> str:
    return canonical(re.split(r"[^\w.-]", requirement)[0])


def _names(key: str, component: Component) -> list[str]:
    others = (component.wheel, component.sdist, component.distribution)
    return [key, *(_distribution(other) for other in others if isinstance(other, str))]


def _declared_version(component: Component) -> str | None:
    exact = re.search(r"==\s*([\w.+!-]+)\s*(;|$)", component.wheel or component.sdist or "")
    return component.version or (exact[1] if exact else None)
