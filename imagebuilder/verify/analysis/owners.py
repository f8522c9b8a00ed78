"""Says who owns each file: a component, a dependency that the lock added, or a package of the base."""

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
    """A component or a Python distribution, with its files."""

    name: str
    role: Role
    files: list[str]
    distribution: Distribution | None

    @cached_property
    def editable_folders(self) -> list[str]:
        """Where its packages may lie, if it is an editable install."""
        if self.distribution is None:
            return []
        return _editable_folders(self.distribution)

    @cached_property
    def shared_objects(self) -> list[str]:
        """Its files that are named as shared libraries or extension modules are."""
        return [path for path in self.files if ".so" in path and re.search(r"\.so(\.\d[^/]*)?\Z", path)]


def is_as_recorded(distribution: Distribution, path: str) -> bool:
    """Return whether the image has the bytes that the distribution's RECORD gives for a path."""
    entry = distribution.view.stat(path)
    if entry is None:
        return False
    present = base64.urlsafe_b64encode(entry.sha256).decode().rstrip("=")
    return distribution.files.get(path, "").rstrip("=") == f"sha256={present}"


def owners_of(subject: Subject) -> list[Owner]:
    """Return the components, then the dependencies, then the rest of the Python distributions."""
    unowned = dict(subject.distributions)
    owners = []
    for name, files in sorted(subject.component_files.items()):
        pin = subject.lock.components.get(name)
        distribution = None
        if pin and pin.distribution:
            distribution = unowned.pop(canonical(pin.distribution), None)
        all_files = sorted({*files, *_editable_files(distribution)})
        owners.append(Owner(name, "component", all_files, distribution))
    for name, files in sorted(subject.package_files.items()):
        distribution = unowned.pop(canonical(name), None)
        owners.append(Owner(name, "dependency", sorted(files), distribution))
    for name, distribution in sorted(unowned.items()):
        owners.append(Owner(name, "base", list(distribution.files), distribution))
    return owners


def _editable_folders(distribution: Distribution) -> list[str]:
    """Return where the packages of an editable install may lie."""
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
    """Return the code of an editable install, whose RECORD lists only a pointer to it."""
    if distribution is None:
        return []
    view = distribution.view
    listed = view.read_text(f"{distribution.info_path}/top_level.txt")
    top_names = (listed or distribution.name.replace("-", "_")).split()
    files = []
    for folder in _editable_folders(distribution):
        for name in view.listdir(folder):
            if name.split(".")[0] in top_names:
                files += [f"{folder}/{name}", *view.walk(f"{folder}/{name}")]
    return files
