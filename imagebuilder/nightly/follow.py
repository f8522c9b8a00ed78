"""What a target follows, and what that brought."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from packaging.requirements import Requirement

from imagebuilder.common.errors import Unavailable
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.lock.moves import BASE, Moves, is_followed, is_range
from imagebuilder.model.lock import Lock
from imagebuilder.model.target import Target
from imagebuilder.nightly.outcome import CommitRange, CommitSummary

_COMMITS_LISTED = 20


def followed(target: Target, lock: Lock | None, held: Collection[str]) -> Moves:
    names = {Requirement(text).name for text in target.packages if is_range(text)} - target.components.keys()
    names |= {BASE} if target.nightly.follow_base else set()
    for name, component in target.components.items():
        pin = lock.components.get(name) if lock else None
        inputs = pin.build.inputs if pin and pin.build else {}
        sources = [(component, pin), *((source, inputs.get(key)) for key, source in component.inputs.items())]
        if not component.hold and any(is_followed(*pair) for pair in sources):
            names.add(name)
    return Moves(frozenset(names - set(held)), followed_only=True)


def commit_ranges(upstream: Upstream, before: Lock, after: Lock) -> Iterator[CommitRange]:
    for name, pin in after.components.items():
        old = before.components[name].git if name in before.components else None
        if old and old.commit and pin.git and pin.git.commit and old.commit != pin.git.commit:
            found = CommitRange(component=name, url=pin.git.url, before=old.commit, after=pin.git.commit)
            try:
                with upstream.history(name, found.url, [found.before, found.after]) as history:
                    found.rewritten = history.merge_base(found.before, found.after) != found.before
                    commits = history.commits(found.before, found.after)
                found.count, found.newest = (
                    len(commits),
                    [CommitSummary(*commit) for commit in commits[::-1][:_COMMITS_LISTED]],
                )
            except Unavailable:
                pass  # the two ends are still worth reporting
            yield found
