"""Packing this machine's Python and C compiler as images in an OCI layout, since there may be no Docker."""

import hashlib
import io
import json
import os
import platform
import site
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

_SYSTEM = ["/bin", "/sbin", "/lib", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec"]
# Little of /etc, which holds the machine's own secrets.
_SYSTEM += ["/usr/include", "/etc/alternatives", "/etc/os-release", *map(str, Path("/etc").glob("python3*"))]
# The driver is the node's, and the runtime brings it.
_DRIVER = ["libcuda.so*", "libcudadebugger.so*", "libnvidia-*", "libnvcuvid.so*", "libnvoptix.so*", "nvidia-smi"]
_KERNELS_OWN = ["usr/lib/firmware", "usr/lib/modules", "lib/firmware", "lib/modules"]
_MEDIA = "application/vnd.oci.image"
_METADATA = "Metadata-Version: 2.1\nName: tiny-kernels\nVersion: {}\n"


def pack(layout: Path, kernels: dict[str, str], leave_out: list[str]) -> None:
    """Write an image for each named text of the module `tiny_kernels`. They share the machine's layer."""
    (layout / "blobs/sha256").mkdir(parents=True, exist_ok=True)
    (layout / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    machine = _machine_layer(layout, leave_out)
    manifests = []
    for number, (name, source) in enumerate(kernels.items(), 1):
        layers = [machine, _blob(layout, "layer.v1.tar", _own_layer(source, f"{number}.0"))]
        config = {
            "os": "linux",
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "config": {"Env": [f"PATH={Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]},
        }
        manifest = {"schemaVersion": 2, "mediaType": f"{_MEDIA}.manifest.v1+json", "layers": layers}
        manifest["config"] = _blob(layout, "config.v1+json", json.dumps(config).encode())
        described = _blob(layout, "manifest.v1+json", json.dumps(manifest).encode())
        manifests.append(described | {"annotations": {"org.opencontainers.image.ref.name": name}})
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": manifests}))


def _folders() -> list[str]:
    """Return what to pack, relative to the root, with no folder inside another."""
    python = {sys.prefix, sys.base_prefix, *site.getsitepackages()} - {"/usr"}
    found = {Path(path) for path in (*_SYSTEM, *python) if os.path.lexists(path)}
    return sorted(str(path.relative_to("/")) for path in found if not found & set(path.parents))


def _machine_layer(layout: Path, leave_out: list[str]) -> dict:
    excluded = [f"--exclude={pattern.lstrip('/')}" for pattern in (*_DRIVER, *_KERNELS_OWN, *leave_out)]
    command = ["tar", "-c", "-C", "/", "-b", "2048", "--ignore-failed-read", "--owner=0", "--group=0", *excluded]
    file = layout / "layer.tar"
    digest = hashlib.sha256()
    with subprocess.Popen([*command, *_folders()], stdout=subprocess.PIPE) as tar, file.open("wb") as layer:
        while chunk := tar.stdout.read(2**20):
            digest.update(chunk)
            layer.write(chunk)
    if tar.returncode:
        sys.exit("tar could not pack this machine")
    size = file.stat().st_size
    file.rename(layout / "blobs/sha256" / digest.hexdigest())
    return {"mediaType": f"{_MEDIA}.layer.v1.tar", "digest": f"sha256:{digest.hexdigest()}", "size": size}


def _own_layer(source: str, version: str) -> bytes:
    packages = sysconfig.get_path("purelib").lstrip("/")
    record = f"tiny_kernels-{version}.dist-info"
    files = {
        f"{packages}/tiny_kernels.py": source.encode(),
        f"{packages}/{record}/METADATA": _METADATA.format(version).encode(),
        f"{packages}/{record}/RECORD": f"tiny_kernels.py,,\n{record}/METADATA,,\n{record}/RECORD,,\n".encode(),
        "etc/ld.so.cache": _empty_library_cache(),
    }
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return layer.getvalue()


def _empty_library_cache() -> bytes:
    """Triton needs `ldconfig -p` to work, and the machine's own cache names the driver that was left out."""
    with tempfile.TemporaryDirectory() as root:
        Path(root, "etc").mkdir()
        subprocess.run(["/sbin/ldconfig", "-r", root], check=True, capture_output=True)
        return Path(root, "etc/ld.so.cache").read_bytes()


def _blob(layout: Path, kind: str, content: bytes) -> dict:
    digest = hashlib.sha256(content).hexdigest()
    (layout / "blobs/sha256" / digest).write_bytes(content)
    return {"mediaType": f"{_MEDIA}.{kind}", "digest": f"sha256:{digest}", "size": len(content)}
