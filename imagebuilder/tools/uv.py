"""uv, as a resolver for a Python and a platform that need not be this machine's.

It runs no package's code.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.model.index_settings import IndexSettings
from imagebuilder.tools import process
from imagebuilder.tools.network.http import timeout_seconds

# These only say how to connect. Others, such as UV_OVERRIDE or UV_RESOLUTION, would make the lock
# depend on who ran it.
_KEPT_VARIABLES = re.compile(r"UV_(HTTP_\w+|NATIVE_TLS|SYSTEM_CERTS|INSECURE_HOST|KEYRING_PROVIDER|CONCURRENT_\w+)")
_NO_INDEX = IndexSettings(indexes=[], find_links=[], strategy="first-index", insecure_hosts=[])


class NoSolution(Refused):
    """The requirements conflict. The message is uv's account of who asked for what.

    uv gives that account only as prose, so these methods are the one place that reads its wording.
    """

    def unknown_packages(self) -> list[str]:
        """Return the packages that uv found in no index."""
        return re.findall(r"(\S+) was not found in the", self.message)

    def starts_from_missing(self, package: str) -> bool:
        """Return whether uv's first reason is that this package, or the wanted version, is missing."""
        name = re.escape(package)
        reason = rf"Because (there is no version of {name}[=<>~!\[]|{name} was not found in)"
        return bool(re.match(reason, self.message))

    def mentions(self, package: str) -> bool:
        """Return whether this package takes part in the conflict."""
        return bool(re.search(rf"(?<![\w-]){re.escape(package)}(?![\w-])", self.message))

    def lacks_wheels(self) -> bool:
        """Return whether a package was ruled out because it has no usable wheel."""
        return bool(re.search(r"no usable wheels|has no wheels|Wheels are required", self.message))


@dataclass
class SolverProblem:
    """What to resolve, and for which Python and platform."""

    python_version: str
    platform: str
    requirements: list[str]
    constraints: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    preferred: Mapping[str, str] = field(default_factory=dict)
    """Versions to keep unless something forces them to move."""
    find_links: Sequence[str] = ()


def solve(problem: SolverProblem, settings: IndexSettings | None, scratch: Path) -> list[dict[str, Any]]:
    """Return the packages of the solution, as pylock.toml lists them.

    uv's cache is in `scratch`, so a new release is seen at once. With no `settings` it opens no connection.
    """
    import tomli

    env = _without_foreign_variables() | {"UV_NO_WRAP": "1"}
    if settings is None:
        settings = _NO_INDEX
        env["UV_OFFLINE"] = "1"
    else:
        env |= _connection_variables(scratch)
    _write_problem(problem, scratch)
    _write_config(problem, settings, scratch)
    done = process.run(_command(problem, settings), cwd=scratch, env=env)
    if done.status:
        raise _error(done.stderr)
    solution = tomli.loads((scratch / "pylock.toml").read_text())
    packages: list[dict[str, Any]] = solution.get("packages", [])
    return packages


def _write_problem(problem: SolverProblem, scratch: Path) -> None:
    import tomli_w

    files = {
        "requirements.txt": problem.requirements,
        "constraints.txt": problem.constraints,
        "overrides.txt": problem.overrides,
    }
    for name, lines in files.items():
        (scratch / name).write_text("".join(f"{line}\n" for line in lines))
    # uv prefers the versions that it finds in its output file.
    preferred = [{"name": name, "version": version} for name, version in problem.preferred.items()]
    earlier_solution = {"lock-version": "1.0", "created-by": "imagebuilder", "packages": preferred}
    (scratch / "pylock.toml").write_text(tomli_w.dumps(earlier_solution))


def _write_config(problem: SolverProblem, settings: IndexSettings, scratch: Path) -> None:
    """Write the addresses to a file, as they may hold tokens and a process's arguments are public."""
    import tomli_w

    indexes: list[dict[str, object]] = []
    for index in settings.indexes:
        indexes.append({"url": index.url, "format": "flat" if index.flat else "simple"})
    if indexes:
        indexes[-1]["default"] = True  # It takes the place of PyPI.
    config = {
        "index": indexes,
        "find-links": [*problem.find_links, *settings.find_links],
        "allow-insecure-host": settings.insecure_hosts,
    }
    (scratch / "uv.toml").write_text(tomli_w.dumps(config))


def _command(problem: SolverProblem, settings: IndexSettings) -> list[str]:
    from uv import find_uv_bin

    command = [
        *(find_uv_bin(), "pip", "compile", "requirements.txt"),
        *("-c", "constraints.txt", "--overrides", "overrides.txt"),
        *("--config-file", "uv.toml", "--output-file", "pylock.toml", "--cache-dir", "cache", "--quiet"),
        *("--python", sys.executable, "--python-version", problem.python_version, "--no-python-downloads"),
        *("--python-platform", problem.platform, "--only-binary", ":all:", "--color", "never"),
        *("--index-strategy", settings.strategy),
    ]
    if not settings.indexes:
        command.append("--no-index")
    return command


def _error(stderr: str) -> NoSolution | Unavailable:
    """Return the error for a failed resolution, with uv's text freed of its layout."""
    text = re.sub(r"[×╰├─▶│]", " ", stderr)
    text = re.sub(r"\n\s+(?!hint:)", " ", text)
    text = re.sub(r"[ \t]+", " ", text).strip().removeprefix("error: ")
    login_was_refused = re.search(r"\b(401|403)\b", text)
    if "No solution found" in text and not login_was_refused:
        return NoSolution(re.sub(r"^No solution found when resolving dependencies:?\s*(cause: )?", "", text))
    return Unavailable(f"cannot resolve the Python packages: {text}")


def _without_foreign_variables() -> dict[str, str | None]:
    return dict.fromkeys(name for name in os.environ if name.startswith("UV_") and not _KEPT_VARIABLES.match(name))


def _connection_variables(scratch: Path) -> dict[str, str | None]:
    from imagebuilder.tools.network import trust

    env: dict[str, str | None] = {"SSL_CERT_FILE": str(trust.bundle(scratch)), "SSL_CERT_DIR": None}
    env["SSL_CLIENT_CERT"] = trust.client_certificate()
    if seconds := timeout_seconds(default=0):
        env["UV_HTTP_TIMEOUT"] = str(max(1, int(seconds)))
    return env
