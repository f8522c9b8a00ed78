"""Resolving a git ref to a commit, and pinning that commit's submodules."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterator
from typing import Literal

from packaging.version import Version

from imagebuilder.common.credentials import without_credentials
from imagebuilder.common.errors import BadInput, Refused, Unavailable, suggest
from imagebuilder.common.text import COMMIT
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.lock.git.scm_version import version_of_tag
from imagebuilder.model.lock import GitPin, SubmodulePin
from imagebuilder.model.target import Component, Source
from imagebuilder.store.records import Record

MAX_SUBMODULE_DEPTH = 8

_SUBMODULES = Record("submodules", dict[str, tuple[str, str]])


def known_pin(source: Source) -> GitPin:
    """Return what the target alone says of a repository."""
    assert source.git
    pin = GitPin(url=without_credentials(source.git), ref=source.ref, commit=source.commit or None)
    if source.ref and COMMIT.fullmatch(source.ref):
        pin.ref_kind = "commit"
        if pin.commit is None:
            pin.commit = source.ref
    return pin


def resolve_ref(
    upstream: Upstream,
    what: str,
    source: Source,
    earlier: GitPin | None,
    *,
    follow: bool,
) -> GitPin:
    """Return a pin with the ref's kind and commit.

    With `follow`, a tag pattern gives its newest tag.
    """
    pin = known_pin(source)
    if pin.ref_kind == "commit":
        if pin.commit != pin.ref:
            raise BadInput(
                f"{what}: `ref` and `commit` name different commits",
                hint="keep one of them",
            )
        return pin

    refs = upstream.refs(what, pin.url)
    if follow and isinstance(source, Component) and source.follow and not source.commit:
        pin.ref = newest_tag(what, refs, source.follow)
    name = pin.ref or "HEAD"
    full_name = full_name_of(what, name, refs)
    if full_name is None:
        if pin.commit:
            pin.ref_kind = "other"
        else:
            pin.ref_kind = "commit"
            pin.commit = _expand_short_id(upstream, what, pin, refs)
        return pin

    pin.ref_kind = _kind_of(full_name)
    tip = refs[full_name]
    if pin.commit is None:
        pin.commit = tip
        return pin

    # The target gives a commit too,
    # which may be the id of an annotated tag. The snapshot peels that.
    if tip not in (pin.commit, upstream.snapshot(what, pin.url, pin.commit)):
        only_ref_was_edited = earlier is not None and earlier.commit == pin.commit and earlier.ref != pin.ref
        is_new_tag = pin.ref_kind == "tag" and earlier is None
        if only_ref_was_edited or is_new_tag:
            raise Refused(
                f"{what}: the target gives {name} the commit {pin.commit}, and the repository gives it {tip}",
                hint="correct `commit` or delete it; to build that commit whatever the ref says, make it the `ref`",
            )
    return pin


def full_name_of(what: str, name: str, refs: dict[str, str]) -> str | None:
    """Return the ref that a name stands for, and refuse a name that stands for two commits."""
    found = [full for full in (f"refs/tags/{name}", f"refs/heads/{name}", name) if full in refs]
    if not found:
        return None
    if len({refs[full] for full in found}) > 1:
        raise BadInput(
            f"{what}: {name!r} is both a tag and a branch",
            hint=f"write {' or '.join(found)}",
        )
    return found[0]


def _kind_of(full_name: str) -> Literal["tag", "branch", "other"]:
    if full_name.startswith("refs/tags/"):
        return "tag"
    if full_name.startswith("refs/pull/"):
        return "other"
    return "branch"


def _expand_short_id(upstream: Upstream, what: str, pin: GitPin, refs: dict[str, str]) -> str:
    """Return the commit that a ref abbreviates, and refuse a ref that is no such thing."""
    name = pin.ref or "HEAD"
    if re.fullmatch(r"[0-9a-fA-F]{7,39}", name):
        for pull_requests in (False, True):
            with upstream.history(what, pin.url, pull_requests=pull_requests) as history:
                commit = history.peel(name.lower())
                if commit:
                    return commit
    known = [re.sub(r"^refs/(heads|tags)/", "", ref) for ref in refs if not ref.startswith("refs/pull/")]
    raise BadInput(
        f"{what}: {pin.url} has no branch, tag or commit {name!r}",
        hint=suggest(name, known)[:400],
    )


def newest_tag(what: str, refs: dict[str, str], pattern: str) -> str:
    """Return the matching tag with the highest version. A pre-release counts only if all are."""
    tags = (ref.removeprefix("refs/tags/") for ref in refs if ref.startswith("refs/tags/"))
    candidates: list[tuple[Version, str]] = []
    for tag in tags:
        if fnmatch.fnmatchcase(tag, pattern):
            version = version_of_tag(tag)
            if version:
                candidates.append((version, tag))
    if not candidates:
        raise BadInput(f"{what}: no tag that is a version matches follow = {pattern!r}")
    releases = [(version, tag) for version, tag in candidates if not version.is_prerelease]
    _, newest = max(releases or candidates)
    return newest


def complete(upstream: Upstream, what: str, pin: GitPin, wanted: bool | list[str]) -> GitPin:
    """Keep the commit in the store, and return a pin that has its submodules.

    `wanted` is the target's `submodules`: all, none, or those at these paths.
    """
    assert pin.commit
    commit = upstream.snapshot(what, pin.url, pin.commit)
    completed = GitPin(url=pin.url, ref=pin.ref, ref_kind=pin.ref_kind, commit=commit)
    if commit == pin.commit:
        completed.described = pin.described
    if wanted:
        completed.submodules = list(_submodules(upstream, what, pin.url, commit, "", wanted))
    if isinstance(wanted, list):
        found = {submodule.path for submodule in completed.submodules}
        missing = {path.strip("/") for path in wanted} - found
        if missing:
            raise BadInput(
                f"{what} has no submodule at {min(missing)!r}",
                hint="see its .gitmodules",
            )
    return completed


def _submodules(
    upstream: Upstream,
    what: str,
    url: str,
    commit: str,
    prefix: str,
    wanted: bool | list[str],
    depth: int = 0,
) -> Iterator[SubmodulePin]:
    """Yield the wanted submodules of a commit and of each other, and keep each in the store."""
    if depth > MAX_SUBMODULE_DEPTH:
        raise BadInput(f"{what}: submodules nest deeper than the limit of {MAX_SUBMODULE_DEPTH}")
    links = _SUBMODULES.recall(upstream.store, commit)
    if links is None:
        with upstream.store.scratch() as folder:
            links = upstream.open_commit(what, commit, folder, bare=True).submodules(commit)
        _SUBMODULES.remember(upstream.store, commit, links)
    for inner, (address, pinned) in sorted(links.items()):
        path = prefix + inner
        if isinstance(wanted, list) and not _is_chosen(path, wanted):
            continue
        address = without_credentials(_submodule_url(what, url, address))
        upstream.snapshot(f"{what} (submodule {path})", address, pinned)
        yield SubmodulePin(path, address, pinned)
        yield from _submodules(upstream, what, address, pinned, f"{path}/", wanted, depth + 1)


def _is_chosen(path: str, choices: list[str]) -> bool:
    """Return whether a submodule is one of those chosen, lies inside one, or has one inside it."""
    folder = f"{path}/"
    chosen = (f"{choice.strip('/')}/" for choice in choices)
    return any(choice.startswith(folder) or folder.startswith(choice) for choice in chosen)


def _submodule_url(what: str, parent: str, address: str) -> str:
    """Return the URL for an address in .gitmodules, which may be relative to the parent's."""
    if address.startswith(("./", "../")):
        return _joined_url(parent, address)
    # git would read the one as an option, and the other as naming a helper program to run.
    is_no_address = address.startswith("-") or "::" in address
    reaches_into_this_machine = _is_remote(parent) and not _is_remote(address)
    if is_no_address or reaches_into_this_machine:
        raise BadInput(f"{what} has a submodule at {address!r}, which is no remote repository")
    return address


