"""The runtimes that a site file can choose from."""

from __future__ import annotations

from imagebuilder.run.runtimes.apptainer import ApptainerRuntime
from imagebuilder.run.runtimes.docker import DockerRuntime
from imagebuilder.run.runtimes.enroot import EnrootRuntime
from imagebuilder.run.runtimes.runtime import Runtime

RUNTIMES: dict[str, type[Runtime]] = {
    "docker": DockerRuntime,
    "enroot": EnrootRuntime,
    "apptainer": ApptainerRuntime,
}


def runtime_named(name: str) -> Runtime:
    """Return the runtime that a site file's `runtime` names."""
    return RUNTIMES[name]()
