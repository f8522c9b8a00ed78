"""The contenders, and the two cases in which they take turns."""

from __future__ import annotations

import collections
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.timing import IMAGEBUILDER, Goal, faster, measure
from benchmarks.to_registry import inputs
from tests.support.engine import docker
from tests.support.packages import write_files
from tests.support.projects import SITE
from tests.support.registry_server import Registry

WARM = "a wheel's pin moves, to the registry"
FRESH = "the same on a fresh runner"
OURS = "imagebuilder"
PEER = "tuned buildx"
# How many times as fast as the peer.
GOALS = {WARM: 4, FRESH: 10}
_MOST_OF_THE_BASE = 0.05
_ANSWER_TO_A_GET = re.compile(r'"GET /v2/\S* HTTP/1\.1" \d+ (\d+)')


class Race:
    """One case. The registry has the base, from which both may mount layers."""

    def __init__(self, case: str, folder: Path, registry: Registry, base: str) -> None:
        self.case = case
        self.folder = folder
        self.registry = registry
        self.base = f"{registry}/{base}"
        self.prefix = f"{registry}/{folder.name}"
        self.seconds: dict[str, list[float]] = collections.defaultdict(list)
        self.bytes_read: dict[str, list[int]] = collections.defaultdict(list)

    def run(self, rounds: int) -> None:
        first, *later = inputs.VERSIONS[: rounds + 1]
        self._start_with_the_base_indexed()
        measure(*self._command(OURS, first))
        if self.case == WARM:
            measure(*self._command(PEER, first))
        order = [OURS, PEER]
        for version in later:
            for name in order:
                self._time(name, version)
            order.reverse()

    def goals(self, base_bytes: int) -> Iterator[Goal]:
        yield faster(self.case, self.seconds[OURS], PEER, self.seconds[PEER], GOALS[self.case])
        if self.case == FRESH:
            shares = {name: max(read) / base_bytes for name, read in self.bytes_read.items()}
            said = "; ".join(f"{name} {share:.1%}" for name, share in shares.items())
            text = f"all that is read from the registry, beside the base's size there: {said}; goal under 5%"
            yield Goal(shares[OURS] < _MOST_OF_THE_BASE, text)

    def _start_with_the_base_indexed(self) -> None:
        """Somebody reads the base once. That store is kept from run to run."""
        write_files(self.folder, {"bare/locks/bare.toml": f'hardware = "cpu"\nbase = "{self.base}"'})
        measure(*self._imagebuilder(inputs.HOME / "store"), "-C", self.folder / "bare", "lock")
        shutil.copytree(inputs.HOME / "store/index", self.folder / "store/index")

    def _time(self, name: str, version: str) -> None:
        if self.case == FRESH and name == OURS:
            shutil.rmtree(self.folder / "store")
        elif self.case == FRESH:
            empty_the_engine()
        command = self._command(name, version)
        os.sync()  # Or this one would wait for the last one's writes.
        before = self._served()
        cost = measure(*command)
        self.seconds[name].append(cost.seconds)
        self.bytes_read[name].append(self._served() - before)
        print(f"{self.case}: {name} {cost.seconds:.1f} s, {self.bytes_read[name][-1] / 1e6:.0f} MB", file=sys.stderr)
        if name == OURS:
            _require_verified(json.loads(cost.output)["targets"][0], version)

    def _served(self) -> int:
        return sum(map(int, _ANSWER_TO_A_GET.findall(self.registry.log.read_text())))

    def _command(self, name: str, version: str) -> list[object]:
        if name == OURS:
            return self._ours(version)
        return self._buildx(version)

    def _imagebuilder(self, store: Path) -> list[object]:
        settings = {
            "DOCKER_HOST": f"unix://{self.folder}/no-engine.sock",
            "IMAGEBUILDER_CACHE": store,
            "IMAGEBUILDER_CONFIG": self.folder / "no-settings",
        }
        return ["env", *(f"{name}={value}" for name, value in settings.items()), IMAGEBUILDER]

    def _ours(self, version: str) -> list[object]:
        """One command locks, assembles, verifies, pushes with the SBOM and the project, and reads all of it back."""
        target = f"""
            hardware = "h100"
            base = "{self.base}"
            [components.{inputs.WHEEL}]
            wheel = "{inputs.WHEEL}=={version}"
            find-links = "{inputs.WHEELS}"
            [[waivers]]
            check = "compilers"
            reason = "this base has Triton and no C compiler"
        """
        write_files(self.folder, {"ours/locks/ours.toml": target})
        options = ["--push", "--registry", self.prefix, "--json"]
        return [*self._imagebuilder(self.folder / "store"), "-C", self.folder / "ours", "build", "ours", *options]

    def _buildx(self, version: str) -> list[object]:
        """It installs with uv, resolves nothing, writes no bytecode, and compresses at gzip's quickest level.

        It installs in a small image and links the result, so it runs nothing on the base.
        """
        wheel = inputs.wheel(version).name
        install = f"RUN --mount=from=wheels,source={wheel},target=/{wheel} uv pip install --no-index --no-deps"
        lines = [f"FROM {self.registry}/{inputs.TOOLS} AS wheel", f"{install} --no-cache --target /out /{wheel}"]
        lines += [f"FROM {self.base}", f"COPY --link --from=wheel /out {SITE}"]
        write_files(self.folder, {"buildx/Dockerfile": "\n".join(lines)})
        output = f"type=image,name={self.prefix}/buildx:{version},push=true,unpack=false,compression-level=1"
        options = ["--quiet", "--network=none", f"--build-context=wheels={inputs.WHEELS}", f"--output={output}"]
        return ["docker", "buildx", "build", *options, self.folder / "buildx"]


def empty_the_engine() -> None:
    docker("image", "prune", "--all", "--force")
    docker("builder", "prune", "--all", "--force")


def _require_verified(built: dict, version: str) -> None:
    versions = {component["name"]: component["version"] for component in built["verdict"]["components"]}
    if not built["verdict"]["ok"] or versions[inputs.WHEEL] != version or not built["pushed"]["layers_sent"]:
        sys.exit(f"{inputs.WHEEL} {version} was not verified and sent: {built}")
