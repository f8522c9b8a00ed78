"""What an image holds, as plain data. It works on any image, and proves nothing: that is for `verify`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

import msgspec

from imagebuilder.common.credentials import shown_value
from imagebuilder.image.binary.facts import sort_targets
from imagebuilder.image.config import ImageConfig
from imagebuilder.image.contents.python import find_python
from imagebuilder.image.contents.system_packages import system_packages
from imagebuilder.image.image import Image, open_image
from imagebuilder.image.index.entry import Trait
from imagebuilder.image.index.view import View
from imagebuilder.image.oci import require_platform
from imagebuilder.inspect.quick_view import first_sight
from imagebuilder.inspect.stated_versions import Statement, check_statements
from imagebuilder.model import manifest
from imagebuilder.store.workspace import Workspace


class Package(msgspec.Struct, kw_only=True):
    """A Python distribution."""

    name: str
    version: str
    commit: str | None = None
    """The commit, or the start of it, that its own files name."""
    path: str
    gpu_architectures: list[str] = []
    shadowed: bool = False
    """Python finds another copy first."""


class ManifestComponent(msgspec.Struct, kw_only=True):
    """As the manifest of an image that imagebuilder built gives it."""

    name: str
    version: str | None = None
    commit: str | None = None
    declared_commit: str | None = None
    sha256: str | None = None
    distributions: list[str] = []


class Inventory(msgspec.Struct, kw_only=True):
    name: str
    id: str
    platform: str
    diff_ids: list[str]
    os: str | None
    os_id: str | None
    """`debian`, `ubuntu`: ID in os-release."""
    python: str | None
    toolkits: dict[str, str]
    """The versions of `rocm` and `cuda`."""
    target: str | None
    lock_digest: str | None
    components: list[ManifestComponent]
    packages: list[Package]
    system_packages: dict[str, str]
    gpu_architectures: list[str]
    """Of every file, a distribution's or not."""
    env: dict[str, str]
    """With credentials hidden."""
    versions_txt: list[Statement] | None
    """None where there is no such file."""


def inspect_image(workspace: Workspace, ref: str, platform: str | None = None) -> Inventory:
    if merged := first_sight(workspace, ref):
        image_id, config, view = merged
        require_platform(ref, config.platform, platform)
        return inventory_of_view(ref, image_id, config, view)
    image = open_image(workspace, ref, platform)
    require_platform(ref, image.config.platform, platform)
    return inventory_of(image)


def inventory_of(image: Image) -> Inventory:
    return inventory_of_view(image.name, image.id, image.config, image.view())


def inventory_of_view(name: str, image_id: str, config: ImageConfig, view: View) -> Inventory:
    python, gpu_code = find_python(view, config.env), _gpu_code(view)
    installed = python.distributions if python else {}
    packages = []
    for distribution in python.all_distributions if python else ():
        packages.append(
            Package(
                name=distribution.name,
                version=distribution.version,
                commit=distribution.commit_seen(),
                path=distribution.info_path,
                gpu_architectures=_architectures(gpu_code, distribution.files),
                shadowed=installed[distribution.name] is not distribution,
            )
        )
        del distribution.files  # A cached list, and all of them together are as large as the view.
    release = dict(re.findall(r"(?m)^(\w+)=[\"']?(.*?)[\"']?$", _os_release(view)))
    text = view.read_text(manifest.VERSIONS)
    said = dict(manifest.parse_versions(text or ""))
    ours = said if "IMAGEBUILDER_FORMAT" in said else {}
    architectures = _architectures(gpu_code, gpu_code)
    return Inventory(
        name=name,
        id=image_id,
        platform=config.platform,
        diff_ids=config.diff_ids,
        os=release.get("PRETTY_NAME") or release.get("NAME"),
        os_id=release.get("ID"),
        python=python.layout.version if python else None,
        toolkits=_toolkits(view, config.env, python.site_folders if python else []),
        target=ours.get("TARGET"),
        lock_digest=ours.get("LOCK_DIGEST"),
        components=_components(view, ours) if ours else [],
        packages=sorted(packages, key=lambda package: package.name),
        system_packages=dict(sorted(system_packages(view).items())),
        gpu_architectures=architectures,
        env={variable: shown_value(variable, value) for variable, value in config.env.items()},
        versions_txt=None if text is None else check_statements(text, installed, architectures),
    )


