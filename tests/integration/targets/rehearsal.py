"""A shipped target, re-locked against loopback mirrors and a stand-in base."""

import os
import re

from tests.integration.targets.upstreams import APT_ARCHIVE
from tests.support.engine import docker
from tests.support.packages import wheel_files
from tests.support.projects import SITE, errors
from tests.support.shipped import ROOT, ShippedCopy

APT_SOURCES = {"root/etc/apt/sources.list": f"deb [trusted=yes] {APT_ARCHIVE} ./\n"}


def installed(name, version, files=None, requires=()):
    """A distribution of a base, as files for `derive_image`."""
    return {f"root{SITE}/{path}": data for path, data in wheel_files(name, version, files, requires).items()}


def before_patches(component):
    """Files that hold only the lines which a shipped component's patches look for."""
    files = {}
    for patch in component["patches"]:
        for path, hunks in re.findall(r"(?m)^\+\+\+ b/(.*)\n((?:(?!--- a/).*\n)*)", (ROOT / patch).read_text()):
            old_lines = (line[1:] for line in hunks.splitlines(keepends=True) if line[0] in " -")
            files[path] = files.get(path, "") + "".join(old_lines)
    return files


class Rehearsal(ShippedCopy):
    """Tests change only `base` and each source's commit or hash. Addresses stay, and mirrors serve them."""

    def __init__(self, folder, target, base, upstreams, store, machine="x86_64"):
        super().__init__(folder, target)
        self.upstreams, self.store = upstreams, store
        for table in self.tables.values():
            table["base"] = base
        tables = [*self.tables.values(), *self.components.values()]
        upstreams.system_packages([name for t in tables for name in t.get("apt", t.get("build-apt", []))], machine)

    def __call__(self, *arguments, **how):
        self.env = {
            **{variable: None for variable in os.environ if variable.startswith(("PIP_", "UV_"))},
            "PIP_CONFIG_FILE": os.devnull,
            "UV_NO_CONFIG": "1",
            "PIP_INDEX_URL": f"{self.upstreams.files.url}/simple",
            "IMAGEBUILDER_CACHE": self.store,
            "IMAGEBUILDER_MIRRORS": ",".join(map("=".join, self.upstreams.mirrors.items())),
        }
        return super().__call__(*arguments, **how)

    def serve(self, source, stand_in=None, *, release=None, **contents):
        """Put a repository at a table's address, and move the table's commit to it. `release` is an earlier tag."""
        repo = self.upstreams.repository(source["git"], stand_in, **contents)
        if release:
            repo.tag(release)
            repo.commit()
        if "commit" not in source:
            source["ref"] = repo.head
            return repo
        source["commit"] = repo.head
        if source["ref"].startswith("v"):
            repo.tag(source["ref"], annotated=True)
        else:
            repo.git("branch", source["ref"])
        return repo

    def passes(self, image, **how):
        """Builds it, and returns the entry. No warning is allowed either, as each would be a false alarm."""
        built = self.build(image, **how)
        assert [finding for finding in built["verdict"]["findings"] if finding["severity"] != "note"] == []
        return built

    def refused_for(self, image):
        verdict = self.build(image, expect=1)["verdict"]
        return {(finding["check"], finding["component"]) for finding in errors(verdict)}


def output_of(image, script):
    return docker("run", "--rm", "--network=none", image, "sh", "-ec", script)
