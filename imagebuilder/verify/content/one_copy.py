"""No two distributions own one path with different bytes, where the order of installing would decide what runs."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from imagebuilder.image.contents.distributions import Distribution
from imagebuilder.model.verdict import Finding, Severity
from imagebuilder.verify.analysis.native import Native
from imagebuilder.verify.analysis.owners import STRAY_NAMES, Owner, is_as_recorded
from imagebuilder.verify.checks.faults import Fault, findings
from imagebuilder.verify.checks.subject import Subject

NAME = "one-copy"
_DOCUMENT = re.compile(
    r"(?i)(licen[cs]e|copying|notice|readme|authors|changelog)[^.]*|.*\.(md|rst|pyc|pyi)|licen.*\.txt"
)
_CODE = re.compile(r"\.(py|pth|so(\.\d[^/]*)?|cubin|fatbin|hsaco|co)\Z")
_LARGEST_NAMESPACE_FILE = 2048

Claimants = dict[str, list[Distribution]]


def check(subject: Subject) -> Iterator[Finding]:
    if subject.python:
        distributions = subject.python.all_distributions
        locked = {o.distribution.name: o for o in Native.of(subject).owners if o.distribution and o.role != "base"}
        yield from _installed_twice(distributions, locked)
        shared = _shared(distributions)
        yield from findings(NAME, _conflicts(subject, shared, locked))
        yield from findings(NAME, _copied_over(subject, shared, locked))


def _installed_twice(distributions: list[Distribution], locked: dict[str, Owner]) -> Iterator[Finding]:
    """In one folder, where nothing says which is read. A copy in a later folder is merely never imported."""
    versions: dict[tuple[str, str], set[str]] = defaultdict(set)
    for distribution in distributions:
        versions[distribution.site, distribution.name].add(distribution.version)
    for (site, name), found in versions.items():
        if len(found) > 1:
            yield Finding(
                check=NAME,
                severity="error" if name in locked else "warning",
                message=f"{name} is installed as {' and as '.join(sorted(found))} in one folder",
                component=locked[name].name if name in locked else name,
                path=site,
                hint="uninstall the old version before installing the new one",
            )


def _shared(distributions: list[Distribution]) -> Claimants:
    first: dict[str, Distribution] = {}
    shared: Claimants = {}
    for distribution in distributions:
        for path, recorded in distribution.files.items():
            if recorded and (earlier := first.setdefault(path, distribution)).name != distribution.name:
                shared.setdefault(path, [earlier]).append(distribution)
    return shared


def _copied_over(subject: Subject, shared: Claimants, locked: dict[str, Owner]) -> Iterator[Fault]:
    """The lock pins a base's bytes whatever they are, but their version may then be another code's."""
    for owner in locked.values():
        pin, distribution = subject.lock.components.get(owner.name), owner.distribution
        if pin and pin.kind == "base" and distribution:
            for path, recorded in distribution.files.items():
                judged = recorded.startswith("sha256=") and path not in shared
                if judged and _CODE.search(path) and not is_as_recorded(distribution, path):
                    problem = f"was changed or deleted after {distribution.name} {distribution.version} was installed"
                    yield Fault(path, owner.name, "warning", problem, hint="that version may not describe this code")


def _conflicts(subject: Subject, shared: Claimants, locked: dict[str, Owner]) -> Iterator[Fault]:
    for path, claimants in sorted(shared.items()):
        entry = subject.view.stat(path)
        if len({claimant.files[path].rstrip("=") for claimant in claimants}) == 1 or entry is None:
            continue
        holder = next((claimant for claimant in claimants if is_as_recorded(claimant, path)), None)
        losers_first = sorted(claimants, key=lambda claimant: claimant is holder)
        owners = [locked[claimant.name] for claimant in losers_first if claimant.name in locked]
        severity: Severity = "warning"
        if _is_harmless(path, entry.size, claimants, shared):
            severity = "note"
        elif owners and (_CODE.search(path) or _is_a_components_own(path, owners, claimants)):
            severity = "error"
        names = " and ".join(f"{claimant.name} {claimant.version}" for claimant in claimants)
        whose = f"the bytes of {holder.name}" if holder else "the bytes of neither"
        problem = f"belongs to {names}, with different contents; the image has {whose}"
        hint = "keep one of them: see `replaces`, `remove` and `omit`" if severity != "note" else None
        yield Fault(path, owners[0].name if owners else losers_first[0].name, severity, problem, hint=hint)


def _is_a_components_own(path: str, owners: list[Owner], claimants: list[Distribution]) -> bool:
    """A package's builds for several CUDA versions are meant to be installed together, each with the same programs."""
    are_builds_of_one = len({re.sub(r"-cu(da)?\d+x?\Z", "", claimant.name) for claimant in claimants}) == 1
    is_program = posixpath.dirname(path).endswith("/bin")
    return any(owner.role == "component" for owner in owners) and not (are_builds_of_one and is_program)


def _is_harmless(path: str, size: int, claimants: list[Distribution], shared: Claimants) -> bool:
    folder, name = posixpath.split(path)
    top = path.removeprefix(f"{claimants[0].site}/").partition("/")[0].removesuffix(".py")
    if _DOCUMENT.fullmatch(name) or top in STRAY_NAMES:
        return True
    if name != "__init__.py" or size > _LARGEST_NAMESPACE_FILE:
        return False
    # A namespace: each distribution has its own code below the folder, and they share nothing else there.
    below = [
        {other for other in claimant.files if other.startswith(f"{folder}/") and _CODE.search(other)} - {path}
        for claimant in claimants
    ]
    return all(files and any(other not in shared for other in files) for files in below) and not any(
        not other.endswith("/__init__.py") for other in set.intersection(*below)
    )
