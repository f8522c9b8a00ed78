"""Comparing the version that a config declares with what its script installs."""

from __future__ import annotations

import re

from imagebuilder.audit.checks.refs import COMMIT, SHORT_HASH
from imagebuilder.audit.findings import AuditFinding, finding
from imagebuilder.audit.scripts import Installed
from imagebuilder.audit.words import Word
from imagebuilder.common.text import canonical

# Where the distribution or the repository is not named like the component.
_ALSO_CALLED = {
    "mooncake": r"mooncake-transfer-engine(-.+)?",
    "vllm-router": r"router",
    "dynamo": r"ai-dynamo(-runtime)?",
    "dynamo-router": r"(ai-)?dynamo(-runtime)?",
}


def installs_of(component: str, installed: list[Installed]) -> list[Installed]:
    """Return the installs of this component, under any of its names."""
    name = canonical(component)
    other_names = _ALSO_CALLED.get(name, "$^")
    return [each for each in installed if each.name == name or re.fullmatch(other_names, each.name)]


def compare_version(component: str, declared: Word, installs: list[Installed], installer: str) -> AuditFinding | None:
    """Return a finding unless one of the installs is the declared version.

    One is enough, since a script may hold an arm for each version.
    """
    verdicts = [_agrees(declared.text, each) for each in installs]
    if True in verdicts:
        return None
    versions = [each.version for each in installs if each.version]
    written = " or ".join(dict.fromkeys(version.shown for version in versions)) or "no fixed version"
    related = [place for version in versions for place in (*version.sources, version.place)]
    values = {"component": component, "declared": declared.text, "installed": written}
    if None in verdicts:
        message = f"cannot tell whether {component} {declared.text} is what {installer} installs: {written}"
        return finding("unknown", declared.place, message, related, **values)
    message = f"{component} is declared as {declared.text}, but {installer} installs {written}"
    return finding("version-mismatch", declared.place, message, related, **values)


def _agrees(declared: str, install: Installed) -> bool | None:
    """Return whether the install is the declared version, or None if that cannot be told."""
    from packaging.version import InvalidVersion, Version

    if install.version is None or not install.version.known:
        return None
    actual = install.version.text
    if declared.removeprefix("source-") == actual.removeprefix("origin/"):
        return True
    hashes = [bool(COMMIT.fullmatch(text) or SHORT_HASH.fullmatch(text)) for text in (declared, actual)]
    if all(hashes):
        return declared.startswith(actual) or actual.startswith(declared)
    if any(hashes):
        return None
    try:
        wanted, got = Version(declared), Version(actual)
    except InvalidVersion:
        return None
    if wanted.local and got.local:
        return wanted == got
    # As for pip, a version without a local part such as +rocm7.2 stands for any build of it.
    return Version(wanted.public) == Version(got.public)
