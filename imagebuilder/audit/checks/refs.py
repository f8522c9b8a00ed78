"""Checking git references by how they are spelled: without a network there is nobody to ask."""

from __future__ import annotations

import re

from imagebuilder.audit.findings import AuditFinding, Place, finding
from imagebuilder.audit.words import Word, shown

COMMIT = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")
# Eight digits that start like a year are a date, which is a usual name for a tag.
SHORT_HASH = re.compile(r"(?!20\d{6}$)[0-9a-f]{6,39}")
_TAG = re.compile(r"(refs/)?tags/.+|v?\d+|([A-Za-z]+[-_])?v?\d+\.\d+[\w.+-]*")
_CALLED = {"git-tag": "the tag", "git-short-hash": "the short hash", "git-branch": "the moving name"}
_NAMES_A_REF = re.compile(r"(?i)(ref|branch|tag|commit|version|sha|rev)$")
_BRANCH_WITH_A_VERSION = re.compile(r"(?i)^(releases?|branch|stable|dev)[-_]|[.-]x$|[-_](dev|branch|main)$")


def repository_name(url: str) -> str:
    """Return the last part of a repository's address, for a message."""
    return shown(url.rstrip("/").removesuffix(".git").rpartition("/")[2])


def written_ref(address: Word, ref: str | None) -> Word | None:
    """Return the reference inside an address, placed where its variable is set if it has one."""
    if not ref:
        return None
    named = [place for name, place in address.via if _NAMES_A_REF.search(name)]
    if named:
        return Word(ref, named[-1], address.via)
    return address.with_text(ref)


def check_ref(ref: Word | None, url: str, used: Place) -> AuditFinding | None:
    """Return a finding unless the reference is a full commit. None stands for the default branch."""
    name = repository_name(url) or "the repository"
    if ref is None:
        ref = Word("", used)
    if not ref.text:
        message = f"{name} is taken from its default branch, and no checkout of a commit follows"
        return finding("git-branch", used, message, ref.sources, repository=shown(url), ref="")
    if COMMIT.fullmatch(ref.text.removesuffix("^{commit}")):
        return None
    values = {"repository": shown(url), "ref": ref.shown}
    rule = _rule_for(ref)
    if rule == "unknown":
        message = f"cannot tell whether {name} is checked out at a commit: {ref.shown}"
        return finding(rule, used, message, (), **values)
    message = f"{name} is taken at {_CALLED[rule]} {ref.shown}"
    if ref.via:
        variable, set_at = ref.via[-1]
        if set_at == ref.place:
            message += f" ({variable})"
    return finding(rule, ref.place, message, [used, *ref.sources], **values)


def _rule_for(ref: Word) -> str:
    """Return the rule for a reference that is not a full commit."""
    if ref.text.startswith(("refs/tags/", "tags/")):
        return "git-tag"
    if not ref.known and ref.text.startswith("v"):
        return "git-tag"
    if not ref.known and not ref.text.startswith(("origin/", "pull/", "refs/", "release")):
        return "unknown"
    if SHORT_HASH.fullmatch(ref.text):
        return "git-short-hash"
    if _TAG.fullmatch(ref.text) and not _BRANCH_WITH_A_VERSION.search(ref.text):
        return "git-tag"
    return "git-branch"
