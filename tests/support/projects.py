"""A scratch project with an index of its own on loopback."""

import os
import textwrap
from pathlib import Path

import tomli

from tests.support.cli import imagebuilder
from tests.support.git import Repo
from tests.support.packages import make_sdist, make_wheel, write_files
from tests.support.servers import FileServer

SITE = "/usr/local/lib/python3.11/dist-packages"
TINY_SITE = "/usr/local/lib/python3.11/site-packages"


class Scratch:
    """`name` is its usual target, and must be unique among tests that share an engine."""

    def __init__(self, folder, name="app", base=None, env=None):
        self.folder, self.name, self.base = Path(folder), name, base
        self.root, self.store = self.folder / "project", self.folder / "store"
        (self.root / "locks").mkdir(parents=True)
        self.index = FileServer(self.folder / "published")
        self.env = {
            **{variable: None for variable in os.environ if variable.startswith(("PIP_", "UV_"))},
            "PIP_CONFIG_FILE": os.devnull,
            "UV_NO_CONFIG": "1",
            "PIP_INDEX_URL": f"{self.index.url}/simple",
            "IMAGEBUILDER_CACHE": self.store,
            **(env or {}),
        }

    def close(self):
        self.index.stop()

    def use_the_real_index(self):
        self.env = {key: value for key, value in self.env.items() if not key.startswith(("PIP_", "UV_"))}

    def __call__(self, *arguments, expect=0, env=None):
        return imagebuilder(*arguments, cwd=self.root, env={**self.env, **(env or {})}, expect=expect)

    def target(self, body="", name=None, hardware="cpu", base=None):
        head = f'hardware = "{hardware}"\nbase = "{base or self.base}"\n'
        self.write({f"locks/{name or self.name}.toml": head + textwrap.dedent(body)})

    def write(self, files):
        write_files(self.root, files)

    def wheel(self, name, version, **options):
        return make_wheel(self.index.folder, name, version, **options)

    def sdist(self, name, version, **options):
        return make_sdist(self.index.folder, name, version, **options)

    def repo(self, name, files=None):
        return Repo(self.folder / "git" / name, files)

    def lock_path(self, name=None):
        return self.root / "locks" / f"{name or self.name}.lock"

    def lock(self, name=None):
        return tomli.loads(self.lock_path(name).read_text())

    def versions(self, name=None):
        """Of the lock's components and Python packages."""
        lock = self.lock(name)
        packages = {package["name"]: package["version"] for package in lock.get("packages", [])}
        return packages | {key: pin.get("version") for key, pin in lock.get("components", {}).items()}

    def build(self, *options, name=None, expect=0, env=None):
        """The target's entry in the JSON."""
        return self("build", name or self.name, "--json", *options, expect=expect, env=env).json["targets"][0]

    def verify(self, image=None, *options, name=None, expect=0, env=None):
        chosen = ["--image", image] if image else []
        return self("verify", name or self.name, "--json", *chosen, *options, expect=expect, env=env).json["targets"][0]


def errors(verdict, check=None):
    return [
        f for f in verdict["findings"] if f["severity"] == "error" and not f["waived"] and check in (None, f["check"])
    ]
