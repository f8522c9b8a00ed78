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
    """The base's Python, as far as it matters for choosing packages."""

    def __init__(self, layout: PythonLayout, platform: str) -> None:
        self.version = layout.version
        self.minor = Version(layout.version).minor
        self._machine = MACHINES[platform]
        self._musl = layout.libc == "musl"
        self._glibc = 17  # The minor version, as in 2.17.
        if layout.libc.startswith("glibc"):
            self._glibc = int(layout.libc.rpartition(".")[2])

    @property
    def uv_platform(self) -> str:
        """The nearest platform that uv knows."""
        if self._musl:
            return f"{self._machine}-unknown-linux-musl"
        minor = max((known for known in _UV_GLIBC_MINORS if known <= self._glibc), default=17)
        return f"{self._machine}-manylinux_2_{minor}"

    def applies(self, requirement: Requirement, extra: str = "") -> bool:
        """Return whether a requirement's marker holds for this Python."""
        environment = {
            "python_full_version": self.version,
            "implementation_version": self.version,
            "platform_release": "0",
            "platform_version": "0",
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
        """Return how well a wheel fits, where lower is better, or None if it does not run here."""
        # An index's page has thousands of wheels with a few dozen endings, and most do not run here.
        ending = "-".join(filename.rsplit("-", 3)[1:])
        if ending not in self._ranks_by_ending:
            self._ranks_by_ending[ending] = self._rank_of_ending(ending)
        rank = self._ranks_by_ending[ending]
        if rank is not None:
            try:
                parse_wheel_filename(filename)
            except (InvalidWheelFilename, InvalidVersion):
                return None
        return rank

    def _rank_of_ending(self, ending: str) -> int | None:
        try:
            offered = parse_wheel_filename(f"any-0-{ending}")[3]
        except InvalidWheelFilename:
            return None
        return min((self._ranks[tag] for tag in offered if tag in self._ranks), default=None)

    @cached_property
    def _ranks_by_ending(self) -> dict[str, int | None]:
        return {}

    @cached_property
    def _ranks(self) -> dict[tags.Tag, int]:
        platforms = [f"{family}_{self._machine}" for family in (*self._libc_families(), "linux")]
        version = (3, self.minor)
        abi = f"cp3{self.minor}"
        best_first = [*tags.cpython_tags(version, [abi], platforms), *tags.compatible_tags(version, abi, platforms)]
        ranks: dict[tags.Tag, int] = {}
        for rank, tag in enumerate(best_first):
            ranks.setdefault(tag, rank)
        return ranks

    def _libc_families(self) -> list[str]:
        """Return the manylinux or musllinux tags that this libc can run, newest first."""
        if self._musl:
            return ["musllinux_1_2", "musllinux_1_1"]
        families = []
        for minor in range(self._glibc, 4, -1):
            families.append(f"manylinux_2_{minor}")
            if minor in _OLD_MANYLINUX:
                families.append(_OLD_MANYLINUX[minor])
        return families


def requirements(lines: list[str]) -> list[Requirement]:
    """Return the requirements that parse.

    Old packages in a base have some that do not, and that must not block anyone.
    """
    parsed = []
    for line in lines:
        try:
            parsed.append(Requirement(line))
        except InvalidRequirement:
            continue
    # An escape in a marker can spell a line end, after which the resolver would read an option.
    return [requirement for requirement in parsed if not requirement.marker or str(requirement.marker).isprintable()]


def satisfies(version: str | None, requirement: Requirement) -> bool:
    """Return whether a version, which may be a pre-release, meets the requirement."""
    if version is None:
        return False
    if not requirement.specifier:
        return True
    return valid_version(version) and requirement.specifier.contains(version, prereleases=True)


def valid_version(text: str) -> bool:
    """Return whether the text is a version by PEP 440."""
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def same_version(one: str | None, other: str | None) -> bool:
    """Return whether two versions differ at most in spelling. The local part counts."""
    if one is None or other is None or not (valid_version(one) and valid_version(other)):
        return one == other
    return Version(one) == Version(other)
