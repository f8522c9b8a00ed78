"""Checking what a recipe asks of its images, against targets and locks alone."""

from __future__ import annotations

import re
from collections.abc import Container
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
from imagebuilder.model.hardware import hardware_of
from imagebuilder.model.lock import Lock
from imagebuilder.model.lock_file import read_lock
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


class _Installed(NamedTuple):
    """What is known of a component or package of an image."""

    version: str | None = None
    commit: str | None = None
    version_is_guess: bool = False


@dataclass
class KnownImage:
    """An image as its target and lock describe it."""

    name: str
    planned: PlannedImage
    installed: dict[str, _Installed]
    is_complete: bool
    """Whether it has a lock with nothing pending, so that what is not listed is not there."""

    @property
    def has_gpus(self) -> bool:
        """Whether it is built for a GPU."""
        planned = self.planned
        return hardware_of(planned.hardware, planned.platform, planned.gpu_arch).vendor is not None

    def is_older(self, name: str, release: str) -> bool:
        """Return whether it is known to have a version of `name` from before this release."""
        version = self.installed.get(name, _Installed()).version
        try:
            return Version(version or "") < Version(release)
        except InvalidVersion:
            return False


class Images:
    """The images of one plan.

    A `lock_file` takes the place of the lock of the recipe's own target.
    """

    def __init__(self, project: Project, own_target: str, lock_file: Path | None) -> None:
        self.project = project
        self.own_target = own_target
        self.lock_file = lock_file
        self.unchecked: dict[str, None] = {}  # An ordered set of notes for the plan.
        self._known: dict[str, KnownImage] = {}

    def get(self, typed: str, asked_at: object = None) -> KnownImage:
        """Return the image of a target.

        `asked_at` is the recipe's value to blame if there is none.
        """
        if typed not in self._known:
            try:
                name = self.project.target_name(typed.strip())
            except BadInput as error:
                fail(asked_at, error.message, error.hint)
            self._known[typed] = self._read(name)
        return self._known[typed]

    def _read(self, name: str) -> KnownImage:
        if self.lock_file and name == self.own_target.strip().lower():
            given = read_lock(self.lock_file)
            self.project.target(name)  # Refuses a target that cannot be read, as for any other image.
            return _from_lock_alone(name, given)
        lock = self.project.lock(name)
        target = self.project.target(name)
        image = _from_target(name, target, lock)
        state = freshness(self.project, name, target, lock).state
        if state != "fresh":
            problem = state if lock else "missing"
            note = f"the lock of {name} is {problem}, so a run first needs `imagebuilder lock {name}`"
            self.unchecked[note] = None
        return image

    def check_need(self, image: KnownImage, need: ImageRequirement) -> None:
        """Refuse an image that lacks what a derived command or a connector needs."""
        if any(fnmatchcase(name, pattern) for pattern in need.names for name in image.installed):
            return
        wanted = need.names[0]
        where = where_of(need.asked_at) or image.name
        raise Refused(
            f"{where}: {need.what} needs {wanted}, which {image.name} lacks",
            hint=f"add [components.{wanted}] to locks/{image.name}.toml (`from-base = true` if the base has it)",
        )

    def check_requirement(self, image: KnownImage, name: str, wanted: str) -> None:
        """Refuse an image that does not meet one entry of `requires`.

        `wanted` is a version, a specifier, the start of a commit, or `*`. What an incomplete lock
        cannot answer is noted in `unchecked`.
        """
        where = where_of(name)
        installed = image.installed.get(canonical(name))
        if installed is None and image.is_complete:
            raise Refused(
                f"{where}: the recipe requires {name}, which the lock of {image.name} does not have",
                hint=f"make it a component (`from-base = true` if the base has it); {suggest(name, image.installed)}",
            )
        wanted = wanted.strip()
        if installed and wanted == "*":
            return
        if installed is None:
            installed = _Installed()

        if wanted == "*" or _COMMIT_PREFIX.fullmatch(wanted.lower()):
            specifiers = None
            found = installed.commit
        else:
            specifiers = _specifiers(name, wanted)
            found = installed.version

        requirement = f"{where}: the recipe requires {name} {wanted}, and the lock of {image.name}"
        if installed.version_is_guess and specifiers and not _holds_from(specifiers, str(found)):
            raise Refused(
                f"{requirement} cannot say: "
                f"{found} is counted from a far-away tag, so the code may be of any later release",
                hint=f"set the `version` of {name} in locks/{image.name}.toml, or require its commit",
            )
        if not found and not image.is_complete:
            note = f"{name} {wanted} is not checked, as the lock of {image.name} does not say yet"
            self.unchecked[note] = None
            return

        hint = f"correct the recipe, or change locks/{image.name}.toml and run `imagebuilder lock {image.name}`"
        if not found:
            kind = "version" if specifiers else "commit"
            raise Refused(f"{requirement} has no {kind} for it", hint=hint)
        if not _meets(found, wanted, specifiers):
            raise Refused(f"{requirement} has {found}", hint=hint)


