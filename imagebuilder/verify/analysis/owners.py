"""Who each file of an image belongs to: a component, a dependency that the lock added, or a package of the base."""

from __future__ import annotations

import base64
import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal
from urllib.parse import unquote

from imagebuilder.common.text import canonical
from imagebuilder.image.contents.distributions import Distribution
from imagebuilder.verify.checks.subject import Subject

Role = Literal["component", "dependency", "base"]
# What careless wheels install beside their package, and nothing imports.
STRAY_NAMES = frozenset(
    {"test", "tests", "testing", "doc", "docs", "example", "examples", "benchmark", "benchmarks"}
    | {"setup", "conftest", "build_backend", "build_utils"}
)


@dataclass(eq=False)
class Owner:
    name: str
    role: Role
    files: list[str]
    distribution: Distribution | None

    @cached_property
    def editable_folders(self) -> list[str]:
        return _editable_folders(self.distribution) if self.distribution else []

    @cached_property
    def shared_objects(self) -> list[str]:
        return [path for path in self.files if ".so" in path and re.search(r"\.so(\.\d[^/]*)?\Z", path)]


def is_as_recorded(distribution: Distribution, path: str) -> bool:
    """Whether the image has the bytes that the distribution's RECORD gives for a path."""
    entry = distribution.view.stat(path)
    present = base64.urlsafe_b64encode(entry.sha256).decode().rstrip("=") if entry else None
    return distribution.files.get(path, "").rstrip("=") == f"sha256={present}"


def owners_of(subject: Subject) -> list[Owner]:
    """Components first, then dependencies, then the rest of the Python distributions."""
    unclaimed = dict(subject.python.distributions) if subject.python else {}
    owners = []
    for name, files in sorted(subject.component_files.items()):
        pin = subject.lock.components.get(name)
        distribution = unclaimed.pop(canonical(pin.distribution), None) if pin and pin.distribution else None
        owners.append(Owner(name, "component", sorted({*files, *_editable_files(distribution)}), distribution))
    for name, files in sorted(subject.package_files.items()):
        owners.append(Owner(name, "dependency", sorted(files), unclaimed.pop(canonical(name), None)))
    owners += [Owner(name, "base", list(rest.files), rest) for name, rest in sorted(unclaimed.items())]
    return owners


def _editable_folders(distribution: Distribution) -> list[str]:
    """Where the packages of an editable install may lie."""
    view = distribution.view
    try:
        origin = json.loads(view.read_text(f"{distribution.info_path}/direct_url.json") or "{}")
        if not origin["dir_info"]["editable"]:
            return []
        project = unquote(origin["url"].removeprefix("file://"))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []
    return [view.resolve(f"{project}/{inner}") for inner in (".", "src", "python")]


def _editable_files(distribution: Distribution | None) -> list[str]:
    """An editable install lists only its pointer; its code is in the packages of the folder that it points to."""
    if distribution is None:
        return []
    view, folders = distribution.view, _editable_folders(distribution)
    tops = (view.read_text(f"{distribution.info_path}/top_level.txt") or distribution.name.replace("-", "_")).split()
    roots = [f"{folder}/{name}" for folder in folders for name in view.listdir(folder) if name.split(".")[0] in tops]
    return [path for root in roots for path in (root, *view.walk(root))]
