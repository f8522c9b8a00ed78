"""What an image holds, as plain data. It works on any image, and proves nothing: that is for `verify`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

import msgspec

from imagebuilder.common.credentials import shown_value
from imagebuilder.image.binary.facts import sort_targets
from imagebuilder.image.config import ImageConfig
from imagebuilder.image.contents.python import Python, find_python
from imagebuilder.image.contents.system_packages import system_packages
from imagebuilder.image.enroot.opening import names_a_squashfs, open_to_look_at
from imagebuilder.image.image import Image
from imagebuilder.image.index.entry import Trait
from imagebuilder.image.index.view import View
from imagebuilder.image.oci import require_platform
from imagebuilder.inspect.quick_view import quick_view
from imagebuilder.inspect.stated_versions import Statement, check_statements
from imagebuilder.model import manifest
from imagebuilder.model.patches import parse_patches_line
from imagebuilder.store.workspace import Workspace

_CUDA_VERSION = re.compile(r'"cuda"\s*:\s*\{[^{}]*?"version"\s*:\s*"([^"]+)"')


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
    """A component, as the manifest of an image that imagebuilder built gives it."""

    name: str
    version: str | None = None
    commit: str | None = None
    declared_commit: str | None = None
    sha256: str | None = None
    patches: list[str] = []
    """Their hashes. An image of release 0.1 names none, even if it has some."""
    distributions: list[str] = []


class Inventory(msgspec.Struct, kw_only=True):
    """All that `inspect` reports of an image."""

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
    """Return the inventory of the image that a user names, read in the quickest way."""
    if not names_a_squashfs(ref) and (exported := quick_view(workspace, ref)):
        image_id, config, view = exported
        require_platform(ref, config.platform, platform)
        return inventory_of_view(ref, image_id, config, view)
    image = open_to_look_at(workspace, ref, platform)
    require_platform(image.name, image.config.platform, platform)
    return inventory_of(image)


def inventory_of(image: Image) -> Inventory:
    """Return the inventory of an open image."""
    return inventory_of_view(image.name, image.id, image.config, image.view())


def inventory_of_view(name: str, image_id: str, config: ImageConfig, view: View) -> Inventory:
    """Return the inventory of an image from its config and its files."""
    python = find_python(view, config.env)
    gpu_code = _gpu_code(view)
    release = _os_release(view)
    inventory = Inventory(
        name=name,
        id=image_id,
        platform=config.platform,
        diff_ids=config.diff_ids,
        os=release.get("PRETTY_NAME") or release.get("NAME"),
        os_id=release.get("ID"),
        python=None,
        toolkits=_toolkits(view, config.env, python),
        target=None,
        lock_digest=None,
        components=[],
        packages=[],
        system_packages=dict(sorted(system_packages(view).items())),
        gpu_architectures=_architectures(gpu_code, gpu_code),
        env={variable: shown_value(variable, value) for variable, value in config.env.items()},
        versions_txt=None,
    )
    installed = {}
    if python:
        inventory.python = python.layout.version
        inventory.packages = _packages(python, gpu_code)
        installed = python.distributions
    text = view.read_text(manifest.VERSIONS)
    if text is None:
        return inventory
    inventory.versions_txt = check_statements(text, installed, inventory.gpu_architectures)
    stated = dict(manifest.parse_versions(text))
    if "IMAGEBUILDER_FORMAT" in stated:  # Vendors' bases have a versions.txt too.
        inventory.target = stated.get("TARGET")
        inventory.lock_digest = stated.get("LOCK_DIGEST")
        inventory.components = _components(view, stated)
    return inventory


def _packages(python: Python, gpu_code: Mapping[str, list[str]]) -> list[Package]:
    packages = []
    for distribution in python.all_distributions:
        package = Package(
            name=distribution.name,
            version=distribution.version,
            commit=distribution.commit_seen(),
            path=distribution.info_path,
            gpu_architectures=_architectures(gpu_code, distribution.files),
            shadowed=python.distributions[distribution.name] is not distribution,
        )
        packages.append(package)
        del distribution.files  # A cached list, and all of them together are as large as the view.
    return sorted(packages, key=lambda package: package.name)


def _os_release(view: View) -> dict[str, str]:
    text = view.read_text("/etc/os-release") or view.read_text("/usr/lib/os-release") or ""
    return dict(re.findall(r"(?m)^(\w+)=[\"']?(.*?)[\"']?$", text))


def _gpu_code(view: View) -> dict[str, list[str]]:
    """Return the architectures of each file that has GPU code."""
    binary = Trait.BINARY.value
    architectures = {}
    for path, entry in view.entries.items():
        if entry.traits & binary:
            facts = view.binary(path)
            if facts and facts.gpu_code:
                architectures[path] = facts.gpu_architectures()
    return architectures


def _architectures(gpu_code: Mapping[str, list[str]], paths: Iterable[str]) -> list[str]:
    return sort_targets({target for path in paths for target in gpu_code.get(path, ())})


def _toolkits(view: View, env: Mapping[str, str], python: Python | None) -> dict[str, str]:
    """Return the versions of those that builds would use: what a variable names comes before the usual place."""
    rocm_roots = [env.get("ROCM_PATH"), env.get("ROCM_HOME"), "/opt/rocm", "/opt/rocm/core"]
    if python:
        # ROCm from wheels has no /opt/rocm, and not every such image sets a variable.
        rocm_roots += [f"{site}/_rocm_sdk_core" for site in python.site_folders]
    cuda_roots = [env.get("CUDA_HOME"), "/usr/local/cuda"]
    versions = {}
    if rocm := re.match(r"\s*(\S+)", _first_text(view, rocm_roots, ".info/version")):
        versions["rocm"] = rocm[1]
    if cuda := _CUDA_VERSION.search(_first_text(view, cuda_roots, "version.json")):
        versions["cuda"] = cuda[1]
    return versions


def _first_text(view: View, roots: list[str | None], name: str) -> str:
    """Return the text of the file of this name under the first root that has one."""
    texts = (view.read_text(f"{root}/{name}") for root in roots if root)
    return next(filter(None, texts), "")


class _Wheel(msgspec.Struct):
    name: str


class _PartSummary(msgspec.Struct):
    wheels: list[_Wheel] = []


class _Part(msgspec.Struct):
    """Only the names in a manifest.Part."""

    listing: _PartSummary


def _components(view: View, stated: Mapping[str, str]) -> list[ManifestComponent]:
    """Return the components of an image of ours. `stated` is what its versions.txt says."""
    return [_component(view, stated, name) for name in _component_names(view, stated)]


def _component_names(view: View, stated: Mapping[str, str]) -> list[str]:
    """A part's file has the exact name. For a component with no part, it is guessed from versions.txt's keys."""
    files = view.listdir(f"{manifest.FOLDER}/parts")
    parts = {name.removesuffix(".json") for name in files if ".bytecode" not in name}
    parts -= {manifest.SYSTEM, manifest.DEPENDENCIES}
    by_key = {manifest.variable(name, "VERSION"): name for name in parts}
    for key in stated:
        if found := re.fullmatch(r"(.+?)_(VERSION|DECLARED_COMMIT|COMMIT|SHA256|PATCHES)", key):
            by_key.setdefault(f"{found[1]}_VERSION", found[1].lower().replace("_", "-"))
    return sorted(by_key.values())


def _component(view: View, stated: Mapping[str, str], name: str) -> ManifestComponent:
    try:
        wheels = msgspec.json.decode(view.read(manifest.part_path(name)) or b"", type=_Part).listing.wheels
    except (msgspec.DecodeError, UnicodeDecodeError):
        wheels = []  # It came with the base, or the manifest is damaged, which is for `verify` to say.
    return ManifestComponent(
        name=name,
        version=stated.get(manifest.variable(name, "VERSION")),
        commit=stated.get(manifest.variable(name, "COMMIT")),
        declared_commit=stated.get(manifest.variable(name, "DECLARED_COMMIT")),
        sha256=stated.get(manifest.variable(name, "SHA256")),
        patches=parse_patches_line(stated.get(manifest.variable(name, "PATCHES"), "")),
        distributions=[wheel.name for wheel in wheels],
    )
