"""The shipped targets, copied into a scratch project so that a test can move their pins."""

import shutil
from collections import ChainMap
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
    """`table` is the target's own file, parsed, and `extended` has the target that it extends. Commands write them back."""

    def __init__(self, folder, target, env=None):
        self.root, self.target, self.env = Path(folder) / "project", target, env or {}
        for part in ("locks", "dockerfiles", "patches"):
            shutil.copytree(ROOT / part, self.root / part)
        self.path = self.root / "locks" / f"{target}.toml"
        self.table = read_toml(self.path) if self.path.exists() else {}
        parent = self.table.get("extends")
        self.extended = {parent: read_toml(self.path.with_stem(parent))} if parent in TARGETS else {}

    @property
    def tables(self):
        return {self.target: self.table, **self.extended}

    @property
    def components(self):
        return ChainMap(*(table["components"] for table in self.tables.values()))

    def __call__(self, command, *options, expect=0, target=None):
        for name, table in self.tables.items():
            self.path.with_stem(name).write_text(tomli_w.dumps(table))
        return imagebuilder(command, target or self.target, *options, cwd=self.root, env=self.env, expect=expect)

    def build(self, tag, *options, **how):
        """The target's entry in the JSON."""
        return self("build", "--json", "--tag", tag, *options, **how).json["targets"][0]

    def lock(self, target=None):
        return read_toml(self.path.with_name(f"{target or self.target}.lock"))
