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
    """One for each line that names a version, a ref or the GPU architecture."""
    statements: list[Statement] = []
    latest: dict[str, list[tuple[str, Statement]]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not (pair := _LINE.fullmatch(line.strip())):
            continue
        statement = Statement(line=number, key=pair[1].upper(), value=shown_value(pair[1], pair[2]))
        if statement.key == "GPU_ARCH":
            _judge_architecture(statement, architectures)
            subject = kind = statement.key
        elif named := _SUBJECT.fullmatch(statement.key):
            subject, kind = named.groups()
            _judge(statement, subject, kind, installed)
        else:
            continue
        for earlier_kind, earlier in latest.get(subject, [])[-8:]:
            # A version and a commit side by side describe one build.
            earlier.superseded |= earlier_kind == kind or earlier_kind == "BRANCH" or kind == "REPIN"
        latest.setdefault(subject, []).append((kind, statement))
        statements.append(statement)
    return statements


def _judge_architecture(statement: Statement, architectures: Collection[str]) -> None:
    plain = sorted({name.partition(":")[0] for name in architectures})
    statement.found = " ".join(plain) or "no GPU code"
    stated = set(re.findall(r"\w+", statement.value))
    if stated and stated <= set(plain):
        statement.state = "agrees"
    elif plain and any(name.startswith("gfx") for name in stated) and not any("generic" in name for name in plain):
        statement.state = "disagrees"  # NVIDIA's rules let code for one architecture run on another.


def _judge(statement: Statement, subject: str, kind: str, installed: Mapping[str, Distribution]) -> None:
    names = _DISTRIBUTIONS.get(subject, (canonical(subject),))
    distribution = next((installed[name] for name in names if name in installed), None)
    words = statement.value.partition(" ")[0].split("@")
    if distribution is None:
        if subject in _DISTRIBUTIONS and words[-1].lower() not in ("", "none"):
            statement.state, statement.found = "disagrees", "not installed"
        return
    seen = distribution.commit_seen()
    statement.distribution = distribution.name
    statement.found = distribution.version + (f" ({seen})" if seen and seen not in distribution.version else "")
    is_version = kind in ("VERSION", "REPIN")
    commit = None if is_version else re.fullmatch(r"[0-9a-f]{7,40}", words[-1].lower())
    if commit and seen:
        statement.state = "agrees" if commit[0].startswith(seen) or seen.startswith(commit[0]) else "disagrees"
    elif ref := next((word for word in words[-2:] if re.fullmatch(r"v?\d+\.\d+\S*", word)), None):
        state = _compare_versions(ref, distribution.version, exactly=is_version)
        statement.state = "unconfirmed" if commit and state == "agrees" else state


def _compare_versions(stated: str, installed: str, *, exactly: bool) -> State:
    try:
        said, found = Version(stated), Version(installed)
    except InvalidVersion:
        return "agrees" if stated == installed else "unconfirmed"
    if said == (found if said.local else Version(found.public)):
        return "agrees"
    # A build of a tag may call itself a pre-release of it, and `v1.2` may be a branch.
    related = found.release[: len(said.release)] == said.release
    return "unconfirmed" if related and not exactly else "disagrees"
