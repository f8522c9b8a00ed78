"""The script that tries imports, on this Python."""

import os
import subprocess
import sys

from imagebuilder.verify.imports import parse_probe, probe_argv

TWO_CORES = "import os; os.sched_getaffinity = lambda _: {0, 1}\n"
MEETING = """
import os, time
open(__name__ + ".here", "w").close()
while not os.path.exists("{other}.here"):
    time.sleep(0.01)
"""


def test_imports_run_side_by_side_and_each_gets_its_own_answer(tmp_path):
    modules = {"left": MEETING.format(other="right"), "right": MEETING.format(other="left")}
    modules |= {"raises": "1 / 0", "killed": "import os; os.kill(os.getpid(), 9)", "last": "import os; os._exit(3)"}
    for name, source in modules.items():
        (tmp_path / f"{name}.py").write_text(source)
    command = probe_argv(sys.executable, list(modules), TWO_CORES)
    output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)}, text=True)
    assert parse_probe(output) == {
        "left": None,
        "right": None,
        "raises": "ZeroDivisionError: division by zero",
        "killed": "the import ended Python with signal 9",
        "last": "the import ended Python with an exit",
    }
