"""Refusing a rerun whose nodes do not have the inputs of the run that it repeats."""

from __future__ import annotations

import dataclasses

from imagebuilder.common.errors import Refused
from imagebuilder.run.inputs.tracker import RunInputs

_FILES_SHOWN = 20


def require_same_inputs(inputs: RunInputs) -> None:
    """Refuse the job if it is a rerun and any node's copy of an input differs. The inputs must be pinned."""
    earlier = inputs.job.rerun_of
    if earlier is None:
        return
    as_recorded = dataclasses.replace(inputs, result=earlier)
    cells = {cell.name: cell for cell in earlier.cells}
    found: dict[str, None] = {}
    for deployment, cell in inputs.job.plan.cells():
        if cell.name in cells:
            found |= dict.fromkeys(as_recorded.changed_since(deployment, cell, cells[cell.name]))
    if not found:
        return
    lines = [f"the inputs are not those of {earlier.run_id}:", *list(found)[:_FILES_SHOWN]]
    if len(found) > _FILES_SHOWN:
        lines.append(f"and {len(found) - _FILES_SHOWN} more")
    raise Refused("\n  ".join(lines), hint="say where the same files lie with --input NAME=PATH")
