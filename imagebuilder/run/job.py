"""A job: a plan, with all that was settled before anything starts. A scheduler is handed one."""

from __future__ import annotations

import json
import os
import posixpath
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec

from imagebuilder.common.declared_secrets import is_distinct
from imagebuilder.common.digests import short
from imagebuilder.common.errors import BadInput, ImagebuilderError, Refused, Unavailable
from imagebuilder.model.hardware import Hardware, hardware_of
from imagebuilder.model.image_driver import ImageDriver
from imagebuilder.model.plan import Plan, Process, Script
from imagebuilder.model.result import ImageRecord, Result
from imagebuilder.model.site import Site
from imagebuilder.squashfs.receipt import Receipt

Input = Literal["none", "stream", "terminal"]


class WrongNode(Refused):
    """The node is not one that the image was built for. That says nothing about the image."""


class JobImage(msgspec.Struct, kw_only=True):
    """A verified image, and what a node needs to know of it."""

    target: str
    record: ImageRecord
    platform: str
    hardware: str
    env: dict[str, str]
    python: str | None = None
    python_folders: list[str] = []
    """The standard library, then the site folders."""
    editable_packages: list[tuple[str, str]] = []
    standard_libraries: list[str] = []
    """Of every Python in the image that can load the observer's hook."""
    code: bytes = b""
    """Its modules, libraries and programs, as `ImageCode.packed` gives them."""
    imports: dict[str, str] = {}
    """Modules that verify could not try, each with its component."""
    gpu_imports: dict[str, str] = {}
    """The same, for modules that need a GPU."""
    drivers: list[ImageDriver] = []
    cuda: tuple[int, int] | None = None
    """The version of CUDA that it is built for."""
    prebuilt_kernels: list[str] = []
    """AITER's modules, where a process is told to look for them in another folder."""
    patched: list[str] = []
    """The places at which an unverified run's mounts change its files."""
    squashfs: str | None = None
    receipt: Receipt | None = None

    @property
    def built_for(self) -> Hardware:
        """Its hardware, with its platform."""
        return hardware_of(self.hardware, self.platform, self.record.gpu_arch)


class KeptInput(msgspec.Struct, frozen=True):
    """Weights or a mount that must hold what the passed cells of a resumed run found there."""

    source: str
    model: str
    digest: str
    """A key of `Result.inputs`."""


class Job(msgspec.Struct, kw_only=True, dict=True):
    """All that the executor needs, in a form that can wait in a file."""

    plan: Plan
    site: Site
    images: dict[str, JobImage]
    folder: str
    """The run's folder, `results/RECIPE/RUN`."""
    echo: bool = False
    """Whether the benchmark's output is copied to ours, as for `exec`."""
    input: Input = "none"
    """What the benchmark gets of our standard input."""
    kept_inputs: list[KeptInput] = []
    rerun_of: Result | None = None
    """For a rerun, the earlier run, whose inputs the nodes must have."""
    takes_turns: bool = False
    """Whether it is one side of a comparison, whose folder holds its own. The plan is then one round."""
    rivals: list[Job] = []
    """For the first side, the others, which share its nodes."""
    surveys: bool = False
    """Whether it is `doctor`'s, which first examines each node. It may then have no images."""

    @property
    def path(self) -> Path:
        """The run's folder."""
        return Path(self.folder)

    @property
    def run_id(self) -> str:
        """The name of the run, which is that of its folder."""
        return self.path.name

    @cached_property
    def secrets(self) -> list[str]:
        """The names of the variables that are passed on and never recorded."""
        return self.plan.secrets

    def as_text(self) -> str:
        """Return the job as text for a file, with the name of each secret in place of its value.

        The plan itself has only their names, but the user's shell may have put a value into a
        command. JSON text holds no NUL, so that marks a name.
        """
        text = json.dumps(msgspec.to_builtins(self))
        for name in self.secrets:
            if is_distinct(os.environ[name]):
                text = text.replace(_value_in_json(name), f"\0{name}\0")
        return text

    @classmethod
    def from_text(cls, text: str) -> Job:
        """Undo `as_text`. The secrets come from the environment, which Slurm has passed on."""
        whole = re.sub(r"\0(\w+)\0", lambda found: _value_in_json(found[1]), text)
        return msgspec.convert(json.loads(whole), cls)


def _value_in_json(variable: str) -> str:
    """Return a variable's value as it stands between the quotes of a JSON string."""
    return json.dumps(os.environ[variable])[1:-1]


def all_processes(plan: Plan) -> Iterator[Process]:
    """Yield the processes of all the plan's deployments."""
    for deployment in plan.deployments:
        yield from deployment.processes()


def script_copy(run_folder: Path, script: Script) -> Path:
    """Return where the run keeps its own copy of a script, safe from edits while the job waits."""
    return run_folder / "scripts" / short(script.sha256) / posixpath.basename(script.destination)


# WrongNode is a kind of Refused, so it must come first.
_ERROR_KINDS: dict[str, type[ImagebuilderError]] = {
    "WrongNode": WrongNode,
    "Refused": Refused,
    "BadInput": BadInput,
    "Unavailable": Unavailable,
}


class JobFailure(msgspec.Struct):
    """An error on its way from one process to another."""

    kind: str
    message: str
    hint: str | None = None

    @classmethod
    def of(cls, error: Exception) -> JobFailure:
        """Describe any exception as one of the kinds of error that decide a run's outcome."""
        if isinstance(error, ImagebuilderError):
            return cls(_kind_of(error), error.message, error.hint)
        if isinstance(error, OSError):
            return cls("Unavailable", str(error))
        return cls("Unavailable", f"internal error: {error!r}")

    def error(self) -> ImagebuilderError:
        """Return the error to raise on this side."""
        return _ERROR_KINDS[self.kind](self.message, hint=self.hint)


def _kind_of(error: ImagebuilderError) -> str:
    for name, kind in _ERROR_KINDS.items():
        if isinstance(error, kind):
            return name
    return "Refused"