def _is_remote(url: str) -> bool:
    return bool(re.match(r"(?!file:)[\w@.+-]+:(?!:)", url))


def _joined_url(parent: str, relative: str) -> str:
    """Follow a relative address from a URL, a path, or an address such as `git@host:org/repo`."""
    url = parent.rstrip("/")
    for part in relative.split("/"):
        if part in ("", "."):
            continue
        if part == ".." and re.search("[/:]", url):
            url = re.sub(r"/[^/:]*$|(?<=:)[^/:]*$", "", url)
        elif part == "..":
            url = "."
        elif url.endswith(":"):
            url += part
        else:
            url += f"/{part}"
    return url


def moved_tag(upstream: Upstream, what: str, pin: GitPin) -> str | None:
    """Return a report if the pinned tag no longer names the pinned commit."""
    if pin.ref_kind != "tag" or not pin.ref or upstream.workspace.offline:
        return None
    try:
        now = upstream.refs(what, pin.url).get(f"refs/tags/{pin.ref.removeprefix('refs/tags/')}")
    except Unavailable as error:
        return f"could not see whether the tag {pin.ref} has moved: {error.message}"
    if now == pin.commit:
        return None
    change = f"has moved to {now}" if now else "is gone"
    return f"{what}: the tag {pin.ref} {change}; the pin stays at {pin.commit} until `lock --update {what}`"
