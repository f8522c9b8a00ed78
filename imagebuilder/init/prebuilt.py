"""Writing a target and a lock for a prebuilt image, such as one that a team has already validated."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import write_atomically
from imagebuilder.common.text import canonical
from imagebuilder.image.contents import entrypoint
from imagebuilder.image.contents.python import find_python
from imagebuilder.image.image import Image, open_image
from imagebuilder.image.oci import require_platform
from imagebuilder.init.blank import check_new_name, hardware_lines
from imagebuilder.init.components import components_of
from imagebuilder.lock.resolve import resolve
from imagebuilder.model.hardware import HARDWARE, Hardware
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.labels import default_tag
from imagebuilder.model.lock_file import write_lock
from imagebuilder.model.project import Project
from imagebuilder.model.target_file import load_target
from imagebuilder.store.workspace import Workspace


class EntrypointChoices(NamedTuple):
    """The user's answer for an entrypoint that sets variables."""

    env: dict[str, str]
    """To bake into a layer of their own, which makes the image the base of a build."""
    skip_entrypoint: bool
    """Whatever else it sets may be lost."""


def write_prebuilt_target(
    workspace: Workspace,
    project: Project,
    reference: str,
    name: str | None,
    hardware: Hardware | None,
    platform: str | None,
    choices: EntrypointChoices,
) -> str:
    """Write a target and a lock that describe the image, and return the target's name."""
    name = name or _name_of(reference)
    check_new_name(project, name)
    preferred = platform
    # A plain CPU, or a GPU that we do not know, goes with the image's own platform.
    if hardware and hardware.name in HARDWARE.keys() - {"cpu"}:
        preferred = hardware.platform
    image = open_image(workspace, reference, preferred)
    require_platform(image.name, image.config.platform, platform)

    base = reference
    base_image = None
    if ImageRef(reference).in_files:
        # A path is no `base`, so the target names a tag, and the lock is made from the open image.
        base = default_tag(name)
        base_image = image
    text = "\n".join(_target_lines(image, base, hardware, choices))
    # Nothing is written into the project until the lock is made.
    with workspace.store.scratch() as scratch:
        (scratch / f"{name}.toml").write_text(text)
        target = load_target(scratch / f"{name}.toml")
    lock = resolve(workspace, project, name, target, None, base_image=base_image)
    write_lock(project.lock_path(name), lock)
    write_atomically(project.target_path(name), text)
    return name


def _name_of(reference: str) -> str:
    """Return the last part of the image's name."""
    image = ImageRef(reference)
    if image.in_files:
        raise BadInput(f"the target for {reference} needs a name", hint="write it after `init`")
    return canonical(image.reference().repository.rpartition("/")[2])


def _target_lines(
    image: Image,
    base: str,
    hardware: Hardware | None,
    choices: EntrypointChoices,
) -> Iterator[str]:
    import tomli_w

    python = find_python(image.view(), image.config.env)
    distributions = python.distributions if python else {}
    if not hardware:
        hardware = _evident_hardware(image, list(distributions))
    if choices.env:
        summary = "only variables are added to it"
        additions = "\n" + tomli_w.dumps({"env": choices.env})
    else:
        summary = "nothing is built on it"
        additions = "prebuilt = true\n"

    yield f"# An image that was made elsewhere. Its lock pins every byte, and {summary}."
    yield hardware_lines(msgspec.structs.replace(hardware, platform=image.config.platform))
    yield f"base = {json.dumps(base)}"
    yield additions
    yield from _entrypoint_waiver(image, choices)
    for name in components_of(distributions):
        yield f"[components.{name}]\nfrom-base = true\n"


def _entrypoint_waiver(image: Image, choices: EntrypointChoices) -> Iterator[str]:
    """Yield a waiver for an entrypoint whose effects would be lost, or refuse if that was not accepted."""
    effects = entrypoint.effects_in(image.config, image.view(), entrypoint.script_reader(image))
    lost = entrypoint.what_is_lost(effects, choices.env)
    if lost and not choices.skip_entrypoint:
        raise BadInput(
            f"the entrypoint of {image.name} {lost}",
            hint="give each as -e NAME=VALUE to bake it in, and --skip-entrypoint to do without any others",
        )
    if lost:
        yield f'[[waivers]]\ncheck = "{entrypoint.CHECK}"\nreason = "adopted with --skip-entrypoint"\n'


def _evident_hardware(image: Image, distributions: list[str]) -> Hardware:
    """Return the CPU, for an image with no GPU's software, and refuse any other.

    Vendors' images serve several GPUs, and a guess would have verify vouch for the wrong one.
    """
    vendor = _gpu_vendor(image, distributions)
    platform = image.config.platform
    fitting = [each.name for each in HARDWARE.values() if each.vendor == vendor and each.platform == platform]
    if vendor is None and fitting:
        return HARDWARE[fitting[0]]
    hint = "add --hardware NAME, and --gpu-arch if it is none of ours"
    if fitting:
        hint = f"add --hardware {' or '.join(fitting)}"
    raise BadInput(f"{image.name} does not say which GPU it was validated on", hint=hint)


def _gpu_vendor(image: Image, distributions: list[str]) -> str | None:
    env = image.config.env
    if "ROCM_PATH" in env or image.view().stat("/opt/rocm") or any("rocm" in name for name in distributions):
        return "amd"
    if "CUDA_VERSION" in env or any(name.startswith("nvidia-") for name in distributions):
        return "nvidia"
    return None