def _specifiers(name: str, wanted: str) -> SpecifierSet:
    """Parse a specifier. A bare version asks for exactly that one."""
    text = wanted
    if not wanted.startswith(("=", "<", ">", "!", "~")):
        text = f"=={wanted}"
    try:
        return SpecifierSet(text)
    except InvalidSpecifier:
        hint = "write 1.2.3, '>=1.2', '*', or 7 to 40 hex digits"
        fail(name, f"{wanted!r} is no version, specifier or commit", hint)


def _meets(found: str, wanted: str, specifiers: SpecifierSet | None) -> bool:
    if specifiers:
        return _allows(specifiers, found)
    return found.startswith(wanted.lower())


def _allows(specifiers: SpecifierSet, found: str) -> bool:
    try:
        return specifiers.contains(Version(found), prereleases=True)
    except InvalidVersion:
        # What is no Python version has no order, so it can only be asked for exactly.
        return all(each.operator in ("==", "===") and each.version == found for each in specifiers)


def _holds_from(specifiers: SpecifierSet, version: str) -> bool:
    """Return whether this version and every later one are allowed."""
    are_lower_bounds = all(specifier.operator in (">", ">=") for specifier in specifiers)
    return are_lower_bounds and _allows(specifiers, version)


def _from_lock_alone(name: str, lock: Lock) -> KnownImage:
    installed: dict[str, _Installed] = {}
    _add_pins(installed, lock, components=lock.components)
    planned = _planned(lock)
    return KnownImage(name, planned, installed, is_complete=not lock.pending)


def _from_target(name: str, target: Target, lock: Lock | None) -> KnownImage:
    """Describe the image by its lock, and by its target where the lock is silent."""
    installed = {_distribution(requirement): _Installed() for requirement in target.packages}
    for key, component in target.components.items():
        if not component.build_only:
            declared = _Installed(_declared_version(component), component.commit)
            installed |= dict.fromkeys(_names(key, component), declared)
    if lock:
        _add_pins(installed, lock, components=target.components)
    planned = _planned(target)
    return KnownImage(name, planned, installed, is_complete=lock is not None and not lock.pending)


def _add_pins(installed: dict[str, _Installed], lock: Lock, components: Container[str]) -> None:
    """Add the lock's packages, and its pins of these components, each under both of its names."""
    installed |= {package.name: _Installed(package.version) for package in lock.packages}
    for key, pin in lock.installed().items():
        if key not in components:
            continue
        declared = _Installed()
        if lock.pending:
            declared = installed.get(key, declared)
        installed[key] = _Installed(
            version=pin.version or declared.version,
            commit=pin.commit or declared.commit,
            version_is_guess=pin.version_is_guess,
        )
        if pin.distribution:
            installed[pin.distribution] = installed[key]


def _planned(source: Target | Lock) -> PlannedImage:
    hardware = source.built_for
    env = {name: value.replace("${GPU_ARCH}", hardware.gpu_arch) for name, value in source.env.items()}
    return PlannedImage(hardware=hardware.name, platform=hardware.platform, gpu_arch=source.described_arch, env=env)


def _distribution(requirement: str) -> str:
    return canonical(re.split(r"[^\w.-]", requirement)[0])


def _names(key: str, component: Component) -> list[str]:
    """Return the names by which a recipe may ask for a component."""
    others = (component.wheel, component.sdist, component.distribution)
    return [key, *(_distribution(other) for other in others if isinstance(other, str))]


def _declared_version(component: Component) -> str | None:
    if component.version:
        return component.version
    exact = re.search(r"==\s*([\w.+!-]+)\s*(;|$)", component.wheel or component.sdist or "")
    if exact:
        return exact[1]
    return None
