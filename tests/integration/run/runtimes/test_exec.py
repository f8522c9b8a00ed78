"""`exec` with input, on a terminal, and with an edited file."""

import contextlib
import fcntl
import os
import select
import struct
import subprocess
import termios
import time

import pytest

from tests.support.bench import SITE_PACKAGES, python
from tests.support.cli import COMMAND
from tests.support.places import PLACES, processes_with

on_this_machine = pytest.mark.parametrize("placed", [name for name in PLACES if not PLACES[name].slurm], indirect=True)


@contextlib.contextmanager
def started(bench, *arguments, prefix=(), **streams):
    env = {name: str(value) for name, value in {**os.environ, **bench.env}.items() if value is not None}
    command = [*prefix, *bench.prefix, *COMMAND, "exec", bench.target, *arguments]
    with subprocess.Popen(command, cwd=bench.root, env=env, **streams) as child:
        try:
            yield child
        finally:
            child.terminate()


def piped(bench, data, *arguments):
    with started(bench, *arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        return *child.communicate(data, timeout=120), child.returncode


@on_this_machine
def test_a_piped_script_runs_and_its_failure_counts(placed):
    output, errors, status = piped(placed, b"echo $BAKED; echo aside >&2; exit 7\n", "--", "bash")
    assert (output, status) == (b"image\n", 1)
    assert b"aside" in errors and b"failed with status 7" in errors
    assert not list((placed.root / "results").rglob(".input"))


def test_input_arrives_byte_for_byte_also_as_dev_stdin(bench):
    data = bytes(range(256)) * 4096
    output, _, status = piped(bench, data, "--", "cat", "/dev/stdin")
    assert (output, status) == (data, 0)


def test_a_command_may_end_before_its_input_does(bench):
    with started(bench, "--", "echo", "--version", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.wait(120) == 0
        assert b"coreutils" in child.stdout.read()  # The program ran, and not a shell's builtin.


@on_this_machine
def test_a_command_that_waits_for_input_can_be_cancelled(placed):
    script = f"echo waiting; exec sh -c 'read line' {placed.root.parent.name}-reader"
    with started(placed, "--", "sh", "-c", script, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"waiting\n"
        child.terminate()
        assert child.wait(120) == 143
    assert placed.result("exec")["status"] == "cancelled"
    assert not processes_with(f"{placed.root.parent.name}-reader")
    assert not list((placed.root / "results").rglob(".input"))


def test_under_slurm_input_is_refused_and_not_dropped(bench):
    bench.site(slurm={})
    _, errors, status = piped(bench, b"echo hello\n", "--", "bash")
    assert status == 2 and b"cannot read this input" in errors


@on_this_machine
def test_bash_on_a_terminal_is_a_shell(placed):
    placed.env["PASS"] = "open-sesame"
    ours, theirs = os.openpty()
    before = termios.tcgetattr(theirs)
    screen = bytearray()

    def expect(text):
        deadline = time.monotonic() + 120
        while text not in screen:
            assert time.monotonic() < deadline and b"results: " not in screen, screen.decode()
            if select.select([ours], [], [], 0.1)[0]:
                screen.extend(os.read(ours, 4096))

    def resize(rows):
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", rows, 100, 0, 0))

    resize(30)
    arguments = ("-e", "PASS", "-e", "PS1=ready>", "--", "bash", "--norc")
    with started(placed, *arguments, prefix=["setsid", "-c"], stdin=theirs, stdout=theirs, stderr=theirs) as child:
        expect(b"ready>")
        os.write(ours, b"stty size; echo [$PASS]; sh -c 'echo $((6 * 7)); exec sleep 600'\r")
        expect(b"30 100\r\n[***]\r\n42")
        resize(40)
        os.write(ours, b"\x03")
        expect(b"^C")
        os.write(ours, b"echo status $?; stty size; exit 0\r")
        expect(b"status 130\r\n40 100")
        expect(b"results: ")
        assert child.wait(120) == 0
    assert termios.tcgetattr(theirs) == before
    assert "[***]" in placed.log(name="exec") and b"open-sesame" not in screen
    os.close(ours)
    os.close(theirs)


def test_report_shows_exec_only_when_asked(bench):
    bench("exec", bench.target, "--", "true")
    assert "only runs of `exec`" in bench("report", expect=2).stderr
    bench.recipe(benchmark={"command": ["true"]})
    bench.run()
    [folder] = bench.folders("exec")
    assert folder.name not in bench("report").stdout
    for named in (folder.parent, folder, folder / "result.json"):
        assert folder.name in bench("report", named).stdout


@pytest.fixture
def edited(tmp_path):
    (tmp_path / "edited.py").write_text('VALUE = "edited"\n')
    return ["--mount", f"{tmp_path}/edited.py:{SITE_PACKAGES}/alpha/__init__.py"]


def test_only_an_unverified_run_takes_an_edited_file_and_its_result_names_it(bench, edited):
    command = [*edited, "--", *python("import alpha; print(alpha.VALUE)")]
    assert bench("exec", bench.target, "--unverified", *command).stdout == "edited\n"
    result = bench.result("exec")
    [code] = result["cells"][0]["outside_code"]
    assert not result["verified"] and code["replaces"] == f"{SITE_PACKAGES}/alpha/__init__.py"
    # The store has now seen these mounts pass.
    assert "--unverified" in bench("exec", bench.target, *command, expect=1).stderr


def test_what_the_mount_does_not_explain_still_taints(bench, edited):
    script = "echo > /tmp/json.py; cd /tmp; python3 -c 'import alpha, json'"
    done = bench("exec", bench.target, "--unverified", *edited, "--", "sh", "-c", script, expect=1)
    assert "/tmp/json.py was run in place of" in done.stderr and "alpha/__init__.py was" not in done.stderr
