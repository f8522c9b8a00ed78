"""The work: six real packages to compile, one published wheel, and a base of over 2 GB."""

from __future__ import annotations

import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.speed.timing import measure
from tests.integration.targets.sdists import download_sdist, unpack_sdist
from tests.support.engine import bootstrap_base, has_image, inspect_image
from tests.support.git import Repo
from tests.support.programs import DEV_HOME

FILES = DEV_HOME / "benchmark-speed"
BASE = "speed-base:latest"
# In the linear Dockerfile's order. The largest stands in the middle, which favours nobody.
SOURCES = {
    "msgspec": "0.18.6",
    "regex": "2024.11.6",
    "msgpack": "1.1.0",
    "sentencepiece": "0.2.1",
    "brotli": "1.1.0",
    "httptools": "0.6.4",
}
FIRST, FIRST_MOVED = "msgspec", "0.19.0"
LARGEST, EDITED_FILE = "sentencepiece", "sentencepiece/src/normalizer.cc"
EDIT_MARK = "BENCHMARK_EDIT"
WHEEL, WHEEL_VERSIONS = "pyarrow", ["24.0.0", "25.0.1", "26.0.1", "27.0.0"]
# As in a vendor's base, the build tools are there already.
_BASE_WHEELS = ["torch==2.14.0", "nvidia-cublas==13.1.*", "scipy==1.17.1", "numpy==2.3.*"]
_BASE_TOOLS = ["cmake==3.31.*", "cython==3.0.*", "setuptools==80.9.0", "uv"]
_BASE_DOCKERFILE = """
FROM {debian}
RUN --mount=target=/wheels python3 -m pip install --break-system-packages --no-deps --no-index /wheels/*.whl
"""
_SMALLEST_BASE_BYTES = 2e9


@dataclass
class Pins:
    """What all three are asked to build."""

    sources: dict[str, str] = field(default_factory=SOURCES.copy)
    wheel: str = WHEEL_VERSIONS[0]
    edited: bool = False


def prepare() -> int:
    """Downloads what is missing, so that no download is timed. Returns the base's size."""
    FILES.mkdir(parents=True, exist_ok=True)
    for name, version in [*SOURCES.items(), (FIRST, FIRST_MOVED)]:
        if name != LARGEST and not sdist(name, version).exists():
            sdist(name, version).write_bytes(download_sdist(name, version))
    for version in WHEEL_VERSIONS:
        if not list(FILES.glob(f"{WHEEL}-{version}-*")):
            _download_wheels(FILES, f"{WHEEL}=={version}")
    if not has_image(BASE):
        with tempfile.TemporaryDirectory(dir=FILES) as folder:
            _download_wheels(Path(folder), *_BASE_WHEELS, *_BASE_TOOLS)
            Path(folder, "Dockerfile").write_text(_BASE_DOCKERFILE.format(debian=bootstrap_base(compiler=True)))
            measure("docker", "buildx", "build", "--tag", BASE, folder)
    size = inspect_image(BASE)["Size"]
    if size < _SMALLEST_BASE_BYTES:
        sys.exit(f"the base has only {size / 1e9:.2f} GB")
    return size


def sdist(name: str, version: str) -> Path:
    return FILES / f"{name}-{version}.tar.gz"


def wheel(version: str) -> Path:
    return next(FILES.glob(f"{WHEEL}-{version}-*.whl"))


def check_out_the_largest(folder: Path) -> Repo:
    shutil.rmtree(folder, ignore_errors=True)
    repo = Repo(folder)
    unpack_sdist(LARGEST, SOURCES[LARGEST], folder)
    repo.commit({".dockerignore": ".git\n"})
    return repo


def edit_one_file(repo: Repo) -> None:
    """Code that the compiler must keep, so that EDIT_MARK shows in what was built."""
    path = repo.path / EDITED_FILE
    path.write_text(f'{path.read_text()}\n#include <cstdlib>\nstatic int edited = setenv("{EDIT_MARK}", "1", 1);\n')


def _download_wheels(folder: Path, *requirements: str) -> None:
    options = ["--no-deps", "--only-binary=:all:", "--python-version=3.11", f"--dest={folder}"]
    measure(sys.executable, "-m", "pip", "download", *options, *requirements)
