"""Git references, judged by how they are spelled: without a network there is nobody to ask."""

from __future__ import annotations

import re

from imagebuilder.audit.findings import AuditFinding, Place, finding
from imagebuilder.audit.words import Word, shown

COMMIT = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")
# Eight digits that start like a year are a date, which is a usual name for a tag.
SHORT_HASH = re.compile(r"(?!20\d{6}$)[0-9a-f]{6,39}")
_TAG = re.compile(r"(refs/)?tags/.+|v?\d+|([A-Za-z]+[-_])?v?\d+\.\d+[\w.+-]*")
_NAMES_A_REF = re.compile(r"(?i)(ref|branch|tag|commit|version|sha|rev)$")
_BRANCH_WITH_A_VERSION = re.compile(r"(?i)^(releases?|branch|stable|dev)[-_]|[.-]x$|[-_](dev|branch|main)$")


def repository_name(url: str) -> str:
    return shown(url.rstrip("/").removesuffix(".git").rpartition("/")[2])


def written_ref(address: Word, ref: str | None) -> Word | None:
    """The reference inside an address, placed where its variable is set if it comes from one."""
    if not ref:
        return None
    named = [place for name, place in address.via if _NAMES_A_REF.search(name)]
    return Word(ref, named[-1] if named else address.place, address.via)


def judge_ref(ref: Word | None, url: str, used: Place) -> AuditFinding | None:
    """`ref` is None for the default branch."""
    name = repository_name(url) or "the repository"
    if ref is None or not ref.text:
        message = f"{name} is taken from its default branch, and no checkout of a commit follows"
        return finding("git-branch", used, message, ref.sources if ref else (), repository=shown(url), ref="")
    if COMMIT.fullmatch(ref.text.removesuffix("^{commit}")):
        return None
    related = [used, *ref.sources]
    values = {"repository": shown(url), "ref": ref.shown}
    origin = f" ({ref.via[-1][0]})" if ref.via and ref.via[-1][1] == ref.place else ""
    if ref.text.startswith(("refs/tags/", "tags/")) or (not ref.known and ref.text.startswith("v")):
        rule, what = "git-tag", "the tag"
    elif not ref.known and not ref.text.startswith(("origin/", "pull/", "refs/", "release")):
        return finding(
            "unknown", used, f"cannot tell whether {name} is checked out at a commit: {ref.shown}", (), **values
        )
    elif SHORT_HASH.fullmatch(ref.text):
        rule, what = "git-short-hash", "the short hash"
    elif _TAG.fullmatch(ref.text) and not _BRANCH_WITH_A_VERSION.search(ref.text):
        rule, what = "git-tag", "the tag"
    else:
        rule, what = "git-branch", "the moving name"
    return finding(rule, ref.place, f"{name} is taken at {what} {ref.shown}{origin}", related, **values)
