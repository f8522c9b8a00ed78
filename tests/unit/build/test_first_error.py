"""What looks like an error and is survived must not be shown as the cause."""

from pathlib import Path

import pytest

from imagebuilder.build.failures.diagnosis import diagnose

TRACEBACK = ["Traceback (most recent call last):", '  File "setup.py", line 1, in <module>', "    run()"]


def diagnosed(output, status=1, **options):
    log = ["#5 0.1 other.c:1:1: error: of a step that passed", *(f"#7 1.2 {line}" for line in output), "#7 ERROR: no"]
    return diagnose("x", [*log, f"ERROR: failed to solve: exit code: {status}"], Path("log"), **options)


@pytest.mark.parametrize(
    ("harmless", "cause"),
    [
        (["sh: 1: git: not found"], "configure.ac:358: error: required file 'debian/rules.in' not found"),
        (["/tmp/tmpab12.c:1:10: fatal error: omp.h: No such file or directory"], "src/a.c:3:1: error: expected ';'"),
        (["fatal: not a git repository"], "error: package directory 'src' does not exist"),
        ([*TRACEBACK, "ModuleNotFoundError: No module named 'git'", *TRACEBACK], "RuntimeError: no GPU_ARCHS"),
        (["a.c:1:1: warning: error handling is unused"], "k.cu(12): error: identifier is undefined"),
    ],
)
def test_the_summary_passes_over_what_the_build_survived(harmless, cause):
    error = diagnosed([*harmless, cause, "subprocess.CalledProcessError: Command 'x' returned 1"])
    assert error.message.splitlines()[1] == f"  | {cause}" and "is missing" not in error.hint


def test_the_first_of_chained_exceptions_is_the_cause():
    chain = ["ModuleNotFoundError: No module named 'yaml'", "During handling of the above exception, another occurred:"]
    assert 'build-requires = ["pyyaml"]' in diagnosed([*TRACEBACK, *chain, *TRACEBACK, "RuntimeError: no"]).hint


def test_the_line_to_add_keeps_what_the_component_has():
    missing = ["a.c:1:10: fatal error: numa.h: No such file or directory"]
    assert 'build-apt = ["git", "libnuma-dev"]' in diagnosed(missing, build_apt=["git"]).hint
    assert "although `build-apt` has libnuma-dev" in diagnosed(missing, build_apt=["libnuma-dev"]).hint


def test_a_compiler_that_was_killed_is_found_however_much_follows():
    output = ["c++: fatal error: Killed signal terminated program cc1plus", *["warning: unused"] * 500]
    assert "memory-per-job" in diagnosed(output).hint
