"""Starting a target that holds nothing but its base, and what all new targets share."""

from __future__ import annotations

import json

from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import write_atomically
from imagebuilder.common.text import NAME
from imagebuilder.model.hardware import HARDWARE, Hardware
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.project import Project

_EXAMPLES = """
# apt = ["libnuma1"]
# packages = ["pandas"]

# A package that the base has. verify checks its version, and results show it.
# [components.torch]
# from-base = true

# A published wheel.
# [components.lmcache]
# wheel = "lmcache"

# A source to build.
# [components.mine]
# git = "https://example.com/team/mine.git"
# ref = "main"
"""


def write_blank_target(project: Project, name: str, base: str, hardware: Hardware) -> None:
    """Write a target that adds nothing to its base, with examples of what it could add."""
    check_new_name(project, name)
    ImageRef(base).reference()  # Refuses what is no image reference.
    write_atomically(project.target_path(name), f"{hardware_lines(hardware)}\nbase = {json.dumps(base)}\n{_EXAMPLES}")


def check_new_name(project: Project, name: str) -> None:
    """Refuse a name that no target can have, or that is taken."""
    if not NAME.fullmatch(name):
        raise BadInput(f"{name!r} cannot name a target", hint="use lower-case letters, digits and dashes")
    if project.target_path(name).exists():
        raise BadInput(f"{project.target_path(name)} exists already", hint="give another name after `init`")


def hardware_lines(hardware: Hardware) -> str:
    """Return how a target says this hardware: by its name if the table has it, and else in full."""
    name, platform = json.dumps(hardware.name), json.dumps(hardware.platform)
    known = HARDWARE.get(hardware.name)
    if known is None:
        return f"hardware = {{ name = {name}, platform = {platform}, gpu-arch = {json.dumps(hardware.gpu_arch)} }}"
    if known.platform != hardware.platform:
        return f"hardware = {name}\nplatform = {platform}"
    return f"hardware = {name}"
