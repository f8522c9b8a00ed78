"""What a compiler quotes from the source is not a cause."""

from pathlib import Path

import pytest

from imagebuilder.build.failures.diagnosis import BuildFailed, diagnose


@pytest.mark.parametrize("words", ["out of memory", "No space left on device", "connection refused"])
def test_a_message_in_the_line_that_does_not_compile_blames_no_machine(words):
    lines = ["#5 1.0 a.c:9:2: error: 'y' undeclared", f'#5 1.0     9 | die("{words}", y);', "#5 ERROR: exit code: 1"]
    failure = diagnose("x", lines, Path("x.log"), network=True)
    assert isinstance(failure, BuildFailed)
    assert words in str(failure)
    assert "does not compile, at a.c:9" in failure.hint
