"""What an image's own versions.txt says, beside what its files show.

Vendors' bases write `MORI_BRANCH: v1.1.0`, and later steps append `MORI_REF=<ref>@<commit>`, `AITER_VERSION=0.1.19`,
`FLYDSL_REPIN=0.2.4 (remark)` or `VLLM_COMMIT=<commit>`, among lines of plain prose. Nothing removes a stale line.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Literal

import msgspec
from packaging.version import InvalidVersion, Version

from imagebuilder.common.credentials import shown_value
from imagebuilder.common.text import canonical
from imagebuilder.image.contents.distributions import Distribution

State = Literal["agrees", "disagrees", "unconfirmed"]

_LINE = re.compile(r"([A-Z][A-Z0-9_.]*)\s*[=:]\s*(.*)", re.IGNORECASE)
_COMMIT = re.compile(r"[0-9a-f]{7,40}")
_VERSION = re.compile(r"v?\d+\.\d+\S*")
_MAX_EARLIER_LINES = 8
_SUBJECT = re.compile(r"(.+?)_(BRANCH|REF|DECLARED_COMMIT|COMMIT|VERSION|REPIN)")
# Keys that always stand for a Python distribution, and the names that it goes by.
_DISTRIBUTIONS = {
    "PYTORCH": ("torch",),
    "PYTORCH_VISION": ("torchvision",),
    "PYTORCH_AUDIO": ("torchaudio",),
    "TRITON": ("triton", "triton-rocm", "pytorch-triton-rocm", "pytorch-triton"),
    "FA": ("flash-attn",),
    "AITER": ("amd-aiter", "aiter"),
    "MORI": ("amd-mori", "mori"),
    "DEEPEP": ("deep-ep",),
    "VLLM": ("vllm",),
    "LMCACHE": ("lmcache",),
    "FLYDSL": ("flydsl",),
}


class Statement(msgspec.Struct, kw_only=True):
    """One line of versions.txt, and whether the files bear it out."""

    line: int
    key: str
    value: str
    state: State = "unconfirmed"
    distribution: str | None = None
    found: str | None = None
    """What the files show."""
    superseded: bool = False
    """A later line speaks of the same thing."""


def check_statements(
    text: str, installed: Mapping[str, Distribution], architectures: Collection[str]
) -> list[Statement]:
    """Return a statement for each line that names a version, a ref or the GPU architecture."""
    statements: list[Statement] = []
    by_subject: dict[str, list[tuple[str, Statement]]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        pair = _LINE.fullmatch(line.strip())
        if pair is None:
            continue
        statement = Statement(line=number, key=pair[1].upper(), value=shown_value(pair[1], pair[2]))
        if statement.key == "GPU_ARCH":
            _check_architecture(statement, architectures)
            subject = kind = statement.key
        elif named := _SUBJECT.fullmatch(statement.key):
            subject, kind = named.groups()
            _check_distribution(statement, subject, kind, installed)
        else:
            continue
        for earlier_kind, earlier in by_subject.get(subject, [])[-_MAX_EARLIER_LINES:]:
            # A version and a commit side by side describe one build.
            if earlier_kind in (kind, "BRANCH") or kind == "REPIN":
                earlier.superseded = True
        by_subject.setdefault(subject, []).append((kind, statement))
        statements.append(statement)
    return statements


def _check_architecture(statement: Statement, architectures: Collection[str]) -> None:
    """Fill in whether the image has code for each GPU that the line names."""
    plain = sorted({name.partition(":")[0] for name in architectures})
    statement.found = " ".join(plain) or "no GPU code"
    stated = set(re.findall(r"\w+", statement.value))
    if stated and stated <= set(plain):
        statement.state = "agrees"
        return
    # NVIDIA's rules, and AMD's generic targets, let code for one architecture run on another.
    is_amd = any(name.startswith("gfx") for name in stated)
    has_generic_code = any("generic" in name for name in plain)
    if plain and is_amd and not has_generic_code:
        statement.state = "disagrees"


def _check_distribution(statement: Statement, subject: str, kind: str, installed: Mapping[str, Distribution]) -> None:
    """Fill in whether the installed distribution has the line's version or commit."""
    names = _DISTRIBUTIONS.get(subject, (canonical(subject),))
    distribution = next((installed[name] for name in names if name in installed), None)
    # The value is `ref` or `ref@commit`, perhaps with a remark after it.
    words = statement.value.partition(" ")[0].split("@")
    if distribution is None:
        if subject in _DISTRIBUTIONS and words[-1].lower() not in ("", "none"):
            statement.state = "disagrees"
            statement.found = "not installed"
        return
    seen = distribution.commit_seen()
    statement.distribution = distribution.name
    statement.found = distribution.version
    if seen and seen not in distribution.version:
        statement.found += f" ({seen})"

    is_version = kind in ("VERSION", "REPIN")
    last = words[-1].lower()
    names_a_commit = not is_version and _COMMIT.fullmatch(last)
    if names_a_commit and seen:
        statement.state = _compare_commits(last, seen)
        return
    version = next((word for word in words[-2:] if _VERSION.fullmatch(word)), None)
    if version is None:
        return
    statement.state = _compare_versions(version, distribution.version, exactly=is_version)
    if names_a_commit and statement.state == "agrees":  # The right version does not show the right commit.
        statement.state = "unconfirmed"


def _compare_commits(stated: str, seen: str) -> State:
    """Either may be only the start of a commit."""
    if stated.startswith(seen) or seen.startswith(stated):
        return "agrees"
    return "disagrees"


def _compare_versions(stated: str, installed: str, *, exactly: bool) -> State:
    """Compare a stated version, or with `exactly` off a tag or branch, with the installed version."""
    try:
        said, found = Version(stated), Version(installed)
    except InvalidVersion:
        if stated == installed:
            return "agrees"
        return "unconfirmed"
    if not said.local:
        found = Version(found.public)
    if said == found:
        return "agrees"
    # A build of a tag may call itself a pre-release of it, and `v1.2` may be a branch.
    related = found.release[: len(said.release)] == said.release
    if related and not exactly:
        return "unconfirmed"
    return "disagrees"
