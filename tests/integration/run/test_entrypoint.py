"""An image whose entrypoint exports variables never runs without them, unless its user has said so."""

import pytest

from tests.support.projects import Scratch

SCRIPT = '#!/bin/sh\nexport TUNED=fast\nexport PATH="/opt/tools:$PATH"\nexec "$@"\n'
ECHO = ("--", "sh", "-c", "echo $TUNED ${PATH%%:*}")


def test_init_asks_and_exec_waits_for_the_answer(tmp_path, slim_base, derive_image, unique_name):
    lines = ["COPY start /start", "RUN chmod +x /start", 'ENTRYPOINT ["/start"]']
    image = derive_image(slim_base, lines, {"start": SCRIPT})
    app = Scratch(tmp_path, unique_name("baked"))
    try:
        assert "sets PATH, TUNED" in app("init", "theirs", "--from-image", image, expect=2).stderr
        assert "sets PATH;" in app("init", "theirs", "--from-image", image, "-e", "TUNED=fast", expect=2).stderr
        assert not list((app.root / "locks").iterdir())

        app("init", "theirs", "--from-image", image, "--skip-entrypoint")
        assert app("exec", "theirs", *ECHO).stdout == "/usr/local/sbin\n"
        # As release 0.1 wrote the target.
        target = app.root / "locks/theirs.toml"
        target.write_text(target.read_text().partition("[[waivers]]")[0])
        assert "[entrypoint]" in app("verify", "theirs").stdout
        assert "sets PATH, TUNED" in app("exec", "theirs", *ECHO, expect=1).stderr
        assert "sets PATH, TUNED" in app("exec", "theirs", "--unverified", *ECHO).stderr

        answers = ("-e", "TUNED=fast", "-e", "PATH=/opt/tools:$PATH")
        assert "next: imagebuilder build" in app("init", app.name, "--from-image", image, *answers).stdout
        app.build()
        assert app("exec", app.name, *ECHO).stdout == "fast /opt/tools\n"

        app.target('[env]\nTUNED = "fast"', base=image)
        app.build()
        assert "base's entrypoint sets PATH;" in app("exec", app.name, *ECHO, expect=1).stderr
    finally:
        app.close()


@pytest.mark.parametrize(("program", "status"), [("/usr/bin/stdbuf", 2), ("/usr/bin/setsid", 0), ("sleep", 0)])
def test_a_compiled_entrypoint_is_judged_by_what_it_calls(real, derive_image, program, status):
    """stdbuf gives its command LD_PRELOAD, and setsid gives it nothing."""
    image = derive_image(real.base, [f'ENTRYPOINT ["{program}"]'])
    outcome = real("init", "theirs", "--from-image", image, expect=status)
    assert (f"may set variables through the program {program}" in outcome.stderr) == bool(status)
