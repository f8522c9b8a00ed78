"""The first command in a container that starts from a squashfs. It does what Docker's engine would."""

from __future__ import annotations

import os
import platform

from imagebuilder.tools.docker.containers import ContainerSpec
from imagebuilder.tools.docker.supervisor import OPEN_FILES

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_CARRIER_PREFIX = "IMAGEBUILDER_PASSED_"
# An ordinary user cannot go above a hard limit, and then gets that.
_RAISE = 'raise() { ulimit "$1" "$2" 2>/dev/null || ulimit "$1" "$(ulimit -H "$1")"; }'


def with_limits(spec: ContainerSpec, argv: list[str]) -> list[str]:
    """Return a command that sets the umask and limits that Docker would for this container, then runs `argv`."""
    lines = ["umask 022", _RAISE, f"raise -n {OPEN_FILES}"]
    if spec.gpu_vendor or spec.devices:
        lines.append("raise -l unlimited; raise -s 65536")
    return ["/bin/sh", "-c", "\n".join([*lines, 'exec "$@"']), "sh", *argv]


def with_exact_environment(spec: ContainerSpec) -> list[str]:
    """Return the container's command, behind an `env` that leaves it only the spec's variables.

    Anyone on the node can read arguments, so `env` takes each secret from one of `secret_carriers`.
    """
    command = ["/usr/bin/env", "-i"]
    if spec.secrets:
        command += ["-S", " ".join(f"{name}=${{{_CARRIER_PREFIX}{name}}}" for name in spec.secrets)]
    variables = {"PATH": _DEFAULT_PATH, "HOSTNAME": platform.node(), **spec.env}
    command += [f"{name}={value}" for name, value in variables.items() if name not in spec.secrets]
    return [*command, *with_limits(spec, spec.argv)]


def secret_carriers(spec: ContainerSpec) -> dict[str, str]:
    """Return the variables that must reach the container, under names that mean nothing to a runtime."""
    return {_CARRIER_PREFIX + name: os.environ[name] for name in spec.secrets}