def _os_release(view: View) -> str:
    return view.read_text("/etc/os-release") or view.read_text("/usr/lib/os-release") or ""


def _gpu_code(view: View) -> dict[str, list[str]]:
    binary = Trait.BINARY.value
    facts = ((path, view.binary(path)) for path, entry in view.entries.items() if entry.traits & binary)
    return {path: found.gpu_architectures() for path, found in facts if found and found.gpu_code}


def _architectures(gpu_code: Mapping[str, list[str]], paths: Iterable[str]) -> list[str]:
    return sort_targets({target for path in paths for target in gpu_code.get(path, ())})


def _toolkits(view: View, env: Mapping[str, str], site_folders: list[str]) -> dict[str, str]:
    """The versions of those that builds would use: what a variable names comes before the usual place."""
    # ROCm from wheels has no /opt/rocm, and not every such image sets a variable.
    from_wheels = [f"{site}/_rocm_sdk_core" for site in site_folders]
    rocm_roots = [env.get("ROCM_PATH"), env.get("ROCM_HOME"), "/opt/rocm", "/opt/rocm/core", *from_wheels]
    cuda_roots = [env.get("CUDA_HOME"), "/usr/local/cuda"]
    found = {
        "rocm": re.match(r"\s*(\S+)", _first_text(view, rocm_roots, ".info/version")),
        "cuda": re.search(
            r'"cuda"\s*:\s*\{[^{}]*?"version"\s*:\s*"([^"]+)"', _first_text(view, cuda_roots, "version.json")
        ),
    }
    return {name: match[1] for name, match in found.items() if match}


def _first_text(view: View, roots: list[str | None], name: str) -> str:
    """The text of the file of this name under the first root that has one."""
    texts = (view.read_text(f"{root}/{name}") for root in roots if root)
    return next(filter(None, texts), "")


class _Wheel(msgspec.Struct):
    name: str


class _PartSummary(msgspec.Struct):
    wheels: list[_Wheel] = []


class _Part(msgspec.Struct):
    """Only the names in a manifest.Part."""

    listing: _PartSummary


def _components(view: View, said: Mapping[str, str]) -> list[ManifestComponent]:
    parts = {name.removesuffix(".json") for name in view.listdir(f"{manifest.FOLDER}/parts") if ".bytecode" not in name}
    names = {manifest.variable(name, "VERSION"): name for name in parts - {manifest.SYSTEM, manifest.DEPENDENCIES}}
    for key in said:
        if found := re.fullmatch(r"(.+?)_(VERSION|DECLARED_COMMIT|COMMIT|SHA256)", key):
            names.setdefault(f"{found[1]}_VERSION", found[1].lower().replace("_", "-"))
    components = []
    for name in sorted(names.values()):
        try:
            wheels = msgspec.json.decode(view.read(manifest.part_path(name)) or b"", type=_Part).listing.wheels
        except (msgspec.DecodeError, UnicodeDecodeError):
            wheels = []  # It came with the base, or the manifest is damaged, which is for `verify` to say.
        components.append(
            ManifestComponent(
                name=name,
                version=said.get(manifest.variable(name, "VERSION")),
                commit=said.get(manifest.variable(name, "COMMIT")),
                declared_commit=said.get(manifest.variable(name, "DECLARED_COMMIT")),
                sha256=said.get(manifest.variable(name, "SHA256")),
                distributions=[wheel.name for wheel in wheels],
            )
        )
    return components
