"""docker buildx."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from imagebuilder.common.credentials import redact
from imagebuilder.common.errors import BadInput, Unavailable
from imagebuilder.tools import process
from imagebuilder.tools.docker.engine import Engine

_INSTALL_HINT = "install Docker's buildx plugin (0.10 or newer); in a checkout, scripts/with-engine provides one"


@dataclass(frozen=True)
class Builder:
    engine: Engine
    name: str
    driver: str
    native_platform: str | None
    platforms: tuple[str, ...]

    @classmethod
    def find(cls, engine: Engine, name: str | None = None) -> Builder:
        """With no name, the engine's own: only that one sees an image that no registry has."""
        name = name or _own_name(engine)
        done = process.run(["docker", "buildx", "inspect", "--bootstrap", f"--builder={name}"], env=engine.cli_env)
        if "no builder" in done.stderr:
            raise BadInput(f"there is no builder {name!r}", hint="`docker buildx ls` lists them")
        # buildx reports a node that is down among its details, and exits 0.
        if (down := re.search(r"(?m)^Error:\s*(.*)", done.text)) or done.status:
            missing = re.search(r"unknown (command|flag)|not a docker command", done.stderr)
            cause = down[1] if down else done.stderr
            problem = "docker buildx is not installed" if missing else f"the builder {name} does not answer: {cause}"
            raise Unavailable(problem, hint=_INSTALL_HINT if missing else None)
        driver = re.search(r"(?m)^Driver:\s*(\S+)", done.text)
        nodes = [re.findall(r"linux/\w+", line) for line in re.findall(r"(?m)^Platforms:.*", done.text)]
        native = nodes[0][0] if len(nodes) == 1 and nodes[0] else None
        return cls(engine, name, driver[1] if driver else "", native, tuple(p for node in nodes for p in node))

    @property
    def is_the_engines_own(self) -> bool:
        return self.driver == "docker" and self.name == _own_name(self.engine)

    def build(
        self,
        folder: Path,
        *,
        platform: str,
        output: Path | str,
        contexts: Mapping[str, Path] = {},
        arguments: Mapping[str, str] = {},
        secrets: Mapping[str, str] = {},
        network: bool = False,
        no_cache: bool = False,
        on_line: Callable[[str], None] = lambda line: None,
    ) -> bool:
        """Build `folder`/Dockerfile. Its last stage goes to `output`: a tar at a path, or a tag in the engine."""
        is_tar = isinstance(output, Path)
        allowed_network = "host" if self.is_the_engines_own else "default"
        command = [
            *("docker", "buildx", "build", f"--builder={self.name}", f"--platform={platform}", "--progress=plain"),
            f"--network={allowed_network if network else 'none'}",
            *(f"--build-context={name}={path}" for name, path in contexts.items()),
            *(f"--build-arg={name}={value}" for name, value in arguments.items()),
            *(["--no-cache"] if no_cache else []),
            *(f"--secret=id={name},env={_secret_variable(name)}" for name in secrets),
            *(["--output=type=tar,dest=-"] if is_tar else ["--load", f"--tag={output}"]),
            str(folder),
        ]
        env = {**self.engine.cli_env, "BUILDX_NO_DEFAULT_ATTESTATIONS": "1", "BUILDX_GIT_INFO": "0", "NO_COLOR": "1"}
        if self.driver == "docker" and not self.is_the_engines_own:
            # Another context's engine, which buildx uses only from within that context.
            env |= {"DOCKER_HOST": None, "DOCKER_CONTEXT": self.name}
        # Either would reach into the build from outside the lock.
        env |= {"SOURCE_DATE_EPOCH": None, "EXPERIMENTAL_BUILDKIT_SOURCE_POLICY": None}
        env |= {_secret_variable(name): value for name, value in secrets.items()}
        with (
            open(output if is_tar else os.devnull, "wb") as tar,
            process.started(command, env=env, stdout=tar, stderr=subprocess.PIPE) as child,
        ):
            assert child.stderr
            for line in child.stderr:
                on_line(redact(line.decode(errors="replace")).rstrip("\r\n"))
            return child.wait() == 0


def _own_name(engine: Engine) -> str:
    return engine.cli_env.get("DOCKER_CONTEXT") or "default"


def _secret_variable(name: str) -> str:
    return name.upper().replace("-", "_")
