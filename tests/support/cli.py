"""Running the real command line in a child process."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass

COMMAND = [sys.executable, "-m", "imagebuilder"]
# A traceback that we quote, from a build or a server, is indented or has a prefix. Our own starts its line.
OUR_TRACEBACK = re.compile(r"(?m)^(Traceback \(most recent call last\)|  \+ Exception Group Traceback)")


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def text(self):
        return self.stdout + self.stderr


def imagebuilder(*arguments, cwd=None, env=None, expect=0, prefix=()):
    """Run a command and assert its exit status. In `env`, None unsets a variable. `prefix` starts it."""
    merged = {name: str(value) for name, value in {**os.environ, **(env or {})}.items() if value is not None}
    command = [*prefix, *COMMAND, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=merged, capture_output=True, text=True)
    outcome = Outcome(done.returncode, done.stdout, done.stderr)
    assert "--debug" in arguments or not OUR_TRACEBACK.search(outcome.stderr), outcome.text
    assert "internal error" not in outcome.stderr, outcome.text
    assert expect is None or outcome.status == expect, f"exit {outcome.status}, expected {expect}\n{outcome.text}"
    return outcome
