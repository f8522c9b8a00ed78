"""The work: three real packages to compile, one published wheel, and a base of over 2 GB."""

from __future__ import annotations

import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.speed.compiler_time import STOPWATCH
from benchmarks.speed.timing import measure
from tests.integration.targets.sdists import download_sdist, unpack_sdist
from tests.support.engine import bootstrap_base, docker, has_image, local_name
from tests.support.git import Repo
from tests.support.programs import DEV_HOME

FILES = DEV_HOME / "benchmark-speed"
BASE = "localhost/speed-base:timed"
# In the linear Dockerfile's order. The largest stands in the middle, which favours nobody.
SOURCES = {"simplejson": "3.17.6", "psutil": "6.1.1", "markupsafe": "2.1.5"}
# What the first package and the wheel move through, one version a round.
FIRST, FIRST_VERSIONS = "simplejson", ["3.17.6", "3.18.4", "3.19.2", "3.20.1"]
LARGEST, EDITED_FILE = "psutil", "psutil/arch/linux/net.c"
WHEEL, WHEEL_VERSIONS = "pyarrow", ["24.0.0", "25.0.1", "26.0.1", "27.0.0"]
# As in a vendor's base, the build tools are there already.
_BASE_WHEELS = ["torch==2.14.0", "nvidia-cublas==13.1.*", "scipy==1.17.1", "numpy==2.3.*"]
_BASE_TOOLS = ["setuptools==80.9.0", "uv"]
_BASE_DOCKERFILE = """
FROM {debian}
RUN --mount=target=/wheels python3 -m pip install --break-system-packages --no-deps --no-index /wheels/*.whl
RUN --mount=target=/given for program in $(gcc -print-prog-name=cc1) /usr/bin/as /usr/bin/ld; do \\
    program=$(realpath $program) && mv $program $program.real && install /given/stopwatch $program; done
"""
_SMALLEST_BASE_BYTES = 2e9


@dataclass
class Pins:
    """What all three are asked to build."""

    sources: dict[str, str] = field(default_factory=SOURCES.copy)
    wheel: str = WHEEL_VERSIONS[0]
    edit: str | None = None
    """The text that the last edit put into the largest package."""


def prepare() -> int:
    """Downloads what is missing, so that no download is timed. Returns the base's size."""
    FILES.mkdir(parents=True, exist_ok=True)
    for name, version in [*SOURCES.items(), *((FIRST, version) for version in FIRST_VERSIONS)]:
        if name != LARGEST and not sdist(name, version).exists():
            sdist(name, version).write_bytes(download_sdist(name, version))
    for version in WHEEL_VERSIONS:
        if not list(FILES.glob(f"{WHEEL}-{version}-*")):
            _download_wheels(FILES, f"{WHEEL}=={version}")
    if not has_image(BASE):
        with tempfile.TemporaryDirectory(dir=FILES) as folder, local_name(bootstrap_base(compiler=True)) as debian:
            _download_wheels(Path(folder), *_BASE_WHEELS, *_BASE_TOOLS)
            Path(folder, "stopwatch").write_text(STOPWATCH)
            Path(folder, "Dockerfile").write_text(_BASE_DOCKERFILE.format(debian=debian))
            measure("docker", "buildx", "build", "--tag", BASE, folder)
    # The containerd store would give the compressed size.
    size = int(docker("run", "--rm", "--network=none", BASE, "du", "-sxb", "/").split()[0])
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


def edit_one_file(repo: Repo, number: int) -> str:
    """Add a text that the compiler must keep, so that it shows in what was built, and return it."""
    mark = f"BENCHMARK_EDIT_{number}"
    path = repo.path / EDITED_FILE
    path.write_text(f'{path.read_text()}\nconst char *edit_{number} = "{mark}";\n')
    return mark


def _download_wheels(folder: Path, *requirements: str) -> None:
    options = ["--no-deps", "--only-binary=:all:", "--python-version=3.11", f"--dest={folder}"]
    measure(sys.executable, "-m", "pip", "download", *options, *requirements)
