"""Ten times the components, files, targets or sweep cells."""

from __future__ import annotations

import os
import shutil
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.speed.timing import IMAGEBUILDER, Cost, Goal, measure, spread
from tests.support.engine import bootstrap_base, docker
from tests.support.packages import make_wheel, write_files

MOST_TIME, MOST_MEMORY_MB = 12, 200
REPEATS = 2


def goals(folder: Path) -> Iterator[Goal]:
    project = _Project(folder)
    cases: list[tuple[str, int, Callable[[int], Cost]]] = [
        ("components", 10, lambda count: project.build(components=count)),
        ("files", 10_000, lambda count: project.build(components=10, files=count // 10)),
        ("targets", 3, lambda count: project.build(targets=count)),
        ("sweep cells", 100, project.plan),
    ]
    for name, count, run in cases:
        pairs = [(run(count), run(10 * count)) for _ in range(REPEATS)]
        ratios, peak = [large.seconds / small.seconds for small, large in pairs], max(b.peak_mb for _, b in pairs)
        small, large = (statistics.median(cost.seconds for cost in costs) for costs in zip(*pairs, strict=True))
        yield Goal(
            statistics.median(ratios) <= MOST_TIME and peak <= MOST_MEMORY_MB,
            f"{count:,} to {10 * count:,} {name}: {small:.2f} s to {large:.2f} s; {spread(ratios)} times the time "
            f"in {peak:.0f} MB, goal {MOST_TIME} and {MOST_MEMORY_MB} MB",
        )


class _Project:
    """Generated wheels on the slim base, where fixed costs hide least."""

    def __init__(self, folder: Path) -> None:
        self.root, self.base, self.runs = folder / "scaling", bootstrap_base(), 0
        os.environ["IMAGEBUILDER_CACHE"] = str(folder / "scaling-store")
        self.build()

    def build(self, components: int = 1, files: int = 20, targets: int = 1) -> Cost:
        """Locks, assembles and verifies. Every wheel is new, so that only the base's index is reused."""
        self._clear()
        names = [f"scaled-{number}" for number in range(targets)]
        for name in names:
            self.runs += 1
            lines = ['hardware = "cpu"', f'base = "{self.base}"']
            packages = [f"p{self.runs}x{number}" for number in range(components)]
            for package in packages:
                contents = {f"{package}/d{n // 100}/m{n}.py": f"VALUE = '{package} {n}'\n" for n in range(files)}
                make_wheel(self.root / "wheels", package, "1.0", contents)
                lines += [f"[components.{package}]", f'wheel = "{package}==1.0"', 'find-links = "wheels"']
            write_files(self.root, {f"locks/{name}.toml": "\n".join(lines)})
        cost = measure(IMAGEBUILDER, "build", *names, cwd=self.root)
        docker("rmi", *names)
        return cost

    def plan(self, cells: int) -> Cost:
        """With fresh servers for each cell, which makes the largest plan."""
        self._clear()
        measure(IMAGEBUILDER, "init", "kimik27-mi355x", cwd=self.root)
        sweep = f"concurrency={','.join(map(str, range(1, cells + 1)))}"
        options = ["--dry-run", "--only", "dep8-lmcache", "--set", sweep]
        return measure(IMAGEBUILDER, "run", "kimik27-mi355x", *options, cwd=self.root)

    def _clear(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)
        self.root.mkdir()
