"""Checks that no two distributions own one path with different bytes.

The order of installing would then decide what runs.
"""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from imagebuilder.image.contents.distributions import Distribution
from imagebuilder.model.verdict import Finding
from imagebuilder.verify.analysis.native import Native
from imagebuilder.verify.analysis.owners import STRAY_NAMES, Owner, is_as_recorded
from imagebuilder.verify.checks.faults import Fault, error_if, findings
from imagebuilder.verify.checks.subject import Subject

NAME = "one-copy"
_DOCUMENT = re.compile(
    r"(?i)(licen[cs]e|copying|notice|readme|authors|changelog)[^.]*|.*\.(md|rst|pyc|pyi)|licen.*\.txt"
)
_CODE = re.compile(r"\.(py|pth|so(\.\d[^/]*)?|cubin|fatbin|hsaco|co)\Z")
_LARGEST_NAMESPACE_FILE = 2048

SharedPaths = dict[str, list[Distribution]]
"""Each path that is in several distributions' RECORDs, with those distributions."""


def check(subject: Subject) -> Iterator[Finding]:
    """Yield findings for distributions that are installed twice, share a path, or were written over."""
    if subject.python is None:
        return
    distributions = subject.python.all_distributions
    locked = {}
    for owner in Native.of(subject).owners:
        if owner.distribution and owner.role != "base":
            locked[owner.distribution.name] = owner
    yield from _installed_twice(distributions, locked)
    shared = _shared_paths(distributions)
    yield from findings(NAME, _conflicts(subject, shared, locked))
    yield from findings(NAME, _copied_over(subject, shared, locked))


def _installed_twice(distributions: list[Distribution], locked: dict[str, Owner]) -> Iterator[Finding]:
    """Find two versions in one folder, where nothing says which is read.

    A copy in a later folder is merely never imported.
    """
    versions: dict[tuple[str, str], set[str]] = defaultdict(set)
    for distribution in distributions:
        versions[distribution.site, distribution.name].add(distribution.version)
    for (site, name), found in versions.items():
        if len(found) > 1:
            yield Finding(
                check=NAME,
                severity=error_if(name in locked),
                message=f"{name} is installed as {' and as '.join(sorted(found))} in one folder",
                component=locked[name].name if name in locked else name,
                path=site,
                hint="uninstall the old version before installing the new one",
            )


def _shared_paths(distributions: list[Distribution]) -> SharedPaths:
    first: dict[str, Distribution] = {}
    shared: SharedPaths = {}
    for distribution in distributions:
        for path, recorded_hash in distribution.files.items():
            if not recorded_hash:
                continue
            earlier = first.setdefault(path, distribution)
            if earlier.name != distribution.name:
                shared.setdefault(path, [earlier]).append(distribution)
    return shared


def _copied_over(subject: Subject, shared: SharedPaths, locked: dict[str, Owner]) -> Iterator[Fault]:
    """Find code of a `from-base` component that differs from its RECORD.

    The lock pins a base's bytes whatever they are, but their version may then be another code's.
    """
    for owner in locked.values():
        pin = subject.lock.components.get(owner.name)
        distribution = owner.distribution
        if pin is None or pin.kind != "base" or distribution is None:
            continue
        for path, recorded_hash in distribution.files.items():
            is_comparable = recorded_hash.startswith("sha256=") and path not in shared
            if is_comparable and _CODE.search(path) and not is_as_recorded(distribution, path):
                problem = f"was changed or deleted after {distribution.name} {distribution.version} was installed"
                yield Fault(path, owner.name, "warning", problem, hint="that version may not describe this code")


def _conflicts(subject: Subject, shared: SharedPaths, locked: dict[str, Owner]) -> Iterator[Fault]:
    for path, sharers in sorted(shared.items()):
        entry = subject.view.stat(path)
        hashes = {sharer.files[path].rstrip("=") for sharer in sharers}
        if len(hashes) == 1 or entry is None:
            continue
        winner = next((sharer for sharer in sharers if is_as_recorded(sharer, path)), None)
        losers_first = sorted(sharers, key=lambda sharer: sharer is winner)
        owners = [locked[sharer.name] for sharer in losers_first if sharer.name in locked]
        blamed = owners[0].name if owners else losers_first[0].name
        problem = _describe_conflict(sharers, winner)
        if _is_harmless(path, entry.size, sharers, shared):
            yield Fault(path, blamed, "note", problem)
            continue
        matters = bool(_CODE.search(path)) or _is_a_components_own(path, owners, sharers)
        hint = "keep one of them: see `replaces`, `remove` and `omit`"
        yield Fault(path, blamed, error_if(bool(owners) and matters), problem, hint=hint)


def _describe_conflict(sharers: list[Distribution], winner: Distribution | None) -> str:
    names = " and ".join(f"{sharer.name} {sharer.version}" for sharer in sharers)
    whose = winner.name if winner else "neither"
    return f"belongs to {names}, with different contents; the image has the bytes of {whose}"


def _is_a_components_own(path: str, owners: list[Owner], sharers: list[Distribution]) -> bool:
    """Return whether a component has the file, and should have it to itself."""
    # A package's builds for several CUDA versions are installed together, each with the same programs.
    are_builds_of_one = len({re.sub(r"-cu(da)?\d+x?\Z", "", sharer.name) for sharer in sharers}) == 1
    is_program = posixpath.dirname(path).endswith("/bin")
    return any(owner.role == "component" for owner in owners) and not (are_builds_of_one and is_program)


def _is_harmless(path: str, size: int, sharers: list[Distribution], shared: SharedPaths) -> bool:
    name = posixpath.basename(path)
    top = path.removeprefix(f"{sharers[0].site}/").partition("/")[0].removesuffix(".py")
    if _DOCUMENT.fullmatch(name) or top in STRAY_NAMES:
        return True
    return name == "__init__.py" and size <= _LARGEST_NAMESPACE_FILE and _is_namespace(path, sharers, shared)


def _is_namespace(init_file: str, sharers: list[Distribution], shared: SharedPaths) -> bool:
    """Return whether each has code of its own below the file's folder, and they share only `__init__.py`s."""
    below = f"{posixpath.dirname(init_file)}/"
    code_of_each = []
    for sharer in sharers:
        code = {path for path in sharer.files if path.startswith(below) and _CODE.search(path)}
        code.discard(init_file)
        if all(path in shared for path in code):
            return False
        code_of_each.append(code)
    return all(path.endswith("/__init__.py") for path in set.intersection(*code_of_each))
