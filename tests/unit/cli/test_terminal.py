"""The command line as a terminal and a shell see it."""

import os
import pty
import subprocess
import sys

import pytest

from imagebuilder.cli.output import print_remarks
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


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("ver", "verify"),
        ("build ki", "kimik3"),
        ("exec ki", "kimik3"),
        ("run sm", "smoke"),
        ("bisect kimik3 --recipe sm", "smoke"),
        ("init demo", "demo-cpu"),
        ("lock ki", "kimik3"),
        ("lock kimik3 --update base mo", "mori"),
        ("lock broken --update mo", None),
    ],
)
def test_the_shell_completes_names(tmp_path, words, expected):
    target = 'hardware = "cpu"\nbase = "b"\n[components.mori]\nwheel = "mori"'
    write_files(tmp_path, {"locks/kimik3.toml": target, "locks/broken.toml": "[", "recipes/smoke.yaml": ""})
    env = {"COMP_WORDS": f"imagebuilder {words}", "COMP_CWORD": words.count(" ") + 1}
    offered = imagebuilder(cwd=tmp_path, env={"_IMAGEBUILDER_COMPLETE": "bash_complete", **env})
    assert offered.text.split() == ([f"plain,{expected}"] if expected else [])


@pytest.mark.parametrize(("columns", "indent"), [(50, 8), (30, 4)])
def test_a_terminal_gets_a_tables_prose_wrapped_between_words(capsys, monkeypatch, columns, indent):
    remark = "the builder default runs linux/amd64 and linux/arm64 through emulation"
    print_remarks(("CHECK", ""), [("buildx", remark)])
    assert capsys.readouterr().out == f"CHECK\nbuildx  {remark}\n"
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_remarks(("CHECK", ""), [("buildx", remark)])
    lines = capsys.readouterr().out.splitlines()
    assert " ".join(lines).split() == ["CHECK", "buildx", *remark.split()] and max(map(len, lines)) <= columns
    assert len(lines[-1]) - len(lines[-1].lstrip()) == indent


def test_a_mistyped_command_gets_the_nearest_one():
    assert "did you mean 'build'?" in imagebuilder("biuld", expect=2).stderr
