"""The page's list of the mounts, variables and files that the nodes' own settings added to a run."""

from __future__ import annotations

from collections.abc import Iterator

from imagebuilder.model.result import Result, Unplanned
from imagebuilder.report.markup import Content, tag


def added_by_nodes(result: Result) -> list[Content]:
    """Return each addition once, with the processes that had it."""
    processes: dict[str, set[str]] = {}
    for cell in result.cells:
        for process, unplanned in (cell.unplanned or {}).items():
            for line in _lines(unplanned):
                processes.setdefault(line, set()).add(process)
    return [tag("div", tag("code", line), f" in {', '.join(sorted(processes[line]))}") for line in sorted(processes)]


def _lines(unplanned: Unplanned) -> Iterator[str]:
    for place, source in unplanned.mounts.items():
        yield f"{place} from {source}"
    for name, value in unplanned.variables.items():
        yield f"{name}={value}"
    for path in unplanned.files:
        yield f"{path} from a hook"
