"""The night's report, for people. Text from commits and logs stays text."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator

from imagebuilder.common.digests import short
from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.compare.markdown import comparison_markdown
from imagebuilder.lock.commit_ranges import CommitRange
from imagebuilder.nightly.outcome import Attempt, Night, SpeedCheck, StageFailure, TargetNight

_LINES_SHOWN = 50
_TITLES = {
    "candidate": "Candidate",
    "repair": "The committed lock",
    "rebuild": "Rebuild without caches",
}
_WHERE = {
    "store": "survives only in the store",
    "engine": "survives only in the engine",
    "nowhere": "is not on this machine either",
}


def markdown(night: Night) -> str:
    """Return the report: a table with a row for each target, then a section for each that has more to say."""
    lines = [
        f"# Nightly of {night.started}",
        "",
        "| Target | Outcome | Moved | Rebuilt | Time |",
        "|---|---|---|---|---|",
    ]
    lines += [_row(target) for target in night.targets]
    lines += [f"| {name} | not finished | - | - | - |" for name in night.unfinished]
    for target in night.targets:
        details = list(_target(target))
        if details:
            lines += ["", f"## {target.target}", *details]
    return "\n".join(lines) + "\n"


def headline(target: TargetNight) -> str:
    """Return the target's outcome in a few words, with the place of its first failure."""
    if not target.failures:
        return target.status
    failure = target.failures[0]
    place: str = failure.stage
    if failure.component:
        place += f" of {failure.component}"
    if target.status in ("failed", "inconclusive"):
        return f"{target.status} at {place}"
    outcome: str = target.status
    if target.attempts:
        outcome += _with_held(target.attempts[-1])
    return f"{outcome}; stopped at {place}"


def _row(target: TargetNight) -> str:
    moved = []
    if target.attempts:
        changes = target.attempts[0].moved
        moved = [change.name for change in changes if change.group in ("base", "component")]
    rebuilt = dict.fromkeys(name for attempt in target.attempts for name in attempt.rebuilt)
    cells = (
        target.target,
        headline(target),
        ", ".join(moved) or "-",
        ", ".join(rebuilt) or "-",
        _time(target.seconds),
    )
    return f"| {' | '.join(cells)} |"


def _target(target: TargetNight) -> Iterator[str]:
    if target.culprit:
        yield from _paragraph(f"**Bisect:** {_code(target.culprit)}")
    for attempt in target.attempts:
        yield from _attempt(target, attempt)
    if target.status == "rebuilt":
        yield from _differences(target.differences)
    yield from _list([f"{_code(pin.what)} is gone upstream, and {_WHERE[pin.survives_in]}" for pin in target.lost])
    yield from _list([f"{name} is held: {_code(reason)}" for name, reason in target.held.items()])
    for problem in target.problems:
        yield from _failure(problem)


def _differences(differences: list[str]) -> Iterator[str]:
    if differences:
        yield from _paragraph("These differ from the earlier image:")
        yield from _list([_code(line) for line in differences])
    else:
        yield from _paragraph("The image has the same bytes.")


def _attempt(target: TargetNight, attempt: Attempt) -> Iterator[str]:
    title = _TITLES[attempt.purpose] + _with_held(attempt)
    ending = "stopped" if attempt.failure else "passed"
    yield from _paragraph(f"### {title}: {ending} after {_time(attempt.seconds)}")
    yield from _list([_code(str(change)) for change in attempt.moved])
    for commits in attempt.ranges:
        yield from _range(commits)
    facts = {
        "Image": attempt.image_id,
        "Pushed": attempt.pushed,
        "Smoke results": attempt.smoke_results,
    }
    yield from _list([f"{name}: {_code(value)}" for name, value in facts.items() if value])
    for check in attempt.comparisons:
        yield from _paragraph(f"Against {_code(check.against)}:")
        yield from _paragraph(f"#{comparison_markdown(check.result).rstrip()}")

    failure = attempt.failure
    if failure is None:
        return
    yield from _failure(failure)
    if attempt.purpose == "candidate" and attempt.kept_as and failure.exit_code == Refused.exit_code:
        command = _bisect_command(target.target, attempt.kept_as, failure, attempt.comparisons)
        yield from _paragraph(f"To find the commit: {_code(command)}")


def _with_held(attempt: Attempt) -> str:
    if not attempt.held:
        return ""
    return f" with {', '.join(attempt.held)} held"


def _bisect_command(target: str, bad_lock: str, failure: StageFailure, checks: list[SpeedCheck]) -> str:
    good_lock = f"locks/{target}.lock"
    judge = []
    if failure.stage == "smoke":
        judge = ["--smoke"]
    elif failure.stage == "compare":
        good_lock = checks[-1].against
        judge = ["--recipe", checks[-1].result.recipe]
    return shlex.join(["imagebuilder", "bisect", target, "--good", good_lock, "--bad", bad_lock, *judge])


def _range(commits: CommitRange) -> Iterator[str]:
    ends = f"{short(commits.before)}..{short(commits.after)}"
    yield from _paragraph(f"{commits.component} {_code(ends)} ({commits.remark})")
    yield from _list([_code(f"{short(commit.id)} {commit.subject}") for commit in commits.newest])


def _failure(failure: StageFailure) -> Iterator[str]:
    if failure.exit_code == Unavailable.exit_code:
        yield from _paragraph(f"No commit is to blame: could not get through {failure.stage}:")
    else:
        yield from _paragraph(f"Failed at {failure.stage}:")
    text = "\n".join(filter(None, (failure.message, failure.hint)))
    # A fence that is longer than any run of backticks in the text cannot be closed by it.
    fence = "`" * max(3, _longest_ticks(text) + 1)
    yield from _paragraph(f"{fence}text", text, fence)


def _paragraph(*lines: str) -> list[str]:
    return ["", *lines]


def _list(items: list[str]) -> list[str]:
    if not items:
        return []
    shown = items[:_LINES_SHOWN]
    if len(items) > _LINES_SHOWN:
        shown.append(f"and {len(items) - _LINES_SHOWN} more, in the JSON report")
    return _paragraph(*(f"- {item}" for item in shown))


def _code(text: str) -> str:
    """Return the text on one line, as a code span that no backtick in it can end."""
    ticks = "`" * (_longest_ticks(text) + 1)
    line = " ".join(text.split())
    if "`" in line:
        line = f" {line} "
    return f"{ticks}{line}{ticks}"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _time(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min"
