"""Real source distributions from PyPI."""

import importlib.metadata
import io
import re
import subprocess
import urllib.parse
import urllib.request
import zipfile

import tomli_w


def download_sdist(name, version):
    """`pip download` would run the project's build backend."""
    return _download(name, f"-{version}.tar.gz")


def source_from_wheel(name, version, folder):
    """For a pure Python project whose sdists hold no code: the wheel's files, and a pyproject.toml of its metadata."""
    with zipfile.ZipFile(io.BytesIO(_download(name, f"-{version}-py3-none-any.whl"))) as wheel:
        wheel.extractall(folder / "src")
    info = importlib.metadata.PathDistribution(folder / f"src/{name}-{version}.dist-info")
    entry_points = {}
    for entry in info.entry_points:
        entry_points.setdefault(entry.group, {})[entry.name] = entry.value
    project = {
        "name": name,
        "version": version,
        "dependencies": [line for line in info.requires if "extra ==" not in line],
        "scripts": entry_points.pop("console_scripts"),
        "entry-points": entry_points,
    }
    backend = {"requires": ["hatchling"], "build-backend": "hatchling.build"}
    (folder / "pyproject.toml").write_text(tomli_w.dumps({"build-system": backend, "project": project}))


def _download(name, ending):
    page = f"https://pypi.org/simple/{name}/"
    with urllib.request.urlopen(page) as response:
        links = re.findall(r'href="([^"#]+)', response.read().decode())
    (link,) = (link for link in links if link.endswith(ending))
    with urllib.request.urlopen(urllib.parse.urljoin(page, link)) as response:
        return response.read()


def unpack_sdist(name, version, folder):
    subprocess.run(
        ["tar", "-xz", "--strip-components=1", "-C", folder], input=download_sdist(name, version), check=True
    )
