"""Three ways to the same image. Each writes its files for some pins, and gives the command that builds them."""

from __future__ import annotations

import json
import os
from pathlib import Path

from benchmarks.speed import work
from benchmarks.speed.timing import IMAGEBUILDER
from benchmarks.speed.work import Pins
from tests.support.projects import SITE

_OPTIONS = "--no-index --no-deps --no-build-isolation --no-compile --no-cache-dir"
_PIP = f"python3 -m pip install --break-system-packages {_OPTIONS}"
_JOBS = "ENV MAKEFLAGS=-j{0} CMAKE_BUILD_PARALLEL_LEVEL={0}".format(os.cpu_count())


def ours(folder: Path, checkout: Path, pins: Pins) -> list[object]:
    """One command locks what has moved, builds, verifies, imports every package in the image, and tags."""
    tables = {name: f'sdist = "{name}=={version}"' for name, version in pins.sources.items()}
    tables[work.WHEEL] = f'wheel = "{work.WHEEL}=={pins.wheel}"'
    tables = {name: f'{table}\nfind-links = "{work.FILES}"' for name, table in tables.items()}
    tables[work.LARGEST] = f'git = "{checkout}"\nversion = "{pins.sources[work.LARGEST]}"'
    lines = ['hardware = "cpu"', f'base = "{work.BASE}"']
    for name, table in tables.items():
        lines += [f"[components.{name}]", table, f'imports = ["{name}"]']
        lines += [] if name == work.WHEEL else ["requires = []"]
    _write(folder / "locks/ours.toml", lines)
    edited = ["--source", f"{work.LARGEST}={checkout}"] if pins.edit else []
    return [IMAGEBUILDER, "-C", folder, "build", "ours", "--tag", "ours", *edited]


def linear(folder: Path, checkout: Path, pins: Pins) -> list[object]:
    """A step a package, as teams write it, but with no download, no build environment and no bytecode."""
    lines = [f"FROM {work.BASE}", _JOBS]
    for name, version in pins.sources.items():
        mount, path = _mounted(name, version)
        lines.append(f"RUN {mount} {_PIP} {path}")
    lines.append(f"RUN {_file_mount(work.wheel(pins.wheel))} {_PIP} /{work.wheel(pins.wheel).name}")
    _write(folder / "Dockerfile", lines)
    contexts = [f"--build-context={name}={path}" for name, path in _contexts(checkout).items()]
    return ["docker", "buildx", "build", "--quiet", "--tag", "linear", *contexts, folder]


def bake(folder: Path, checkout: Path, pins: Pins) -> list[object]:
    """Stages side by side, ccache at fixed paths, uv to install, no bytecode, and linked copies into the last stage."""
    install = "uv pip install --no-index --no-deps --no-build-isolation --no-cache --target /out"
    lines = [f"FROM {work.BASE} AS tools", _JOBS, "ENV CCACHE_DIR=/ccache PATH=/usr/lib/ccache:$PATH", "WORKDIR /src"]
    for name, version in pins.sources.items():
        mount, path = _mounted(name, version)
        unpack = "" if name == work.LARGEST else f"tar -xf {path} --strip-components=1 && "
        lines += [f"FROM tools AS {name}", f"RUN {mount} --mount=type=cache,id=bake,target=/ccache {unpack}{install} ."]
    wheel = work.wheel(pins.wheel)
    lines += [f"FROM tools AS {work.WHEEL}", f"RUN {_file_mount(wheel)} {install} /{wheel.name}", f"FROM {work.BASE}"]
    # The largest layer goes lowest, as in ours.
    lines += [f"COPY --link --from={name} /out {SITE}" for name in (work.WHEEL, *pins.sources)]
    _write(folder / "Dockerfile", lines)
    # The containerd store would else compress each layer, which the classic store and imagebuilder do not.
    output = ["type=docker,compression=uncompressed"]
    target = {"context": str(folder), "contexts": _contexts(checkout), "tags": ["bake"], "output": output}
    _write(folder / "docker-bake.json", [json.dumps({"target": {"default": target}})])
    return ["docker", "buildx", "bake", "--progress=plain", "--file", folder / "docker-bake.json"]


def shortest(folder: Path) -> list[object]:
    """The least that a cached build can cost: one step, and no files to look at."""
    _write(folder / "Dockerfile", [f"FROM {work.BASE}", "RUN true"])
    return ["docker", "buildx", "build", "--quiet", "--tag", "shortest", folder]


def _contexts(checkout: Path) -> dict[str, str]:
    return {"files": str(work.FILES), "checkout": str(checkout)}


def _mounted(name: str, version: str) -> tuple[str, str]:
    if name == work.LARGEST:
        return "--mount=from=checkout,target=/src,rw", "/src"
    archive = work.sdist(name, version)
    return _file_mount(archive), f"/{archive.name}"


def _file_mount(path: Path) -> str:
    return f"--mount=from=files,source={path.name},target=/{path.name}"


def _write(path: Path, lines: list[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([*lines, ""]))
