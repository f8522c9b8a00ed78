"""Tiny real images, made with no engine.

A layer is a dict (or a list of pairs, to repeat a name) from a path to text, bytes, a Path, or one of the helpers here:

    image = TinyImage([{"/bin/tool": file(b"…", 0o755), "/lib": symlink("usr/lib")}, {"/bin/.wh.tool": ""}])
    open_image(workspace, image.write_oci(tmp_path / "image"))
"""

import gzip
import hashlib
import io
import json
import sys
import tarfile
from pathlib import Path
from typing import NamedTuple

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
INDEX_TYPE = "application/vnd.oci.image.index.v1+json"
LAYER_TYPE = "application/vnd.oci.image.layer.v1.tar"
_COMPRESSORS = {None: bytes, "gzip": lambda data: gzip.compress(data, 1, mtime=0), "zstd": zstd.compress}


class Item(NamedTuple):
    content: bytes
    header: dict
    """Attributes of its TarInfo."""


def file(content, mode=0o644, **header):
    content = content.read_bytes() if isinstance(content, Path) else content
    return Item(content.encode() if isinstance(content, str) else content, {"mode": mode, **header})


def folder(mode=0o755, **header):
    return file(b"", mode, type=tarfile.DIRTYPE, **header)


def symlink(target):
    return file(b"", 0o777, type=tarfile.SYMTYPE, linkname=target)


def hard_link(target, mode=0o644):
    return file(b"", mode, type=tarfile.LNKTYPE, linkname=target.lstrip("/"))


def python_files(minor="3.11", prefix="/usr/local"):
    """Just enough for a Python to be found. Its packages go in PREFIX/lib/pythonMINOR/site-packages."""
    return {
        f"{prefix}/bin/python{minor}": file(b"not really python", 0o755),
        f"{prefix}/bin/python3": symlink(f"python{minor}"),
        f"{prefix}/lib/python{minor}/os.py": "",
        f"{prefix}/lib/python{minor}/site-packages": folder(),
    }


def distribution_files(name, version, files=None, site="/usr/local/lib/python3.11/site-packages"):
    """An installed distribution. `files` are relative to the site folder; its RECORD lists them with no hashes."""
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    files = {**(files or {}), f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"}
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    return {f"{site}/{path}": content for path, content in files.items()}


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def make_tar(items, format=tarfile.PAX_FORMAT):
    """One leading slash is dropped from each name."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=format) as archive:
        for name, item in items.items() if isinstance(items, dict) else items:
            item = item if isinstance(item, Item) else file(item)
            info = tarfile.TarInfo(name.removeprefix("/"))
            for key, value in {"size": len(item.content), **item.header}.items():
                setattr(info, key, value)
            archive.addfile(info, io.BytesIO(item.content))
    return output.getvalue()


class TinyImage:
    """A layer may also be the bytes of a tar. `runtime` goes into the config's "config" object."""

    def __init__(
        self, layers, *, env=None, labels=None, platform="linux/amd64", history=None, runtime=None, compression=None
    ):
        self.layers = [layer if isinstance(layer, bytes) else make_tar(layer) for layer in layers]
        self.diff_ids = [digest(layer) for layer in self.layers]
        self.platform = dict(zip(("os", "architecture"), platform.split("/"), strict=True))
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        config = {
            **self.platform,
            "config": {"Env": variables, "Labels": labels, **(runtime or {})},
            "rootfs": {"type": "layers", "diff_ids": self.diff_ids},
            "history": [{"created_by": "a layer"} for _ in self.layers]
            + [{"created_by": line, "empty_layer": True} for line in history or ()],
        }
        self.config = json.dumps(config).encode()
        self.id = digest(self.config)
        self.layer_blobs = [_COMPRESSORS[compression](layer) for layer in self.layers]
        self.layer_type = LAYER_TYPE + (f"+{compression}" if compression else "")

    @property
    def manifest(self):
        config = descriptor("application/vnd.oci.image.config.v1+json", self.config)
        layers = [descriptor(self.layer_type, blob) for blob in self.layer_blobs]
        return json.dumps({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": layers}).encode()

    @property
    def blobs(self):
        return {digest(blob): blob for blob in (*self.layer_blobs, self.config, self.manifest)}

    def write_oci(self, path):
        """Returns the reference."""
        return write_layout(path, self.blobs, [descriptor(MANIFEST_TYPE, self.manifest)])

    def write_archive(self, path, tag=None):
        """In the older form of `docker save`, which both of Docker's stores load. Returns the reference."""
        layers = {f"{number}/layer.tar": blob for number, blob in enumerate(self.layer_blobs)}
        listing = [{"Config": f"{self.id[7:]}.json", "RepoTags": [tag] if tag else None, "Layers": list(layers)}]
        files = {**layers, f"{self.id[7:]}.json": self.config, "manifest.json": json.dumps(listing)}
        Path(path).write_bytes(make_tar(files))
        return f"docker-archive:{path}"


def descriptor(media_type, data, **more):
    return {"mediaType": media_type, "digest": digest(data), "size": len(data), **more}


def index_of(images):
    manifests = [descriptor(MANIFEST_TYPE, image.manifest, platform=image.platform) for image in images]
    return json.dumps({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": manifests}).encode()


def write_layout(path, blobs, manifests):
    path = Path(path)
    (path / "blobs/sha256").mkdir(parents=True, exist_ok=True)
    for name, data in blobs.items():
        (path / "blobs/sha256" / name[7:]).write_bytes(data)
    (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    (path / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": manifests}))
    return f"oci:{path}"
