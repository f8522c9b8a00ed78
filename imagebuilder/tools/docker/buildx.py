"""Building Dockerfiles with `docker buildx`."""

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
    """One of buildx's builders, which is known to answer."""

    engine: Engine
    name: str
    driver: str
    native_platform: str | None
    """The platform that it builds without emulation. It is known only if there is one node."""
    platforms: tuple[str, ...]

    @classmethod
    def find(cls, engine: Engine, name: str | None = None) -> Builder:
        """Start the builder of that name, and return it.

        The default is the engine's own, since only that one sees an image that no registry has.
        Where no engine answers, it is the one that buildx itself would take.
        """
        if name is None and engine.reachable():
            name = _own_name(engine)
        details = _inspect(engine, name)
        name = _field(details, "Name")
        driver = _field(details, "Driver")
        nodes = re.findall(r"(?m)^Platforms:.*", details)
        platforms = re.findall(r"linux/\w+", "\n".join(nodes))
        native_platform = None
        if len(nodes) == 1 and platforms:
            native_platform = platforms[0]
        return cls(engine, name, driver, native_platform, tuple(platforms))

    @property
    def is_the_engines_own(self) -> bool:
        """Whether this is the builder inside our engine."""
        return self.driver == "docker" and self.name == _own_name(self.engine)

    def build(
        self,
        folder: Path,
        *,
        platform: str,
        output: Path | str | None,
        contexts: Mapping[str, Path] = {},
        arguments: Mapping[str, str] = {},
        network: bool = False,
        no_cache: bool = False,
        on_line: Callable[[str], None] = lambda line: None,
    ) -> bool:
        """Build `folder`/Dockerfile, and return whether that succeeded.

        The last stage goes to `output`: a tar if that is a path, a tag in the engine if it is text, or else nowhere.
        """
        command = ["docker", "buildx", "build", f"--builder={self.name}", f"--platform={platform}"]
        command += ["--progress=plain", f"--network={self._network_mode(network)}"]
        command += [f"--build-context={name}={path}" for name, path in contexts.items()]
        command += [f"--build-arg={name}={value}" for name, value in arguments.items()]
        if no_cache:
            command.append("--no-cache")
        stdout_path = Path(os.devnull)
        if isinstance(output, Path):
            command.append("--output=type=tar,dest=-")
            stdout_path = output
        elif output:
            command += ["--load", f"--tag={output}"]
        else:
            command.append("--output=type=cacheonly")
        command.append(str(folder))
        env = self._environment()
        with (
            stdout_path.open("wb") as stdout,
            process.started(command, env=env, stdout=stdout, stderr=subprocess.PIPE) as child,
        ):
            assert child.stderr
            for line in child.stderr:
                on_line(redact(line.decode(errors="replace")).rstrip("\r\n"))
            return child.wait() == 0

    def _network_mode(self, allowed: bool) -> str:
        if not allowed:
            return "none"
        if self.is_the_engines_own:
            return "host"
        return "default"

    def _environment(self) -> process.Environment:
        env = {
            **self.engine.cli_env,
            "BUILDX_NO_DEFAULT_ATTESTATIONS": "1",
            "BUILDX_GIT_INFO": "0",
            "NO_COLOR": "1",
        }
        if self.driver == "docker" and not self.is_the_engines_own:
            # Another context's engine, which buildx uses only from within that context.
            env |= {"DOCKER_HOST": None, "DOCKER_CONTEXT": self.name}
        # Either would reach into the build from outside the lock.
        env |= {"SOURCE_DATE_EPOCH": None, "EXPERIMENTAL_BUILDKIT_SOURCE_POLICY": None}
        return env


def _inspect(engine: Engine, name: str | None) -> str:
    """Start a builder, and return buildx's description of it. With no name, buildx chooses."""
    command = ["docker", "buildx", "inspect", "--bootstrap"]
    if name:
        command.append(f"--builder={name}")
    done = process.run(command, env=engine.cli_env)
    if name and "no builder" in done.stderr:
        raise BadInput(f"there is no builder {name!r}", hint="`docker buildx ls` lists them")
    # buildx reports a node that is down among its details, and exits 0.
    node_error = re.search(r"(?m)^Error:\s*(.*)", done.text)
    if done.status == 0 and not node_error:
        return done.text
    if re.search(r"unknown (command|flag)|not a docker command", done.stderr):
        raise Unavailable("docker buildx is not installed", hint=_INSTALL_HINT)
    cause = done.stderr
    if node_error:
        cause = node_error[1]
    name = name or _field(done.text, "Name") or _own_name(engine)
    raise Unavailable(f"the builder {name} does not answer: {cause}")


def _field(details: str, name: str) -> str:
    """Return the first value of that name in buildx's description, which is the builder's and not a node's."""
    if found := re.search(rf"(?m)^{name}:[ \t]*(\S+)", details):
        return found[1]
    return ""


def _own_name(engine: Engine) -> str:
    """Return the name of the engine's own builder, which is that of its context."""
    return engine.cli_env.get("DOCKER_CONTEXT") or "default"
