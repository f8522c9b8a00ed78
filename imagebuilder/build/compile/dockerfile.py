"""The Dockerfile that BuildKit is given: `base` in front of the component's, and each RUN under `step.sh`."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from imagebuilder.model.dockerfile import Instruction, check_dockerfile, parse_dockerfile
from imagebuilder.model.lock import PythonLayout
from imagebuilder.tools import in_build
from imagebuilder.tools.in_build.entries import CACHE, HOME

RUN_SECRET = "imagebuilder-run"
"""Names one run's logs. It is a secret only because BuildKit leaves those out of a step's cache key."""
HELPERS = "helpers"
OUR_WORDS = re.compile(
    rf"--mount=type=(cache|secret),id=imagebuilder-\S+,target=/\.imagebuilder-\S+ |/bin/sh {HOME}/\S+ \d+ run "
)
"""In BuildKit's own lines they would hide the step's command."""
_RESULTS = ("/wheels", "/rootfs")


class Frame:
    """A step is known by its position among `steps`."""

    def __init__(self, name: str, dockerfile: str, front: Sequence[str], shell: Sequence[str] | None) -> None:
        """`front` defines `base`. `shell` is the base's; with None it has no /bin/sh, and no RUN is touched."""
        self._name = name
        self._first = check_dockerfile(dockerfile, name) - 1
        theirs = dockerfile.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
        ours = "\n".join(front).split("\n")
        self._added = len(ours)
        self._lines = [*theirs[: self._first], *ours, *theirs[self._first :]]
        self.steps = parse_dockerfile("\n".join(self._lines)).instructions
        self.shells = _shells(self.steps, shell)
        """For each step, the shell of its stage; None in a stage that is not made from `base`."""

    def whole(self) -> str:
        """Ends in a stage that takes only the results, whatever the last one holds."""
        last_stage = sum(step.keyword == "FROM" for step in self.steps) - 1
        # WORKDIR makes a missing folder, and needs no shell. COPY with a pattern would fail on a link into the base.
        back = [
            *(f"WORKDIR {folder}" for folder in _RESULTS),
            "FROM scratch",
            *(f"COPY --from={last_stage} {folder} {folder}" for folder in _RESULTS),
        ]
        return "\n".join([*(line for _, line in self._written(len(self.steps))), "", *back, ""])

    def through(self, last: int) -> str:
        """Up to and with that step, whose failure does not stop the build."""
        return "\n".join([*(line for _, line in self._written(last + 1, stop=last)), "", ""])

    def step_at(self, line: int) -> int | None:
        """The step on this line of `whole`."""
        written = self._written(len(self.steps))
        return written[line - 1][0] if 0 < line <= len(written) else None

    def own_line(self, step: int) -> int | None:
        """Its line in the component's Dockerfile; None for a step of ours."""
        line = self.steps[step].line
        if line <= self._first:
            return line
        return line - self._added if line > self._first + self._added else None

    def _written(self, count: int, stop: int | None = None) -> list[tuple[int, str]]:
        """The lines of the first `count` steps, each with its step."""
        written = []
        for number, step in enumerate(self.steps[:count]):
            lines = self._lines[step.line - 1 : step.last_line]
            shell = self.shells[number]
            if step.keyword == "RUN" and shell:
                runner = ["/bin/sh", f"{HOME}/in_build/step.sh", str(number), "stop" if number == stop else "run"]
                lines = self._under_runner(step, lines, runner, shell)
            written += [(number, line) for line in lines]
        return written

    def _under_runner(self, step: Instruction, lines: list[str], runner: list[str], shell: Sequence[str]) -> list[str]:
        lines = [lines[0].lstrip(), *lines[1:]]
        if step.exec_form:
            offset, line = max(piece for piece in step.pieces if piece[0] <= 0)
            text, after_bracket = lines[line - step.line], 1 - offset
            lines[line - step.line] = f"{text[:after_bracket]}{json.dumps(runner)[1:-1]}, {text[after_bracket:]}"
        secret = f"--mount=type=secret,id={RUN_SECRET},target=/.{RUN_SECRET},mode=0444"
        lines[0] = re.sub(r"(?i)^run", f"RUN {cache_mount(self._name)} {secret}", lines[0])
        return [f"SHELL {json.dumps([*runner, *shell])}", *lines]


def cache_mount(name: str) -> str:
    """Each component has its own, so that `--no-cache` empties only those that it builds."""
    return f"--mount=type=cache,id=imagebuilder-{name},target={CACHE}"


def with_an_open_cache(name: str, base_name: str, front: Sequence[str]) -> list[str]:
    """For steps that are not root's. The mount's own `mode` would be subject to the engine's umask.

    This must run each time, so it is a stage apart: all that `base` takes from it is an empty folder.
    """
    opening = f"RUN {cache_mount(name)} chmod 777 {CACHE} && mkdir /empty # {os.urandom(8).hex()}"
    return [f"FROM {base_name} AS imagebuilder-open", "USER 0", opening, *front, f"COPY --from=0 /empty {HOME}"]


def write_helpers(context: Path, base_id: str) -> str:
    """Returns the instruction that takes them into the build."""
    folder = context / HELPERS
    (folder / "in_build").mkdir(parents=True, exist_ok=True)
    for program in filter(Path.is_file, Path(in_build.__file__).parent.iterdir()):
        shutil.copyfile(program, folder / "in_build" / program.name)
    (folder / "base").write_text(base_id)
    (folder / "state").mkdir(exist_ok=True)
    for path in folder.rglob("*"):
        path.chmod(0o755)
    (folder / "state").chmod(0o777)  # A step may run as any user.
    return f"COPY {HELPERS} {HOME}"


def install_compile_cache(python: PythonLayout) -> str:
    """The instruction. A Python that cannot run the cache leaves the compilers as they are."""
    program = f"import sys; sys.path.append({HOME!r}); from in_build.install import main; main(sys.argv[1])"
    return f"RUN {shlex.join([python.executable, '-I', '-S', '-c', program, python.prefix])} 2> /dev/null || true"


def _shells(steps: Sequence[Instruction], of_the_base: Sequence[str] | None) -> list[Sequence[str] | None]:
    by_stage: dict[str, Sequence[str] | None] = {}
    shells: list[Sequence[str] | None] = []
    shell, stage = None, ""
    for step in steps:
        if step.keyword == "FROM":
            words = step.arguments.lower().split()
            stage = words[2] if len(words) == 3 else ""
            shell = of_the_base if stage == "base" else by_stage.get(words[0])
        elif step.keyword == "SHELL" and shell:
            shell = step.exec_form
        if stage:
            by_stage[stage] = shell
        shells.append(shell)
    return shells
