"""The command line under caps on memory, CPU time and file size, so that a limit which fails harms nothing."""

import os
import subprocess

from tests.support.cli import COMMAND

MEMORY_BYTES = 512 * 2**20
CPU_SECONDS = 20
FILE_BYTES = 64 * 2**20


def refusal(*arguments, cwd, env=None, expect=2):
    """What the command says as it refuses. Meeting a cap gives another status, or an internal error."""
    caps = [f"--data={MEMORY_BYTES}", f"--cpu={CPU_SECONDS}", f"--fsize={FILE_BYTES}", "--core=0"]
    merged = {name: str(value) for name, value in {**os.environ, **(env or {})}.items() if value is not None}
    command = ["prlimit", *caps, "--", *COMMAND, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=merged, capture_output=True, text=True)
    assert done.returncode == expect and "internal error" not in done.stderr, (done.returncode, done.stderr[-2000:])
    assert len(done.stderr) < 4000
    return done.stderr
