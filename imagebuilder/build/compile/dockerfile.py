"""Writes the Dockerfile that BuildKit is given: `base` in front of the component's, and each RUN under `step.sh`."""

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

HELPERS = "helpers"
OUR_WORDS = re.compile(
    rf"--mount=type=cache,id=imagebuilder-\S+,target=/\.imagebuilder-\S+ |/bin/sh {HOME}/\S+ \d+ run "
)
"""What we add to each RUN. It is cut from BuildKit's lines, where it would hide the step's command."""
_RESULTS = ("/wheels", "/rootfs")


class Frame:
    """A component's Dockerfile with our instructions set into it. A step is known by its position in `steps`."""

    def __init__(self, name: str, dockerfile: str, front: Sequence[str], shell: Sequence[str] | None) -> None:
        """`front` defines `base`. `shell` is the base's; with None it has no /bin/sh, and no RUN is touched."""
        self._name = name
        own_lines = dockerfile.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
        front_lines = "\n".join(front).split("\n")
        # Ours go just before its first FROM, since an ARG that stands above that must stay above every stage.
        self._front_start = check_dockerfile(dockerfile, name) - 1
        self._front_length = len(front_lines)
        self._lines = own_lines[: self._front_start] + front_lines + own_lines[self._front_start :]
        self.steps = parse_dockerfile("\n".join(self._lines)).instructions
        self.shells = _shells(self.steps, shell)
        """For each step, the shell of its stage; None in a stage that is not made from `base`."""

    def whole(self) -> str:
        """Return the whole Dockerfile, ending in a stage that takes only the results from the last one."""
        stages = [step for step in self.steps if step.keyword == "FROM"]
        lines = [line for _, line in self._written(len(self.steps))]
        lines.append("")
        # WORKDIR makes a missing folder, and needs no shell. COPY with a pattern would fail on a link into the base.
        lines += [f"WORKDIR {folder}" for folder in _RESULTS]
        lines.append("FROM scratch")
        lines += [f"COPY --from={len(stages) - 1} {folder} {folder}" for folder in _RESULTS]
        return "\n".join(lines) + "\n"

    def through(self, last: int) -> str:
        """Return the Dockerfile up to and with that step, whose failure does not stop the build."""
        lines = [line for _, line in self._written(last + 1, stop=last)]
        return "\n".join(lines) + "\n\n"

    def step_at(self, line: int) -> int | None:
        """Return the step on this line of `whole`."""
        written = self._written(len(self.steps))
        if not 0 < line <= len(written):
            return None
        step, _ = written[line - 1]
        return step

    def own_line(self, step: int | None) -> int | None:
        """Return the step's line in the component's Dockerfile. A step of ours has none."""
        if step is None:
            return None
        line = self.steps[step].line
        if line <= self._front_start:
            return line
        if line <= self._front_start + self._front_length:
            return None
        return line - self._front_length

    def _written(self, count: int, stop: int | None = None) -> list[tuple[int, str]]:
        """Return the lines of the first `count` steps, each after its step."""
        written = []
        for number, step in enumerate(self.steps[:count]):
            lines = self._lines[step.line - 1 : step.last_line]
            shell = self.shells[number]
            if step.keyword == "RUN" and shell:
                mode = "stop" if number == stop else "run"
                runner = ["/bin/sh", f"{HOME}/in_build/step.sh", str(number), mode]
                lines = self._under_runner(step, lines, runner, shell)
            written += [(number, line) for line in lines]
        return written

    def _under_runner(self, step: Instruction, lines: list[str], runner: list[str], shell: Sequence[str]) -> list[str]:
        """Return the lines of a RUN, changed so that `runner` starts its command and has its mounts."""
        lines = [lines[0].lstrip(), *lines[1:]]
        if step.exec_form:
            # `RUN ["a", "b"]` does not go through SHELL, so the runner's words go in after the bracket.
            # The bracket is at offset 0 of the arguments, and so on the last line that starts at or before that.
            offset, line = max(piece for piece in step.pieces if piece[0] <= 0)
            index = line - step.line
            after_bracket = 1 - offset
            words = json.dumps(runner)[1:-1]
            lines[index] = f"{lines[index][:after_bracket]}{words}, {lines[index][after_bracket:]}"
        # Add no mount of a secret here: for that, BuildKit 0.13 to 0.15 hashes every file of the base.
        lines[0] = re.sub(r"(?i)^run", f"RUN {cache_mount(self._name)}", lines[0])
        return [f"SHELL {json.dumps([*runner, *shell])}", *lines]


def cache_mount(name: str) -> str:
    """Return the flag that mounts a component's own cache, so that `--no-cache` empties only those that it builds."""
    return f"--mount=type=cache,id=imagebuilder-{name},target={CACHE}"


def with_an_open_cache(name: str, base_name: str, front: Sequence[str]) -> list[str]:
    """Return `front` with a step that lets every user write to the cache mount.

    The mount's own `mode` would be subject to the engine's umask.
    The step must run each time, so it is a stage apart: all that `base` takes from it is an empty folder.
    """
    opening = f"RUN {cache_mount(name)} chmod 777 {CACHE} && mkdir /empty # {os.urandom(8).hex()}"
    return [f"FROM {base_name} AS imagebuilder-open", "USER 0", opening, *front, f"COPY --from=0 /empty {HOME}"]


def write_helpers(context: Path, base_id: str) -> str:
    """Copy the programs of tools/in_build to the context, and return the instruction that takes them into `base`."""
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
    """Return the instruction that installs the cache. A Python that cannot run it leaves the compilers as they are."""
    program = f"import sys; sys.path.append({HOME!r}); from in_build.install import main; main(sys.argv[1])"
    command = shlex.join([python.executable, "-I", "-S", "-c", program, python.prefix])
    return f"RUN {command} 2> /dev/null || true"


def _shells(steps: Sequence[Instruction], of_the_base: Sequence[str] | None) -> list[Sequence[str] | None]:
    """Return the shell that is in force at each step. A stage starts with that of the stage it is made from."""
    by_stage: dict[str, Sequence[str] | None] = {}
    shells: list[Sequence[str] | None] = []
    shell = None
    stage = ""
    for step in steps:
        if step.keyword == "FROM":
            words = step.arguments.lower().split()
            stage = words[2] if len(words) == 3 else ""
            shell = by_stage.get(words[0])
            if stage == "base":
                shell = of_the_base
        elif step.keyword == "SHELL" and shell:
            shell = step.exec_form
        if stage:
            by_stage[stage] = shell
        shells.append(shell)
    return shells
