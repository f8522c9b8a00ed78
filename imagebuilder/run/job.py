"""A job: a plan, with all that was settled before anything starts. It is what a Slurm job is handed."""

from __future__ import annotations

import json
import os
import re
from functools import cached_property
from pathlib import Path

import msgspec

from imagebuilder.common.declared_secrets import is_distinct
from imagebuilder.common.errors import BadInput, ImagebuilderError, Refused, Unavailable
from imagebuilder.model.image_driver import ImageDriver
from imagebuilder.model.plan import Plan
from imagebuilder.model.result import ImageRecord
from imagebuilder.model.site import Site
from imagebuilder.squashfs.receipt import Receipt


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
    """The standard library and the site folders."""
    imports: dict[str, str] = {}
    """Modules that verify could not try, each with its component."""
    gpu_imports: dict[str, str] = {}
    drivers: list[ImageDriver] = []
    prebuilt_kernels: list[str] = []
    """AITER's modules, where a process is told to look for them in another folder."""
    squashfs: str | None = None
    receipt: Receipt | None = None


class Job(msgspec.Struct, kw_only=True, dict=True):
    plan: Plan
    site: Site
    images: dict[str, JobImage]
    folder: str
    """`results/NAME/<run>`. Its name is the run's."""
    echo: bool = False
    """The benchmark's output is also ours, as for `exec`."""

    @property
    def path(self) -> Path:
        return Path(self.folder)

    @cached_property
    def secrets(self) -> list[str]:
        return self.plan.secrets

    def as_text(self) -> str:
        """For a file that waits with the job. A shell may have put a secret into a command, so its name stands in."""
        text = json.dumps(msgspec.to_builtins(self))
        for name in self.secrets:
            if is_distinct(os.environ[name]):
                text = text.replace(_in_json(name), f"\0{name}\0")
        return text

    @classmethod
    def from_text(cls, text: str) -> Job:
        """The secrets come from the environment, which Slurm has passed on."""
        whole = re.sub(r"\0(\w+)\0", lambda found: _in_json(found[1]), text)
        return msgspec.convert(json.loads(whole), cls)


def _in_json(variable: str) -> str:
    return json.dumps(os.environ[variable])[1:-1]


class JobFailure(msgspec.Struct):
    """An error on its way from one process to another."""

    kind: str
    message: str
    hint: str | None = None

    @classmethod
    def of(cls, error: Exception) -> JobFailure:
        if not isinstance(error, ImagebuilderError):
            return cls("Unavailable", str(error) if isinstance(error, OSError) else f"internal error: {error!r}")
        kind = next((name for name, kind in _KINDS.items() if isinstance(error, kind)), "Refused")
        return cls(kind, error.message, error.hint)

    def error(self) -> ImagebuilderError:
        return _KINDS[self.kind](self.message, hint=self.hint)


_KINDS: dict[str, type[ImagebuilderError]] = {k.__name__: k for k in (WrongNode, Refused, BadInput, Unavailable)}
