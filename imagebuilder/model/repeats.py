"""Measuring a plan's cells again. Each repeat is a cell of its own: `tp-4`, `tp-4@2`, `tp-4@3`."""

from __future__ import annotations

from msgspec.structs import replace

from imagebuilder.model.plan import Cell, Deployment, Process

MAX_REPEATS = 1000


def repeat_name(name: str, repeat: int) -> str:
    """Return the name of a repeat of a cell. No recipe can put an `@` into a cell's name."""
    if repeat == 1:
        return name
    return f"{name}@{repeat}"


def first_name(name: str, repeat: int) -> str:
    """Undo `repeat_name`."""
    return name.removesuffix(f"@{repeat}")


def repeated(deployment: Deployment, repeat: int) -> Deployment:
    """Return a deployment that starts the same services afresh, and sends them the same prompts."""
    return replace(
        deployment,
        name=repeat_name(deployment.name, repeat),
        services=[_copy(service) for service in deployment.services],
        cells=[_repeated_cell(cell, repeat) for cell in deployment.cells],
    )


def in_rounds(deployments: list[Deployment], repeats: int) -> list[Deployment]:
    """Return the whole sweep, then the whole sweep again, and so on.

    A node that drifts then widens every cell's interval, and does not tilt the curve.
    """
    later = [repeated(each, repeat) for repeat in range(2, repeats + 1) for each in deployments]
    return [*deployments, *later]


def _repeated_cell(cell: Cell, repeat: int) -> Cell:
    again = replace(cell, name=repeat_name(cell.name, repeat), repeat=repeat, benchmark=_copy(cell.benchmark))
    if cell.warmup:
        again.warmup = _copy(cell.warmup)
    return again


def _copy(process: Process) -> Process:
    # A node puts its own paths into the list of mounts.
    return replace(process, mounts=list(process.mounts))
