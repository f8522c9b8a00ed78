"""The shipped targets, copied into a scratch project so that a test can move their pins."""

import shutil
from pathlib import Path

import tomli
import tomli_w

from tests.support.cli import imagebuilder

ROOT = Path(__file__).resolve().parents[2]
TARGETS = sorted(path.stem for path in (ROOT / "locks").glob("[!_]*.toml"))


def read_toml(path):
    return tomli.loads(Path(path).read_text())


def shipped_component(target, name):
    return read_toml(ROOT / "locks" / f"{target}.toml")["components"][name]


class ShippedCopy:
    """`table` is the target's own file, parsed. Each command writes it back first."""

    def __init__(self, folder, target, env=None):
        self.root, self.target, self.env = Path(folder) / "project", target, env or {}
        for part in ("locks", "dockerfiles"):
            shutil.copytree(ROOT / part, self.root / part)
        self.path = self.root / "locks" / f"{target}.toml"
        self.table = read_toml(self.path) if self.path.exists() else {}

    @property
    def components(self):
        return self.table["components"]

    def __call__(self, command, *options, expect=0):
        self.path.write_text(tomli_w.dumps(self.table))
        return imagebuilder(command, self.target, *options, cwd=self.root, env=self.env, expect=expect)

    def build(self, tag, *options, expect=0):
        """The target's entry in the JSON."""
        return self("build", "--json", "--tag", tag, *options, expect=expect).json["targets"][0]

    def lock(self):
        return read_toml(self.path.with_suffix(".lock"))
