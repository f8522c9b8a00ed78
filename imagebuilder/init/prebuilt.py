"""A target and lock for an image that a team has already validated."""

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

# Every file of the image is pinned whatever stands here. These are only the distributions that results name.
_NAMED = (
    *("vllm", "sglang", "tensorrt-llm", "torch", "triton", "lmcache", "mooncake", "nixl", "rixl", "deep-ep"),
    *("amd-mori", "mori", "amd-aiter", "aiter", "flydsl", "flashinfer-python", "ai-dynamo", "aiperf"),
)


class Variables(NamedTuple):
    """The user's answer for an entrypoint that sets variables."""

    env: dict[str, str]
    """To bake into a layer of their own, which makes the image the base of a build."""
    skip_entrypoint: bool
    """Whatever else it sets may be lost."""


def adopt(
    workspace: Workspace, project: Project, reference: str, name: str | None, hardware: str | None, variables: Variables
) -> str:
    """Writes both files, and returns the target's name."""
    is_file = ImageRef(reference).in_files
    if name is None and not is_file:
        name = canonical(ImageRef(reference).reference().repository.rpartition("/")[2])
    if name is None or not NAME.fullmatch(name):
        raise BadInput(
            f"the target for {reference} needs a name of lower-case letters, digits and dashes",
            hint="write it after `init`",
        )
    if project.target_path(name).exists():
        raise BadInput(
            f"{project.target_path(name)} exists already", hint="give another name: `init NAME --from-image …`"
        )
    image = open_image(workspace, reference, HARDWARE[hardware].platform if hardware and hardware != "cpu" else None)
    text = "\n".join(_target_lines(image, default_tag(name) if is_file else reference, hardware, variables))
    with workspace.store.scratch() as scratch:
        (scratch / f"{name}.toml").write_text(text)
        target = load_target(scratch / f"{name}.toml")
    lock = resolve(workspace, project, name, target, None, base_image=image if is_file else None)
    write_lock(project.lock_path(name), lock)
    write_atomically(project.target_path(name), text)
    return name


def _target_lines(image: Image, base: str, hardware: str | None, variables: Variables) -> Iterator[str]:
    import tomli_w

    python = find_python(image.view(), image.config.env)
    held = python.distributions if python else {}
    hardware = hardware or _evident_hardware(image, list(held))
    added = "only variables are added to it" if variables.env else "nothing is built on it"
    yield f"# An image that was made elsewhere. Its lock pins every byte, and {added}."
    yield f'hardware = "{hardware}"'
    if image.config.platform != HARDWARE[hardware].platform:
        yield f"platform = {json.dumps(image.config.platform)}"
    yield f"base = {json.dumps(base)}"
    yield "\n" + tomli_w.dumps({"env": variables.env}) if variables.env else "prebuilt = true\n"
    yield from _entrypoint_waiver(image, variables)
    for name in sorted(held):
        # torch-c-dlpack-ext and its like are helpers with a file for each torch release, none of which must load.
        is_build = any(name.startswith(f"{known}-") for known in _NAMED if known != "torch")
        if NAME.fullmatch(name) and (name in _NAMED or is_build):
            yield f"[components.{name}]\nfrom-base = true\n"


def _entrypoint_waiver(image: Image, variables: Variables) -> Iterator[str]:
    """Stops if variables would be lost, and the user has not accepted that."""
    effects = entrypoint.effects_in(image.config, image.view(), entrypoint.script_reader(image))
    lost = entrypoint.what_is_lost(effects, variables.env)
    if lost and not variables.skip_entrypoint:
        raise BadInput(
            f"the entrypoint of {image.name} {lost}",
            hint="give each as -e NAME=VALUE to bake it in, and --skip-entrypoint to do without any others",
        )
    if lost:
        yield f'[[waivers]]\ncheck = "{entrypoint.CHECK}"\nreason = "adopted with --skip-entrypoint"\n'


def _evident_hardware(image: Image, distributions: list[str]) -> str:
    """Vendors' images serve several GPUs, and a guess would have verify vouch for the wrong one."""
    env, view = image.config.env, image.view()
    amd = "ROCM_PATH" in env or view.stat("/opt/rocm") or any("rocm" in name for name in distributions)
    nvidia = "CUDA_VERSION" in env or any(name.startswith("nvidia-") for name in distributions)
    if not (amd or nvidia):
        return "cpu"
    fitting = [
        h.name
        for h in HARDWARE.values()
        if h.vendor == ("amd" if amd else "nvidia") and h.platform == image.config.platform
    ]
    if len(fitting) != 1:
        raise BadInput(
            f"{image.name} does not say which GPU it was validated on", hint=f"add --hardware {' or '.join(fitting)}"
        )
    return fitting[0]
