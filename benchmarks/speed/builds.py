"""Cold and incremental builds, each of the three in turn."""

from __future__ import annotations

import collections
import contextlib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed import contenders, work
from benchmarks.speed.timing import IMAGEBUILDER, Goal, faster, measure
from benchmarks.speed.work import Pins
from tests.support.engine import docker, inspect_image
from tests.support.packages import write_files
from tests.support.projects import SITE
from tests.support.registry_server import Registry

CONTENDERS = {"ours": contenders.ours, "bake": contenders.bake, "linear": contenders.linear}
COLD, UNCHANGED = "cold build", "nothing changed"
FIRST_MOVES, WHEEL_MOVES, FILE_CHANGES = "the first package moves", "a wheel's pin moves", "one source file changes"
SHORTEST = "a Dockerfile of one step"
# How many times as fast as each peer.
GOALS = {
    UNCHANGED: {"linear": 2, "bake": 2, SHORTEST: 2},
    FIRST_MOVES: {"linear": 3, "bake": 1},
    FILE_CHANGES: {"linear": 5, "bake": 1},
    WHEEL_MOVES: {"linear": None, "bake": 1},
    COLD: {"linear": 1 / 1.15, "bake": None},
}
REPEATS = 10
_SHORTEST_COMPILE_SECONDS = 180


class Race:
    def __init__(self, folder: Path) -> None:
        self.folder, self.pins = folder, Pins()
        self.seconds: dict[tuple[str, str], list[float]] = collections.defaultdict(list)
        self.order = list(CONTENDERS)
        self.pushed: Goal | None = None

    def round(self, *, push: bool) -> None:
        self._start_afresh()
        checkout = work.check_out_the_largest(self.folder / "checkout")
        self._each_builds(COLD)
        for _ in range(REPEATS):
            self._each_builds(UNCHANGED)
            self.seconds[UNCHANGED, SHORTEST].append(measure(*contenders.shortest(self.folder / "shortest")).seconds)
        with self._pushed_before_and_after() if push else contextlib.nullcontext():
            self.pins.sources[work.FIRST] = work.FIRST_MOVED
            self._each_builds(FIRST_MOVES)
        for version in work.WHEEL_VERSIONS[1:]:
            self.pins.wheel = version
            self._each_builds(WHEEL_MOVES)
        work.edit_one_file(checkout)
        self.pins.edited = True
        self._each_builds(FILE_CHANGES)
        self._require_the_same_packages()
        self.order.reverse()

    def goals(self) -> Iterator[Goal]:
        for case, peers in GOALS.items():
            for peer, goal in peers.items():
                yield faster(case, self.seconds[case, "ours"], peer, self.seconds[case, peer], goal)
        if self.pushed:
            yield self.pushed
        if min(self.seconds[COLD, "linear"]) < _SHORTEST_COMPILE_SECONDS:
            print("this machine compiles the work in under three minutes, so fixed costs weigh more", file=sys.stderr)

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
            self.seconds[case, name].append(seconds := measure(*command).seconds)
            if case != UNCHANGED:
                print(f"{case}: {name} {seconds:.1f} s", file=sys.stderr)

    def _require_the_same_packages(self) -> None:
        wanted = self.pins.sources | {work.WHEEL: self.pins.wheel}
        script = f"import importlib.metadata as m, {', '.join(wanted)}; print(*map(m.version, {list(wanted)}))"
        for name in CONTENDERS:
            found = docker("run", "--rm", name, "python3", "-c", script).split()
            if found != list(wanted.values()):
                sys.exit(f"the image of {name} has {found}, not {wanted}")
            docker("run", "--rm", name, "grep", "--recursive", "--quiet", work.EDIT_MARK, f"{SITE}/{work.LARGEST}")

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
