"""Cold and incremental builds, each of the three in turn."""

from __future__ import annotations

import collections
import contextlib
import json
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed import contenders, work
from benchmarks.speed.compiler_time import seconds_in_the_compiler
from benchmarks.speed.timing import IMAGEBUILDER, Cost, Goal, faster, measure
from benchmarks.speed.work import Pins
from tests.support.engine import docker, inspect_image
from tests.support.git import Repo
from tests.support.packages import write_files
from tests.support.projects import SITE
from tests.support.registry_server import Registry

CONTENDERS = {"ours": contenders.ours, "bake": contenders.bake, "linear": contenders.linear}
COLD, UNCHANGED = "cold build", "nothing changed"
FIRST_MOVES, WHEEL_MOVES, FILE_CHANGES = "the first package moves", "a wheel's pin moves", "one source file changes"
SHORTEST = "a Dockerfile of one step"
OUTSIDE = "{}, outside the compiler"
# How many times as fast as each peer.
GOALS = {
    UNCHANGED: {"linear": 2, "bake": 2, SHORTEST: 2},
    FIRST_MOVES: {"linear": None, "bake": None},
    OUTSIDE.format(FIRST_MOVES): {"bake": 2},
    FILE_CHANGES: {"linear": None, "bake": None},
    OUTSIDE.format(FILE_CHANGES): {"bake": 2},
    WHEEL_MOVES: {"linear": None, "bake": 1},
    COLD: {"linear": None, "bake": None},
}
REPEATS = 3


class Race:
    def __init__(self, folder: Path) -> None:
        self.folder, self.pins = folder, Pins()
        self.seconds: dict[tuple[str, str], list[float]] = collections.defaultdict(list)
        self.order = list(CONTENDERS)
        self.pushed: Goal | None = None

    def run(self, rounds: int) -> None:
        """Each round moves on to the next versions. When those are used up, all starts again with a cold build."""
        for number in range(rounds):
            version = number % (len(work.FIRST_VERSIONS) - 1) + 1
            if version == 1:
                self._start_afresh()
                checkout = work.check_out_the_largest(self.folder / "checkout")
                self._each_builds(COLD)
            self._round(checkout, version, push=number == 0)
            # The linear Dockerfile builds nearly everything again each time, so it leaves after one round.
            self.order = [name for name in reversed(self.order) if name != "linear"]

    def goals(self) -> Iterator[Goal]:
        for case, peers in GOALS.items():
            for peer, goal in peers.items():
                theirs = self.seconds[case, peer]
                yield faster(case, self.seconds[case, "ours"][: len(theirs)], peer, theirs, goal)
        if self.pushed:
            yield self.pushed

    def _round(self, checkout: Repo, version: int, *, push: bool) -> None:
        for _ in range(REPEATS):
            self._each_builds(UNCHANGED)
            self.seconds[UNCHANGED, SHORTEST].append(measure(*contenders.shortest(self.folder / "shortest")).seconds)
        with self._pushed_before_and_after() if push else contextlib.nullcontext():
            self.pins.sources[work.FIRST] = work.FIRST_VERSIONS[version]
            self._each_builds(FIRST_MOVES)
        self.pins.wheel = work.WHEEL_VERSIONS[version]
        self._each_builds(WHEEL_MOVES)
        self.pins.edit = work.edit_one_file(checkout, version)
        self._each_builds(FILE_CHANGES)
        self._require_the_same_packages()

    def _start_afresh(self) -> None:
        """Nothing is cached but the base: in the engine, known to BuildKit, and in our index."""
        docker("rmi", "--force", "shortest", *CONTENDERS, check=False)
        docker("image", "prune", "--force")
        docker("builder", "prune", "--all", "--force")
        shutil.rmtree(self.folder / "ours", ignore_errors=True)
        self.pins, store, indexed = Pins(), self.folder / "store", self.folder / "indexed"
        if not indexed.exists():
            os.environ["IMAGEBUILDER_CACHE"] = str(indexed)
            write_files(self.folder, {"bare/locks/bare.toml": f'hardware = "cpu"\nbase = "{work.BASE}"'})
            measure(IMAGEBUILDER, "lock", cwd=self.folder / "bare")
        shutil.rmtree(store, ignore_errors=True)
        os.environ["IMAGEBUILDER_CACHE"] = str(shutil.copytree(indexed, store))
        measure(*contenders.shortest(self.folder / "shortest"))

    def _each_builds(self, case: str) -> None:
        for name in self.order:
            command = CONTENDERS[name](self.folder / name, self.folder / "checkout", self.pins)
            os.sync()  # Or the next would wait for this one's writes.
            started = time.time()
            cost = measure(*command)
            self.seconds[case, name].append(cost.seconds)
            if case == UNCHANGED:
                continue
            said = f"{case}: {name} {cost.seconds:.1f} s"
            if OUTSIDE.format(case) in GOALS and name != "linear":
                compiling = self._compiling(name, cost, started)
                self.seconds[OUTSIDE.format(case), name].append(cost.seconds - compiling)
                said += f", of which {compiling:.1f} s in the compiler"
            print(said, file=sys.stderr)

    def _compiling(self, name: str, cost: Cost, started: float) -> float:
        our_logs = [path.read_text() for path in self.folder.glob("store/logs/ours/*.log")]
        seconds = seconds_in_the_compiler("".join([cost.errors, *our_logs]), started)
        if not seconds:
            sys.exit(f"{name} was not seen to compile anything")
        return seconds

    def _require_the_same_packages(self) -> None:
        wanted = self.pins.sources | {work.WHEEL: self.pins.wheel}
        script = f"import importlib.metadata as m, {', '.join(wanted)}; print(*map(m.version, {list(wanted)}))"
        for name in self.order:
            found = docker("run", "--rm", name, "python3", "-c", script).split()
            if found != list(wanted.values()):
                sys.exit(f"the image of {name} has {found}, not {wanted}")
            docker("run", "--rm", name, "grep", "--recursive", "--quiet", self.pins.edit, f"{SITE}/{work.LARGEST}")

    @contextlib.contextmanager
    def _pushed_before_and_after(self) -> Iterator[None]:
        (self.folder / "registry").mkdir()
        registry = Registry(self.folder / "registry")
        push = [IMAGEBUILDER, "-C", self.folder / "ours", "push", "ours", "--registry", registry.address, "--json"]

        def stored() -> int:
            return sum(path.stat().st_size for path in registry.storage.rglob("data"))

        try:
            measure(*push)
            held, layers = stored(), set(inspect_image("ours")["RootFS"]["Layers"])
            yield
            sent = json.loads(measure(*push).output)["targets"][0]
        finally:
            registry.stop()
        self.pushed = Goal(
            sent["layers_sent"] == len(set(inspect_image("ours")["RootFS"]["Layers"]) - layers) == 2,
            f"push after the first package moves: {sent['layers_sent']} of {sent['layers']} layers, "
            f"{sent['bytes_sent']:,} bytes; with the config, lock and SBOM the registry grew by {stored() - held:,} "
            f"from {held:,}; goal 2 layers",
        )
