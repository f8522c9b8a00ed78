"""From a ref to a commit, with its submodules."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterator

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
    """What the target alone says."""
    assert source.git
    is_commit = bool(source.ref and COMMIT.fullmatch(source.ref))
    commit = source.commit or (source.ref if is_commit else None)
    kind = "commit" if is_commit else None
    return GitPin(url=without_credentials(source.git), ref=source.ref, ref_kind=kind, commit=commit)  # type: ignore[arg-type]


def resolve_ref(upstream: Upstream, what: str, source: Source, earlier: GitPin | None, *, follow: bool) -> GitPin:
    pin = known_pin(source)
    if pin.ref_kind == "commit":
        if pin.commit != pin.ref:
            raise BadInput(f"{what}: `ref` and `commit` name different commits", hint="keep one of them")
        return pin
    refs = upstream.refs(what, pin.url)
    if follow and isinstance(source, Component) and source.follow and not source.commit:
        pin.ref = _newest_tag(what, refs, source.follow)
    name = pin.ref or "HEAD"
    found = {full: refs[full] for full in (f"refs/tags/{name}", f"refs/heads/{name}", name) if full in refs}
    if len(set(found.values())) > 1:
        raise BadInput(f"{what}: {name!r} is both a tag and a branch", hint=f"write {' or '.join(found)}")
    if not found:
        pin.ref_kind = "other" if pin.commit else "commit"
        pin.commit = pin.commit or _expand_short_id(upstream, what, pin, refs)
        return pin
    full, tip = next(iter(found.items()))
    pin.ref_kind = "tag" if full.startswith("refs/tags/") else "other" if full.startswith("refs/pull/") else "branch"
    if pin.commit and tip not in (pin.commit, upstream.snapshot(what, pin.url, pin.commit)):
        left_behind = earlier is not None and earlier.commit == pin.commit and earlier.ref != pin.ref
        if left_behind or (pin.ref_kind == "tag" and earlier is None):
            raise Refused(
                f"{what}: the target gives {name} the commit {pin.commit}, and the repository gives it {tip}",
                hint="correct `commit` or delete it; to build that commit whatever the ref says, make it the `ref`",
            )
    pin.commit = pin.commit or tip
    return pin


def _expand_short_id(upstream: Upstream, what: str, pin: GitPin, refs: dict[str, str]) -> str:
    name = pin.ref or "HEAD"
    if re.fullmatch(r"[0-9a-fA-F]{7,39}", name):
        for pull_requests in (False, True):
            with upstream.history(what, pin.url, pull_requests=pull_requests) as history:
                if commit := history.peel(name.lower()):
                    return commit
    known = [re.sub(r"^refs/(heads|tags)/", "", ref) for ref in refs if not ref.startswith("refs/pull/")]
    raise BadInput(f"{what}: {pin.url} has no branch, tag or commit {name!r}", hint=suggest(name, known)[:400])


def _newest_tag(what: str, refs: dict[str, str], pattern: str) -> str:
    tags = (ref.removeprefix("refs/tags/") for ref in refs if ref.startswith("refs/tags/"))
    versions = {tag: version for tag in tags if fnmatch.fnmatchcase(tag, pattern) and (version := version_of_tag(tag))}
    releases: dict[str, Version] = {tag: v for tag, v in versions.items() if not v.is_prerelease} or versions
    if not releases:
        raise BadInput(f"{what}: no tag that is a version matches follow = {pattern!r}")
    return max(releases, key=lambda tag: (releases[tag], tag))


def complete(upstream: Upstream, what: str, pin: GitPin, wanted: bool | list[str]) -> GitPin:
    """Keep the commit in the store, and pin the submodules that it records."""
    assert pin.commit
    commit = upstream.snapshot(what, pin.url, pin.commit)
    submodules = list(_submodules(upstream, what, pin.url, commit, "", wanted)) if wanted else []
    if isinstance(wanted, list):
        for path in {path.strip("/") for path in wanted} - {submodule.path for submodule in submodules}:
            raise BadInput(f"{what} has no submodule at {path!r}", hint="see its .gitmodules")
    described = pin.described if commit == pin.commit else None
    return GitPin(
        url=pin.url, ref=pin.ref, ref_kind=pin.ref_kind, commit=commit, described=described, submodules=submodules
    )


def _submodules(
    upstream: Upstream, what: str, url: str, commit: str, prefix: str, wanted: bool | list[str], depth: int = 0
) -> Iterator[SubmodulePin]:
    if depth > MAX_SUBMODULE_DEPTH:
        raise BadInput(f"{what}: submodules nest deeper than the limit of {MAX_SUBMODULE_DEPTH}")
    links = _SUBMODULES.recall(upstream.store, commit)
    if links is None:
        with upstream.store.scratch() as folder:
            links = upstream.open_commit(what, commit, folder, bare=True).submodules(commit)
        _SUBMODULES.remember(upstream.store, commit, links)
    for inner, (address, pinned) in sorted(links.items()):
        path = prefix + inner
        chosen = [f"{choice.strip('/')}/" for choice in wanted] if isinstance(wanted, list) else [""]
        if not any(choice.startswith(f"{path}/") or f"{path}/".startswith(choice) for choice in chosen):
            continue
        address = without_credentials(_submodule_url(what, url, address))
        upstream.snapshot(f"{what} (submodule {path})", address, pinned)
        yield SubmodulePin(path, address, pinned)
        yield from _submodules(upstream, what, address, pinned, f"{path}/", wanted, depth + 1)


def _submodule_url(what: str, parent: str, address: str) -> str:
    def is_remote(url: str) -> bool:
        return bool(re.match(r"(?!file:)[\w@.+-]+:(?!:)", url))

    if not address.startswith(("./", "../")):
        if address.startswith("-") or "::" in address or (is_remote(parent) and not is_remote(address)):
            raise BadInput(f"{what} has a submodule at {address!r}, which is no remote repository")
        return address
    url = parent.rstrip("/")
    for part in address.split("/"):
        if part == "..":
            url = re.sub(r"/[^/:]*$|(?<=:)[^/:]*$", "", url) if re.search("[/:]", url) else "."
        elif part not in ("", "."):
            url += part if url.endswith(":") else f"/{part}"
    return url


def moved_tag(upstream: Upstream, what: str, pin: GitPin) -> str | None:
    """A report, if the pinned tag no longer names the pinned commit."""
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
