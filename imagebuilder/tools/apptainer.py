"""Starting a squashfs with Apptainer, on this machine and as this user."""

from __future__ import annotations

import csv
import io
import os
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from imagebuilder.common.errors import BadInput, Unavailable
from imagebuilder.model.plan import Mount
from imagebuilder.tools import container_start, process
from imagebuilder.tools.apptainer_trial import TRIAL_MOUNT, added_mounts, require_uncovered, trial_command
from imagebuilder.tools.docker.containers import ContainerSpec
from imagebuilder.tools.docker.supervisor import GRACE_SECONDS
from imagebuilder.tools.host import supervisor

_NV_FOLDER = "/.singularity.d/libs"
# `--nv` also brings the host's libGL, libEGL and libOpenCL, of which the image may have its own.
_DRIVER_LIBRARY = re.compile(r"lib(cuda|nvidia-|nvcuvid|nvoptix).*")
# Nothing of the host's gets in but what is asked for, whatever apptainer.conf says.
_ISOLATED = ["--cleanenv", "--no-eval", "--no-home", "--no-mount=home,cwd,tmp,hostfs,bind-paths", "--no-rocm"]
_USERS_OWN = re.compile(r"(APPTAINER|SINGULARITY).*")
# Turning off `bind-paths` takes this away too, and Gloo looks up the node's own name.
_HOSTS = Mount("/etc/hosts", "/etc/hosts")
_TRIAL_SECONDS = 120


class Root(NamedTuple):
    """A squashfs or an unpacked copy of it, with the options under which this machine can start it."""

    path: str
    options: tuple[str, ...]
    added_mounts: tuple[str, ...] = ()
    """The places in each container where the site mounts something."""


class CannotStart(Unavailable):
    """Apptainer is installed, and starts no container from this path."""


def require_mountable(path: str) -> None:
    """Refuse a path with a line break, which Apptainer takes for the start of another mount."""
    if re.search(r"[\r\n]", path):
        raise BadInput(f"Apptainer cannot mount {path!r}: it has a line break", hint="rename the folder")


def version() -> str:
    """Return the version of the installed Apptainer."""
    return process.run([_program(), "--version"], env=_environment(), timeout=_TRIAL_SECONDS).text.rpartition(" ")[2]


def try_root(path: str) -> Root:
    """Start a container, as Apptainer is set up to and else in a user namespace. Return what worked.

    Refuse an Apptainer whose containers are not what a run needs.
    """
    for options in ((), ("--userns",)):
        trial = _run(Root(path, options), ["--no-nv", _mount_option(TRIAL_MOUNT)], trial_command())
        if trial.status == 0:
            return Root(path, options, added_mounts(trial.stdout))
    raise CannotStart(
        f"Apptainer cannot start a container from {path}: {trial.stderr}",
        hint="it needs user namespaces or its setuid starter, `mount dev = yes` in apptainer.conf, "
        "and a TMPDIR on a local disk that allows programs",
    )


def link_driver_libraries(root: Root, folder: Path) -> None:
    """Fill a folder with links that lead, in a container, to the NVIDIA driver's libraries and no others."""
    listing = _run(root, ["--nv"], ["/bin/sh", "-c", f"cd {_NV_FOLDER} && echo *"])
    names = listing.text.split()
    if "libcuda.so.1" not in names:
        raise Unavailable(
            f"Apptainer's --nv does not find the driver's libcuda.so.1. {listing.stderr}".strip(),
            hint="`ldconfig -p` on the node must list it, and apptainer.conf must have `use nvidia-container-cli = no`",
        )
    for name in filter(_DRIVER_LIBRARY.fullmatch, names):
        (folder / name).symlink_to(f"{_NV_FOLDER}/{name}")


def command(root: Root, spec: ContainerSpec) -> tuple[list[str], process.Environment]:
    """Return the command that runs a container and leaves no process, and the changes to our environment."""
    require_uncovered(spec.mounts, root.added_mounts)
    options = ["--nv" if spec.gpu_vendor == "nvidia" else "--no-nv"]
    options += map(_mount_option, (_HOSTS, *spec.mounts))
    container = _exec(root, options, spec.workdir, container_start.with_exact_environment(spec))
    secrets = {f"APPTAINERENV_{name}": value for name, value in container_start.secret_carriers(spec).items()}
    supervised = [sys.executable, "-I", "-S", supervisor.__file__, str(GRACE_SECONDS), *container]
    return supervised, _environment() | secrets


def _mount_option(mount: Mount) -> str:
    """Return a mount's option. It is a line of CSV, which unlike `--bind` can hold commas and colons."""
    require_mountable(mount.source + mount.destination)
    fields = ["type=bind", f"source={mount.source}", f"destination={mount.destination}"]
    if not mount.writable:
        fields.append("ro")
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return f"--mount={line.getvalue()}"


def _exec(root: Root, options: list[str], workdir: str, argv: list[str]) -> list[str]:
    every_option = [*root.options, *_ISOLATED, *options, f"--cwd={workdir}"]
    return [_program(), "--silent", "--nocolor", "exec", *every_option, root.path, *argv]


def _run(root: Root, options: list[str], argv: list[str]) -> process.Finished:
    return process.run(_exec(root, options, "/", argv), env=_environment(), timeout=_TRIAL_SECONDS)


def _environment() -> dict[str, str | None]:
    """Drop the user's settings, which could add mounts, overlays and variables."""
    changes: dict[str, str | None] = dict.fromkeys(filter(_USERS_OWN.fullmatch, os.environ))
    # Given a folder, Apptainer would unpack an image that it cannot mount anew for each container.
    changes["APPTAINER_TMPDIR"] = os.devnull
    return changes


def _program() -> str:
    if found := shutil.which("apptainer"):
        return found
    raise Unavailable("apptainer is not installed", hint="put it on PATH; conda-forge has a build that needs no root")
