"""What the base's Python accepts: environment markers and wheel tags."""

from __future__ import annotations

from functools import cached_property

from packaging import tags
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from imagebuilder.model.hardware import MACHINES
from imagebuilder.model.lock import PythonLayout

_OLD_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_UV_GLIBC_MINORS = (17, 28, *range(31, 41))


class Interpreter:
    def __init__(self, layout: PythonLayout, platform: str) -> None:
        self.version = layout.version
        self.minor = Version(layout.version).minor
        self._machine = MACHINES[platform]
        self._musl = layout.libc == "musl"
        self._glibc = int(layout.libc.rpartition(".")[2]) if layout.libc.startswith("glibc") else 17

    @property
    def uv_platform(self) -> str:
        if self._musl:
            return f"{self._machine}-unknown-linux-musl"
        minor = max((known for known in _UV_GLIBC_MINORS if known <= self._glibc), default=17)
        return f"{self._machine}-manylinux_2_{minor}"

    def applies(self, requirement: Requirement, extra: str = "") -> bool:
        environment = {
            **dict.fromkeys(("python_full_version", "implementation_version"), self.version),
            **dict.fromkeys(("platform_release", "platform_version"), "0"),
            "python_version": f"3.{self.minor}",
            "implementation_name": "cpython",
            "platform_python_implementation": "CPython",
            "os_name": "posix",
            "sys_platform": "linux",
            "platform_system": "Linux",
            "platform_machine": self._machine,
            "extra": extra,
        }
        return requirement.marker is None or requirement.marker.evaluate(environment)

    def rank(self, filename: str) -> int | None:
        """Lower is a closer fit. None if the wheel does not run here."""
        try:
            offered = parse_wheel_filename(filename)[3]
        except (InvalidWheelFilename, InvalidVersion):
            return None
        return min((self._ranks[tag] for tag in offered if tag in self._ranks), default=None)

    @cached_property
    def _ranks(self) -> dict[tags.Tag, int]:
        families = ["musllinux_1_2", "musllinux_1_1"] if self._musl else []
        for minor in () if self._musl else range(self._glibc, 4, -1):
            families += filter(None, (f"manylinux_2_{minor}", _OLD_MANYLINUX.get(minor)))
        platforms = [f"{family}_{self._machine}" for family in (*families, "linux")]
        version, abi = (3, self.minor), f"cp3{self.minor}"
        ordered = [*tags.cpython_tags(version, [abi], platforms), *tags.compatible_tags(version, abi, platforms)]
        return {tag: rank for rank, tag in reversed(list(enumerate(ordered)))}


def requirements(lines: list[str]) -> list[Requirement]:
    """Those that parse. Old packages in a base have some that do not, and that must not block anyone."""
    parsed = []
    for line in lines:
        try:
            parsed.append(Requirement(line))
        except InvalidRequirement:
            continue
    # An escape in a marker can spell a line end, after which the resolver would read an option.
    return [requirement for requirement in parsed if not requirement.marker or str(requirement.marker).isprintable()]


def satisfies(version: str | None, requirement: Requirement) -> bool:
    if version is None:
        return False
    return not requirement.specifier or (valid_version(version) and requirement.specifier.contains(version, True))


def valid_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def same_version(one: str | None, other: str | None) -> bool:
    """The whole version, local part included; only its spelling may differ."""
    if one is None or other is None or not (valid_version(one) and valid_version(other)):
        return one == other
    return Version(one) == Version(other)
