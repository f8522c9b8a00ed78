"""A cold build of 43 published wheels into an engine, and that build again, beside a Dockerfile with uv.

    python -m benchmarks.many_wheels [--rounds N] [--store overlay2]

It empties the engine's caches between rounds, so it works in a private one. The first run needs PyPI.
"""

from __future__ import annotations

import argparse
import collections
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.timing import IMAGEBUILDER, Goal, faster, measure
from benchmarks.to_registry.setting import private_engine
from tests.support.engine import bootstrap_base, derive_image, docker
from tests.support.packages import write_files
from tests.support.programs import DEV_HOME
from tests.support.projects import SITE

WHEELS = DEV_HOME / "benchmark-many-wheels"
PINS = """
    aiohappyeyeballs==2.7.1 aiohttp==3.14.5 aiosignal==1.4.0 annotated-doc==0.0.7 annotated-types==0.9.0
    anyio==4.17.0 attrs==26.2.0 click==8.5.1 fastapi==0.170.10 filelock==4.7.0 frozenlist==1.8.0 fsspec==2026.9.0
    h11==0.16.0 hf-xet==1.8.2 httpcore2==2.18.4 httpx2==2.18.4 huggingface-hub==2.9.0 idna==3.22 msgspec==0.23.0
    multidict==7.3.0 numpy==2.4.6 opentelemetry-api==1.46.2 packaging==26.4 pandas==3.1.2 pillow==13.1.0
    prometheus-client==0.27.0 propcache==0.5.4 pyarrow==27.0.0 pydantic==2.14.4 pydantic-core==2.50.5
    python-dateutil==4.0.0 pyyaml==6.0.5 scipy==1.17.1 sentencepiece==0.2.3 starlette==1.11.2 tokenizers==1.0.1
    tqdm==4.70.2 truststore==0.10.5 typing-extensions==4.16.0 typing-inspection==0.4.5 tzdata==2026.6
    uvicorn==0.58.0 yarl==1.25.1
"""
BASE = "localhost/many-wheels-base:1"
COLD, UNCHANGED = "a cold build of 43 wheels", "nothing changed"
OURS, PEER = "imagebuilder", "a Dockerfile with uv"
GOAL = 2
REPEATS = 5


class Race:
    """Cold means that each has the base and a folder of wheels. imagebuilder also has its lock and the base's index."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.store = folder / "store"
        self.seconds: dict[tuple[str, str], list[float]] = collections.defaultdict(list)
        os.environ |= {"IMAGEBUILDER_CACHE": str(self.store), "IMAGEBUILDER_CONFIG": f"{folder}/no-settings"}
        os.environ |= {"UV_NO_INDEX": "1", "UV_FIND_LINKS": str(WHEELS)}
        self._make_the_base()
        self.commands = {OURS: self._ours(), PEER: self._peer()}

    def run(self, rounds: int) -> list[Goal]:
        order = list(self.commands)
        for _ in range(rounds):
            self._forget_everything()
            for case in (COLD, *[UNCHANGED] * REPEATS):
                for name in order:
                    os.sync()  # Or this one would wait for the last one's writes.
                    self.seconds[case, name].append(measure(*self.commands[name]).seconds)
            for image in ("ours", "peer"):
                docker("run", "--rm", image, "python3", "-c", "import fastapi, pandas, pyarrow, scipy.linalg")
            order.reverse()
        return [
            faster(case, self.seconds[case, OURS], PEER, self.seconds[case, PEER], GOAL) for case in (COLD, UNCHANGED)
        ]

    def _make_the_base(self) -> None:
        uv = {"uv": IMAGEBUILDER.with_name("uv")}
        derive_image(bootstrap_base(compiler=True), "COPY uv /usr/local/bin/", BASE, uv)

    def _ours(self) -> list[object]:
        target = f'hardware = "cpu"\nbase = "{BASE}"\npackages = {json.dumps(PINS.split())}'
        write_files(self.folder, {"ours/locks/ours.toml": target})
        measure(IMAGEBUILDER, "-C", self.folder / "ours", "lock")
        shutil.copytree(self.store, self.folder / "start", ignore=shutil.ignore_patterns("wheel-*"))
        for blob in (self.folder / "start/blobs").iterdir():
            if blob.read_bytes().startswith(b"PK"):
                blob.unlink()
        return [IMAGEBUILDER, "-C", self.folder / "ours", "build", "ours", "--locked"]

    def _peer(self) -> list[object]:
        """It resolves nothing, checks no hash, writes no bytecode and compresses no layer."""
        install = f"uv pip install --no-index --no-deps --no-cache --target {SITE} /wheels/*.whl"
        write_files(self.folder, {"peer/Dockerfile": f"FROM {BASE}\nRUN --mount=from=wheels,target=/wheels {install}"})
        output = "--output=type=docker,name=peer,compression=uncompressed"
        options = ["--quiet", "--network=none", f"--build-context=wheels={WHEELS}", output]
        return ["docker", "buildx", "build", *options, self.folder / "peer"]

    def _forget_everything(self) -> None:
        docker("rmi", "ours", "peer", check=False)
        docker("builder", "prune", "--all", "--force")
        shutil.rmtree(self.store)
        shutil.copytree(self.folder / "start", self.store)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--store", choices=["overlay2", "containerd"], default="containerd", help="the engine's")
    options = parser.parse_args()
    if len(list(WHEELS.glob("*.whl"))) != len(PINS.split()):
        wanted = ["--no-deps", "--only-binary=:all:", "--python-version=3.11", f"--dest={WHEELS}", *PINS.split()]
        measure(sys.executable, "-m", "pip", "download", *wanted)
    with private_engine("many-wheels", options.store), tempfile.TemporaryDirectory(dir=DEV_HOME) as folder:
        print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}", flush=True)
        goals = Race(Path(folder)).run(options.rounds)
    print(*goals, sep="\n")
    return int(not all(goal.met for goal in goals))


if __name__ == "__main__":
    sys.exit(main())
