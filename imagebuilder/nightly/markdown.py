"""The night's report, for people. Text from commits and logs stays text."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator

from imagebuilder.common.digests import short
from imagebuilder.nightly.outcome import Attempt, CommitRange, Night, StageFailure, TargetNight

_LINES_SHOWN = 50
_WHERE = {
    "store": "survives only in the store",
    "engine": "survives only in the engine",
    "nowhere": "is not on this machine either",
}


def markdown(night: Night) -> str:
    lines = [
        f"# Nightly of {night.started}",
        "",
        "| Target | Outcome | Moved | Rebuilt | Time |",
        "|---|---|---|---|---|",
    ]
    for target in night.targets:
        first = target.attempts[0].moved if target.attempts else []
        moved = [change.name for change in first if change.group in ("base", "component")]
        rebuilt = dict.fromkeys(name for attempt in target.attempts for name in attempt.rebuilt)
        cells = (
            target.target,
            headline(target),
            ", ".join(moved) or "-",
            ", ".join(rebuilt) or "-",
            _time(target.seconds),
        )
        lines.append(f"| {' | '.join(cells)} |")
    lines += [f"| {name} | not finished | - | - | - |" for name in night.unfinished]
    for target in night.targets:
        if details := list(_target(target)):
            lines += ["", f"## {target.target}", *details]
    return "\n".join(lines) + "\n"


def headline(target: TargetNight) -> str:
    if not target.failures:
        return target.status
    failure = target.failures[0]
    problem = f"{failure.stage}{f' of {failure.component}' if failure.component else ''}"
    if target.status in ("failed", "inconclusive"):
        return f"{target.status} at {problem}"
    held = ", ".join(target.attempts[-1].held if target.attempts else [])
    return f"{target.status}{f' with {held} held' if held else ''}; stopped at {problem}"


def _target(target: TargetNight) -> Iterator[str]:
    if target.culprit:
        yield from ("", f"**Bisect:** {_code(target.culprit)}")
    for attempt in target.attempts:
        yield from _attempt(target, attempt)
    if target.status == "rebuilt":
        yield from (
            "",
            "These differ from the earlier image:" if target.differences else "The image has the same bytes.",
        )
        yield from _list([_code(line) for line in target.differences])
    yield from _list([f"{_code(pin.what)} is gone upstream, and {_WHERE[pin.survives_in]}" for pin in target.lost])
    yield from _list([f"{name} is held: {_code(reason)}" for name, reason in target.held.items()])
    for problem in target.problems:
        yield from _failure(problem)


def _attempt(target: TargetNight, attempt: Attempt) -> Iterator[str]:
    title = {"candidate": "Candidate", "repair": "The committed lock", "rebuild": "Rebuild without caches"}[
        attempt.purpose
    ]
    held = f" with {', '.join(attempt.held)} held" if attempt.held else ""
    yield from ("", f"### {title}{held}: {'stopped' if attempt.failure else 'passed'} after {_time(attempt.seconds)}")
    yield from _list([_code(str(change)) for change in attempt.moved])
    for commits in attempt.ranges:
        yield from _range(commits)
    facts = {"Image": attempt.image_id, "Pushed": attempt.pushed, "Smoke results": attempt.smoke_results}
    yield from _list([f"{name}: {_code(value)}" for name, value in facts.items() if value])
    if failure := attempt.failure:
        yield from _failure(failure)
        if attempt.purpose == "candidate" and attempt.kept_as and failure.exit_code == 1:
            words = [
                "imagebuilder",
                "bisect",
                target.target,
                "--good",
                f"locks/{target.target}.lock",
                "--bad",
                attempt.kept_as,
            ]
            smoke = ["--smoke"] if failure.stage == "smoke" else []
            yield from ("", f"To find the commit: {_code(shlex.join([*words, *smoke]))}")


def _range(commits: CommitRange) -> Iterator[str]:
    count = "history out of reach" if commits.count is None else f"{commits.count} commit{'s' * (commits.count != 1)}"
    note = ", and the branch was rewritten" if commits.rewritten else ""
    yield from ("", f"{commits.component} {_code(f'{short(commits.before)}..{short(commits.after)}')} ({count}{note})")
    yield from _list([_code(f"{short(commit.id)} {commit.subject}") for commit in commits.newest])


def _failure(failure: StageFailure) -> Iterator[str]:
    blame = "No commit is to blame: could not get through" if failure.exit_code == 3 else "Failed at"
    yield from ("", f"{blame} {failure.stage}:", "")
    text = "\n".join(filter(None, (failure.message, failure.hint)))
    fence = "`" * max(3, _longest_ticks(text) + 1)
    yield from (f"{fence}text", text, fence)


def _list(items: list[str]) -> Iterator[str]:
    if items:
        more = [f"and {len(items) - _LINES_SHOWN} more, in the JSON report"] if len(items) > _LINES_SHOWN else []
        yield from ("", *(f"- {item}" for item in (*items[:_LINES_SHOWN], *more)))


def _code(text: str) -> str:
    ticks = "`" * (_longest_ticks(text) + 1)
    padding = " " * ("`" in text)
    return f"{ticks}{padding}{' '.join(text.split())}{padding}{ticks}"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _time(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
