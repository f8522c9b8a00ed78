"""Finding the programs that scripts/setup/* put outside the checkout."""

import os
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"
# As in scripts/lib.sh. Read at import, before any test changes HOME.
DEV_HOME = Path(
    os.environ.get("IMAGEBUILDER_DEV_HOME")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "imagebuilder-dev"
)


def tool_path(env_name, program):
    """The path of a program from `conda_tool ENV_NAME …` or `deb_tool ENV_NAME …`. Fails the test if it is missing."""
    prefix = DEV_HOME / "tools" / env_name
    for folder in ("bin", "usr/bin", "usr/sbin"):
        if (prefix / folder / program).exists():
            return prefix / folder / program
    raise AssertionError(f"{program} is not in {prefix}; run `make setup`, or its script in scripts/setup/")
