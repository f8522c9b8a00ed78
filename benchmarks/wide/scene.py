"""A project that is locked, built, pushed and run, so that every command has something to work on."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.timing import IMAGEBUILDER, measure
from tests.support.engine import bootstrap_base
from tests.support.packages import write_files

UV = IMAGEBUILDER.with_name("uv")


class Size(NamedTuple):
    packages: list[str]
    cells: int
    scripts: int


SIZES = {
    "small": Size(["jinja2"], cells=2, scripts=10),
    "large": Size(["jinja2", "ray[default]", "matplotlib", "scikit-learn", "polars", "sympy"], cells=20, scripts=1000),
}
SCRIPT = "git clone https://example.org/{0}.git && cd {0} && pip install -e . numpy\ndocker run vllm/vllm:v{0}\n"
# The figure is fixed, so that `compare` decides after its fewest runs.
RECIPE = """
target: {name}
sweep: {{n: {cells}}}
compare: {{metric: output_throughput, better: higher, margin: 0.03}}
benchmark:
  command: [sh, -c, 'echo {{\\"output_throughput\\": 100}} > /results/metrics.json']
  metrics: json
"""


class Scene:
    """`name` is the target and the image. `older.lock` differs from its lock in one wheel."""

    def __init__(self, folder: Path, size: str, registry: str) -> None:
        self.folder = folder / size
        self.name = f"wide-{size}"
        self.size = SIZES[size]
        self.registry = registry
        self.out = self.folder / "out"
        os.environ["IMAGEBUILDER_CACHE"] = str(self.folder / "store")
        write_files(self.folder, self._files())
        self._build([*self.size.packages, "markupsafe<3"])
        shutil.copy(self.folder / f"locks/{self.name}.lock", self.folder / "older.lock")
        self._build([*self.size.packages, "markupsafe>=3"])
        self.pushed = self._run("push", self.name, "--registry", registry).strip()
        self._run("run", "sweep")
        self.result = next(self.folder.glob("results/**/result.json"))
        measure(UV, "lock", "--project", self.folder / "uv")

    def _files(self) -> dict[str, str]:
        project = (
            f'name = "p"\nversion = "1"\nrequires-python = "==3.11.*"\ndependencies = {json.dumps(self.size.packages)}'
        )
        return {
            "recipes/sweep.yaml": RECIPE.format(name=self.name, cells=list(range(self.size.cells))),
            "recipes/one.yaml": RECIPE.format(name=self.name, cells=[0]),
            "requirements.in": "\n".join(self.size.packages),
            "uv/pyproject.toml": f"[project]\n{project}\n",
            **{f"scripts/{number}.sh": SCRIPT.format(number) for number in range(self.size.scripts)},
        }

    def _build(self, packages: list[str]) -> None:
        target = f'hardware = "cpu"\nbase = "{bootstrap_base()}"\npackages = {json.dumps(packages)}\n'
        write_files(self.folder, {f"locks/{self.name}.toml": target})
        self._run("build", self.name)

    def _run(self, *arguments: object) -> str:
        return measure(IMAGEBUILDER, *arguments, cwd=self.folder).output

    def empty_out(self) -> None:
        """Delete what the last command wrote, so that the next finds no work done."""
        shutil.rmtree(self.out, ignore_errors=True)
        self.out.mkdir()
