"""Python installs, by pip, uv or pipx: what is unpinned, nightly, or taken from a moving address."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from imagebuilder.audit.checks.downloads import check_url
from imagebuilder.audit.checks.refs import check_ref, written_ref
from imagebuilder.audit.checks.requirements import (
    CONSTRAINTS,
    INDEXES,
    IS_A_FILE,
    LINKS,
    REQUIREMENTS,
    VALUED,
    FindFile,
    Requirement,
    read_requirements,
    requirement_of,
)
from imagebuilder.audit.findings import AuditFinding, finding, listed
from imagebuilder.audit.shell.calls import INDEX_SETTINGS, Call, Options, split_options, values_of
from imagebuilder.audit.words import Word, spelled_out

_GIT = re.compile(r"git\+((?:\w+://(?:[^/@]+@)?)?[^@#\s]+)(?:@([^#\s]+))?")
_URL = re.compile(r"https?://\S+")
_NIGHTLY = re.compile(r"(?i)nightl")
_NIGHTLY_VERSION = re.compile(r"dev|(a|b|rc|\+.*)20\d{6}")
_NOT_A_REQUIREMENT = re.compile(
    r"(?i)flag|(?<!x)args?\b|opt(ion)?s?\b|index|\b(ls|find|realpath) |wh(ee)?l|dir\b|path|root"
)


@dataclass
class Install:
    """One call that installs, builds or downloads Python packages."""

    call: Call
    installs: bool
    """False for `pip wheel` and `pip download`."""
    options: Options
    targets: list[Word]
    requirements: list[Requirement]


class _Group(NamedTuple):
    """The requirements of the command line, or of one file, and where they can come from."""

    requirements: list[Requirement]
    file: Word | None
    indexes: list[Word]


def pip_installs(calls: list[Call]) -> list[Install]:
    """Return the installs among these calls."""
    installs = [_install(call) for call in calls if call.program in ("pip", "uv", "pipx")]
    return [install for install in installs if install]


def _install(call: Call) -> Install | None:
    options, operands = split_options(call.arguments, VALUED)
    if call.program == "uv":
        if not operands or operands[0].text not in ("pip", "tool"):
            return None
        operands = operands[1:]
    if not operands or {"-h", "--help", "--dry-run"} & options.keys():
        return None
    action, *targets = operands
    if action.text not in ("install", "wheel", "download", "sync"):
        return None
    if action.text == "sync":  # Its operands are requirement files.
        options["-r"] = targets
        targets = []
    targets += values_of(options, "-e", "--editable")
    requirements = [each for each in map(requirement_of, targets) if each]
    return Install(call, action.text in ("install", "sync"), options, targets, requirements)


def check_install(install: Install, find_file: FindFile) -> Iterator[AuditFinding]:
    """Report what one install leaves open."""
    call, options = install.call, install.options
    if "--require-hashes" in options or "--offline" in options:
        return
    yield from _check_addresses(install.targets)
    links = values_of(options, *LINKS) + call.environment("PIP_FIND_LINKS")
    if ("--no-index" in options or call.environment("PIP_NO_INDEX")) and not any("://" in link.text for link in links):
        return  # Only files that are already there can be installed.
    for word in filter(_may_hide_a_requirement, install.targets):
        message = f"cannot tell what pip installs: {word.shown}"
        yield finding("unknown", call.place, message, requirement=word.shown)

    constraints = values_of(options, *CONSTRAINTS) + call.environment("PIP_CONSTRAINT", "UV_CONSTRAINT")
    limits = [read_requirements(call, word, find_file) for word in constraints]
    pinned = {each.name for limit in limits if limit for each in limit.requirements if each.version}
    indexes = values_of(options, *INDEXES) + call.environment(*INDEX_SETTINGS) + links
    groups = [_Group(install.requirements, None, indexes)]
    for word in values_of(options, *REQUIREMENTS):
        file = read_requirements(call, word, find_file)
        absent = file.missing if file else [word]
        for missing in absent:
            message = f"cannot tell whether {missing.shown} pins its packages: it is not among these files"
            yield finding("unknown", word.place, message, file=missing.shown)
        if file:
            yield from _check_addresses(file.addresses)
            pinned |= file.constrained
            groups.append(_Group(file.requirements, word, indexes + file.indexes))
    pinned |= {each.name for group in groups for each in group.requirements if each.version}

    for group in groups:
        yield from _check_group(install, group, pinned, lacks_constraints=None in limits)


def _may_hide_a_requirement(word: Word) -> bool:
    """Return whether a word is unreadable, and not named like options or a file."""
    if requirement_of(word) or IS_A_FILE.search(word.text):
        return False
    variables = [name for name, _ in word.via]
    return not _NOT_A_REQUIREMENT.search(" ".join([spelled_out(word.text), *variables]))


def _check_group(
    install: Install, group: _Group, pinned: set[str], *, lacks_constraints: bool
) -> Iterator[AuditFinding]:
    loose = []
    if "--exclude-newer" not in install.options:
        loose = [each for each in group.requirements if each.name not in pinned]
    rolling = [word for word in group.indexes if _NIGHTLY.search(word.text)]
    nightly = _nightly(install, group.requirements, loose, rolling)
    if nightly:
        how = "as the newest pre-release"
        if rolling:
            how = f"from the rolling {_nightly_address(rolling[0])}"
        yield _about("pip-nightly", f"installed {how}", nightly, group.file, rolling)
    loose = [each for each in loose if each not in nightly]
    if loose and lacks_constraints:
        lead = "cannot tell whether a constraints file that is not here pins"
        yield _about("unknown", lead, loose, group.file, [])
    elif loose:
        yield _about("pip-unpinned", "no exact version", loose, group.file, [])


def _nightly(
    install: Install, every: list[Requirement], loose: list[Requirement], rolling: list[Word]
) -> list[Requirement]:
    """Return the requirements that get a nightly build.

    With a nightly index beside the usual one, these are only the packages that can come from it.
    """
    options = install.options
    addresses = " ".join(word.text for word in rolling).lower()
    allowed = rolling and any(word.text == "allow" for word in values_of(options, "--prerelease"))
    is_main_index = any(word in rolling for word in values_of(options, "-i", "--index-url"))
    takes_any = "--pre" in options or allowed or is_main_index
    nightly = [each for each in loose if takes_any or "nightly" in each.name or each.name in addresses]
    if not rolling:
        return nightly
    for each in every:
        if each.version and (_NIGHTLY_VERSION.search(each.version) or f"/{each.name}/releases/" in addresses):
            nightly.append(each)
    return nightly


def _nightly_address(indexes: Word) -> str:
    """Return the nightly address, of the several that a variable may list."""
    return next(indexes.with_text(text).shown for text in indexes.text.split() if _NIGHTLY.search(text))


def _about(
    rule: str, lead: str, requirements: list[Requirement], file: Word | None, related: list[Word]
) -> AuditFinding:
    """Make one finding about several requirements."""
    written = list(dict.fromkeys(each.word.shown.partition(";")[0].replace(" ", "") for each in requirements))
    first = requirements[0].word
    places = [first.place, *first.sources, *(word.place for word in related)]
    if file is None:
        return finding(rule, first.place, f"{lead}: {listed(written)}", places, packages=" ".join(written))
    message = f"{lead}: {listed(written)} (in {posixpath.basename(file.shown)})"
    return finding(rule, file.place, message, places, file=file.shown, packages=" ".join(written))


def _check_addresses(words: list[Word]) -> Iterator[AuditFinding]:
    for word in words:
        found = None
        url = _URL.search(word.text)
        if git := _GIT.search(word.text):
            found = check_ref(written_ref(word, git[2]), git[1], word.place)
        elif url and "#sha256=" not in word.text:
            found = check_url(word.with_text(url[0]), word.place, "is installed")
        if found:
            yield found
