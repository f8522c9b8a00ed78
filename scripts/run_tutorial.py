"""Runs the commands of docs/tutorial.md in the working folder, and fails if one does not print what the page shows.

The commands are those after `$ ` in the page's `console` blocks. In their output, `…` stands for any text.
"""

import argparse
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"
CONSOLE_BLOCK = re.compile(r"^```console\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A run's ID, a hash, and a measurement at the end of a line.
DIFFERS_BETWEEN_RUNS = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}|[0-9a-f]{12,}|(?<= )[\d,]+(\.\d+)?$")


@dataclass
class Step:
    command: str
    shown: list[str]

    @property
    def expected_status(self) -> int:
        is_refused = any(line.startswith("error:") for line in self.shown)
        return 1 if is_refused else 0


def read_steps(page: str) -> list[Step]:
    """Return each command of the page, with the lines of output under it."""
    steps = []
    for block in CONSOLE_BLOCK.findall(page):
        for text in re.split(r"(?m)^\$ ", block)[1:]:
            lines = text.splitlines()
            command_length = 1
            if lines[0].endswith("<<'END'"):
                command_length = lines.index("END") + 1
            steps.append(Step("\n".join(lines[:command_length]), lines[command_length:]))
    return steps


def comparable(line: str) -> str:
    """Return a line without its column widths and without what differs between runs."""
    return DIFFERS_BETWEEN_RUNS.sub("#", " ".join(line.split()))


def first_missing_line(shown: list[str], printed: list[str]) -> str | None:
    """Return the first shown line that was not printed, or not in that order."""
    remaining = map(comparable, printed)
    for line in shown:
        if line in ("", "…"):
            continue
        pattern = ".*".join(re.escape(piece) for piece in comparable(line).split("…"))
        if not any(re.fullmatch(pattern, candidate) for candidate in remaining):
            return line
    return None


def run(command: str) -> tuple[int, list[str]]:
    """Run a command in a shell, show its output as it comes, and return its status and its lines."""
    print(f"\n$ {command}", flush=True)
    printed = []
    with subprocess.Popen(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            printed.append(line)
    return process.returncode, printed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", help="the image to give to `init`, in place of Docker Hub's")
    base = parser.parse_args().base

    for step in read_steps(TUTORIAL.read_text("utf-8")):
        if base and step.command.startswith("imagebuilder init "):
            step.command += f" --base {shlex.quote(base)}"
        status, printed = run(step.command)
        if status != step.expected_status:
            sys.exit(f"the command exited with status {status}, and the tutorial expects {step.expected_status}")
        if missing := first_missing_line(step.shown, printed):
            sys.exit(f"the tutorial shows a line that the command did not print: {missing}")


if __name__ == "__main__":
    main()
