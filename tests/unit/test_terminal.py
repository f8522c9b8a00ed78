"""The command line as a terminal and a shell see it."""

import os
import pty
import subprocess
import sys

from tests.support.cli import imagebuilder
from tests.support.packages import write_files

SHOW_A_TASK = """
import sys
from imagebuilder.cli.progress import for_stderr
progress = for_stderr()
with progress.task("building mori") as task:
    task.status("[3/9] [bold]a.cpp \\x1b]0;title\\x07")
    sys.stdin.readline()
    progress.warn("slow")
"""


def on_a_terminal(env, wait_for):
    ours, theirs = pty.openpty()
    env = {**{k: v for k, v in os.environ.items() if k not in ("CI", "NO_COLOR")}, "TERM": "xterm", **env}
    shown = b""
    with subprocess.Popen([sys.executable, "-c", SHOW_A_TASK], stdin=subprocess.PIPE, stderr=theirs, env=env) as child:
        while wait_for not in shown:
            shown += os.read(ours, 4096)
        child.stdin.close()
        while b"slow" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    return shown.decode()


def test_progress_is_live_on_a_terminal_and_a_logs_text_stays_text():
    shown = on_a_terminal({}, wait_for=b"a.cpp")
    assert "building mori" in shown and "[bold]a.cpp" in shown and "\x1b[?25l" in shown and "\x1b]0;" not in shown


def test_ci_gets_plain_lines_and_no_color_no_colour():
    assert on_a_terminal({"CI": "true", "NO_COLOR": "1"}, wait_for=b"").strip() == "warning: slow"


def test_the_shell_completes_commands_and_targets(tmp_path):
    write_files(tmp_path, {"locks/kimik3.toml": "", "locks/other.toml": ""})
    for words, expected in (("imagebuilder ver", "verify"), ("imagebuilder build ki", "kimik3")):
        env = {"_IMAGEBUILDER_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": words.count(" ")}
        assert imagebuilder(cwd=tmp_path, env=env).stdout.split() == [f"plain,{expected}"]
