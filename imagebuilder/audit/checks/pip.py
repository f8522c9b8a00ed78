"""Python installs, by pip, uv or pipx: what is unpinned, nightly, or taken from a moving address."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from imagebuilder.audit.checks.downloads import judge_url
from imagebuilder.audit.checks.refs import judge_ref, written_ref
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
from imagebuilder.audit.shell.calls import INDEX_SETTINGS, Call, split_options, values_of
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
    call: Call
    installs: bool
    """False for `pip wheel` and `pip download`."""
    options: dict[str, list[Word]]
    targets: list[Word]
    requirements: list[Requirement]


def pip_installs(calls: list[Call]) -> list[Install]:
    found = []
    for call in calls:
        if call.program not in ("pip", "uv", "pipx"):
            continue
        options, operands = split_options(call.arguments, VALUED)
        if call.program == "uv":
            operands = operands[1:] if operands and operands[0].text in ("pip", "tool") else []
        action = operands[0].text if operands and not {"-h", "--help", "--dry-run"} & options.keys() else ""
        if action in ("install", "wheel", "download", "sync"):
            if action == "sync":
                options["-r"], operands = operands[1:], operands[:1]
            targets = operands[1:] + values_of(options, "-e", "--editable")
            requirements = [requirement for word in targets if (requirement := requirement_of(word))]
            found.append(Install(call, action in ("install", "sync"), options, targets, requirements))
    return found


def check_install(install: Install, find_file: FindFile) -> Iterator[AuditFinding]:
    call, options = install.call, install.options
    if "--require-hashes" in options or "--offline" in options:
        return
    yield from _check_addresses(install.targets)
    links = values_of(options, *LINKS) + call.environment("PIP_FIND_LINKS")
    if ("--no-index" in options or call.environment("PIP_NO_INDEX")) and not any("://" in link.text for link in links):
        return  # Only files that are already there can be installed.
    for word in install.targets:
        hidden = not requirement_of(word) and not IS_A_FILE.search(word.text)
        if hidden and not _NOT_A_REQUIREMENT.search(
            " ".join([spelled_out(word.text), *(name for name, _ in word.via)])
        ):
            yield finding("unknown", call.place, f"cannot tell what pip installs: {word.shown}", requirement=word.shown)

    constraints = values_of(options, *CONSTRAINTS) + call.environment("PIP_CONSTRAINT", "UV_CONSTRAINT")
    limits = [read_requirements(call, word, find_file) for word in constraints]
    pinned = {each.name for limit in limits if limit for each in limit.requirements if each.version}
    indexes = values_of(options, *INDEXES) + call.environment(*INDEX_SETTINGS) + links
    groups: list[tuple[list[Requirement], Word | None, list[Word]]] = [(install.requirements, None, indexes)]
    for word in values_of(options, *REQUIREMENTS):
        file = read_requirements(call, word, find_file)
        for missing in file.missing if file else [word]:
            message = f"cannot tell whether {missing.shown} pins its packages: it is not among these files"
            yield finding("unknown", word.place, message, file=missing.shown)
        if file:
            yield from _check_addresses(file.addresses)
            pinned |= file.constrained
            groups.append((file.requirements, word, indexes + file.indexes))
    pinned |= {each.name for requirements, _, _ in groups for each in requirements if each.version}

    for requirements, name, sources in groups:
        loose = [] if "--exclude-newer" in options else [each for each in requirements if each.name not in pinned]
        rolling = [word for word in sources if _NIGHTLY.search(word.text)]
        if nightly := _nightly(install, requirements, loose, rolling):
            how = f"from the rolling {_nightly_address(rolling[0])}" if rolling else "as the newest pre-release"
            yield _about("pip-nightly", f"installed {how}", nightly, name, rolling)
        if (loose := [each for each in loose if each not in nightly]) and None in limits:
            yield _about("unknown", "cannot tell whether a constraints file that is not here pins", loose, name, [])
        elif loose:
            yield _about("pip-unpinned", "no exact version", loose, name, [])


def _nightly(
    install: Install, every: list[Requirement], loose: list[Requirement], rolling: list[Word]
) -> list[Requirement]:
    """With a nightly index beside the usual one, only the packages that can come from it."""
    options = install.options
    addresses = " ".join(word.text for word in rolling).lower()
    allowed = rolling and any(word.text == "allow" for word in values_of(options, "--prerelease"))
    takes_any = (
        "--pre" in options or allowed or any(word in rolling for word in values_of(options, "-i", "--index-url"))
    )
    unpinned = [each for each in loose if takes_any or "nightly" in each.name or each.name in addresses]
    return unpinned + [
        each
        for each in (every if rolling else ())
        if each.version and (_NIGHTLY_VERSION.search(each.version) or f"/{each.name}/releases/" in addresses)
    ]


def _nightly_address(indexes: Word) -> str:
    """A variable may list several."""
    return next(indexes.with_text(text).shown for text in indexes.text.split() if _NIGHTLY.search(text))


def _about(
    rule: str, lead: str, requirements: list[Requirement], file: Word | None, related: list[Word]
) -> AuditFinding:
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
        if git := _GIT.search(word.text):
            found = judge_ref(written_ref(word, git[2]), git[1], word.place)
        elif (url := _URL.search(word.text)) and "#sha256=" not in word.text:
            found = judge_url(word.with_text(url[0]), word.place, "is installed")
        if found:
            yield found
