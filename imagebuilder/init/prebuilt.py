"""Writing a target and a lock for a prebuilt image, such as one that a team has already validated."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import write_atomically
from imagebuilder.common.text import NAME, canonical
from imagebuilder.image.contents import entrypoint
from imagebuilder.image.contents.python import find_python
from imagebuilder.image.image import Image, open_image
from imagebuilder.lock.resolve import resolve
from imagebuilder.model.hardware import HARDWARE
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.labels import default_tag
from imagebuilder.model.lock import write_lock
from imagebuilder.model.project import Project
from imagebuilder.model.target_file import load_target
from imagebuilder.store.workspace import Workspace

# The distributions that results name. Every file of the image is pinned, whatever stands here.
_NAMED = (
    "vllm",
    "sglang",
    "tensorrt-llm",
    "torch",
    "triton",
    "lmcache",
    "mooncake",
    "nixl",
    "rixl",
    "deep-ep",
    "amd-mori",
    "mori",
    "amd-aiter",
    "aiter",
    "flydsl",
    "flashinfer-python",
    "ai-dynamo",
    "aiperf",
)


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
    hardware: str | None,
    choices: EntrypointChoices,
) -> str:
    """Write a target and a lock that describe the image, and return the target's name."""
    name = _new_target_name(project, reference, name)
    platform = None
    if hardware and hardware != "cpu":
        platform = HARDWARE[hardware].platform
    image = open_image(workspace, reference, platform)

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


def _new_target_name(project: Project, reference: str, name: str | None) -> str:
    """Return the given name, or else the last part of the image's, and refuse one that is taken."""
    image = ImageRef(reference)
    if name is None and not image.in_files:
        name = canonical(image.reference().repository.rpartition("/")[2])
    if name is None or not NAME.fullmatch(name):
        raise BadInput(
            f"the target for {reference} needs a name of lower-case letters, digits and dashes",
            hint="write it after `init`",
        )
    if project.target_path(name).exists():
        raise BadInput(
            f"{project.target_path(name)} exists already",
            hint="give another name: `init NAME --from-image …`",
        )
    return name


def _target_lines(
    image: Image,
    base: str,
    hardware: str | None,
    choices: EntrypointChoices,
) -> Iterator[str]:
    import tomli_w

    python = find_python(image.view(), image.config.env)
    distributions = sorted(python.distributions) if python else []
    if not hardware:
        hardware = _evident_hardware(image, distributions)
    if choices.env:
        summary = "only variables are added to it"
        additions = "\n" + tomli_w.dumps({"env": choices.env})
    else:
        summary = "nothing is built on it"
        additions = "prebuilt = true\n"

    yield f"# An image that was made elsewhere. Its lock pins every byte, and {summary}."
    yield f'hardware = "{hardware}"'
    if image.config.platform != HARDWARE[hardware].platform:
        yield f"platform = {json.dumps(image.config.platform)}"
    yield f"base = {json.dumps(base)}"
    yield additions
    yield from _entrypoint_waiver(image, choices)
    for name in filter(_is_named_in_results, distributions):
        yield f"[components.{name}]\nfrom-base = true\n"


def _is_named_in_results(distribution: str) -> bool:
    """Return whether it is one of `_NAMED`, or a variant of one such as nixl-cu13."""
    if not NAME.fullmatch(distribution):
        return False
    # torch-c-dlpack-ext and its like are helpers with a file for each torch release, none
    # of which must load.
    is_variant = any(distribution.startswith(f"{known}-") for known in _NAMED if known != "torch")
    return distribution in _NAMED or is_variant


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


def _evident_hardware(image: Image, distributions: list[str]) -> str:
    """Return the hardware if only one fits the image.

    Vendors' images serve several GPUs, and a guess would have verify vouch for the wrong one.
    """
    vendor = _gpu_vendor(image, distributions)
    if vendor is None:
        return "cpu"
    platform = image.config.platform
    fitting = [each.name for each in HARDWARE.values() if each.vendor == vendor and each.platform == platform]
    if len(fitting) != 1:
        raise BadInput(
            f"{image.name} does not say which GPU it was validated on",
            hint=f"add --hardware {' or '.join(fitting)}",
        )
    return fitting[0]


def _gpu_vendor(image: Image, distributions: list[str]) -> str | None:
    env = image.config.env
    if "ROCM_PATH" in env or image.view().stat("/opt/rocm") or any("rocm" in name for name in distributions):
        return "amd"
    if "CUDA_VERSION" in env or any(name.startswith("nvidia-") for name in distributions):
        return "nvidia"
    return None
