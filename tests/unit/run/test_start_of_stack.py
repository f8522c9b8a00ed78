"""The watcher knows a Python by the number that its hook reports."""

import os
import sys
from subprocess import PIPE, Popen

from imagebuilder.run.observe.in_container import start_of_stack


def test_a_program_that_is_still_being_loaded_is_not_taken_for_another():
    for _ in range(50):
        script = 'echo; read -r _; exec "$0" -IS -c 0'
        with Popen(["sh", "-c", script, sys.executable], stdin=PIPE, stdout=PIPE) as child:
            child.stdout.readline()
            seen = {start_of_stack(f"/proc/{child.pid}"), "0"}
            child.stdin.close()
            while not os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                seen.add(start_of_stack(f"/proc/{child.pid}"))
        assert len(seen - {"0"}) <= 2  # The shell's and Python's.
