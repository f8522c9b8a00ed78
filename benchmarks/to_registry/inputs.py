"""A real base of over 5 GB in a real registry, and the wheels to put on it. They are made once, and kept."""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
from pathlib import Path

from isal import igzip

from benchmarks.speed.timing import measure
from imagebuilder.common.digests import digest_of_file
from imagebuilder.image.oci import CONFIG_TYPE
from imagebuilder.model.reference import Reference
from imagebuilder.tools.registry.writer import RegistryWriter
from tests.support.engine import bootstrap_base, docker
from tests.support.images import LAYER_TYPE, MANIFEST_TYPE, descriptor
from tests.support.programs import DEV_HOME
from tests.support.projects import SITE
from tests.support.registry_server import Registry

HOME = DEV_HOME / "benchmark-to-registry"
WHEELS = HOME / "wheels"
WHEEL = "scipy"
# Each has 34 to 36 MB.
VERSIONS = ["1.16.0", "1.16.1", "1.16.2", "1.16.3", "1.17.0", "1.17.1"]
BASE = "vendor/base:1"
TOOLS = "vendor/tools:1"
"""Debian with Python and uv, which are the first two layers of the base."""
_BASE_PACKAGES = ["torch==2.14.0", "numpy==2.3.*"]
_UV = Path(sys.executable).with_name("uv")
_SIZES = HOME / "sizes.json"


def download_wheels() -> None:
    for version in VERSIONS:
        if not list(WHEELS.glob(f"{WHEEL}-{version}-*")):
            options = ["--no-deps", "--only-binary=:all:", "--python-version=3.11", f"--dest={WHEELS}"]
            measure(sys.executable, "-m", "pip", "download", *options, f"{WHEEL}=={version}")


def prepare_large_base() -> dict[str, int]:
    """Make it if it is missing. Return its bytes, `plain` and `compressed`."""
    if not _SIZES.exists():
        (HOME / "registry").mkdir(exist_ok=True)
        registry = Registry(HOME / "registry")
        try:
            with tempfile.TemporaryDirectory(dir=HOME) as folder:
                _SIZES.write_text(json.dumps(_publish_base(registry, Path(folder))))
        finally:
            registry.stop()
    return json.loads(_SIZES.read_text())


def wheel(version: str) -> Path:
    return next(WHEELS.glob(f"{WHEEL}-{version}-*.whl"))


def publish_small_base(registry: Registry, folder: Path) -> None:
    layers = [_debian(folder), _uv(folder)]
    diff_ids = [digest_of_file(layer) for layer in layers]
    _publish(f"{registry}/{TOOLS}", diff_ids, [_compressed(layer) for layer in layers])


def _publish_base(registry: Registry, folder: Path) -> dict[str, int]:
    layers = [_debian(folder), _uv(folder), *_packages(folder)]
    plain = sum(layer.stat().st_size for layer in layers)
    diff_ids = [digest_of_file(layer) for layer in layers]
    blobs = [_compressed(layer) for layer in layers]
    _publish(f"{registry}/{TOOLS}", diff_ids[:2], blobs[:2])
    _publish(f"{registry}/{BASE}", diff_ids, blobs)
    return {"plain": plain, "compressed": sum(blob.stat().st_size for blob in blobs)}


def _debian(folder: Path) -> Path:
    container = docker("create", bootstrap_base(), "true")
    docker("export", "--output", folder / "debian.tar", container)
    docker("rm", container)
    return folder / "debian.tar"


def _uv(folder: Path) -> Path:
    (folder / "uv/usr/local/bin").mkdir(parents=True)
    shutil.copy(_UV, folder / "uv/usr/local/bin")
    return _packed(folder / "uv")


def _packages(folder: Path) -> list[Path]:
    """Return NVIDIA's libraries as one layer and the rest as another, as a vendor's image has them."""
    site = Path(f"{folder}/torch{SITE}")
    measure(_UV, "pip", "install", "--no-cache", "--python-version=3.11", f"--target={site}", *_BASE_PACKAGES)
    apart = Path(f"{folder}/nvidia{SITE}")
    apart.mkdir(parents=True)
    shutil.move(site / "nvidia", apart)
    return [_packed(folder / "nvidia"), _packed(folder / "torch")]


def _packed(tree: Path) -> Path:
    layer = tree.with_suffix(".tar")
    measure("tar", "--create", "--remove-files", "--file", layer, "--directory", tree, "usr")
    return layer


def _compressed(layer: Path) -> Path:
    blob = layer.with_suffix(".tgz")
    with layer.open("rb") as source, igzip.open(blob, "wb") as destination:
        shutil.copyfileobj(source, destination, 2**20)
    layer.unlink()
    return blob


def _publish(name: str, diff_ids: list[str], blobs: list[Path]) -> None:
    reference = Reference.parse(name)
    writer = RegistryWriter(reference)
    layers = []
    for blob in blobs:
        digest = digest_of_file(blob)
        with blob.open("rb") as file:
            writer.upload(digest, file)
        layers.append({"mediaType": f"{LAYER_TYPE}+gzip", "digest": digest, "size": blob.stat().st_size})
    config = {
        "os": "linux",
        "architecture": "amd64",
        "config": {"Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]},
        "history": [{"created_by": blob.stem} for blob in blobs],
        "rootfs": {"type": "layers", "diff_ids": diff_ids},
    }
    config_bytes = json.dumps(config).encode()
    writer.put_blob(config_bytes)
    manifest = {"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": descriptor(CONFIG_TYPE, config_bytes)}
    writer.put_manifest(json.dumps({**manifest, "layers": layers}).encode(), MANIFEST_TYPE, reference.tag)
