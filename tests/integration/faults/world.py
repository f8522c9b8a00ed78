"""A project whose index, git server and registry are the test's own, and each command with its work still to do."""

import contextlib
import functools
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from imagebuilder.model.reference import Reference
from imagebuilder.tools.registry.writer import RegistryWriter
from tests.integration.faults import aftermath
from tests.integration.faults.relay import Relay
from tests.support.cli import COMMAND, Outcome
from tests.support.engine import derive_image, docker, new_name
from tests.support.git import git_over_http
from tests.support.images import TinyImage, file, folder, python_files
from tests.support.projects import Scratch
from tests.support.registry_front import Front, manifest_of, put_manifest, tags_of

COMMANDS = ("lock", "fetch", "build", "verify", "refuse", "push", "run")
"""`refuse` is `verify` of an image that was tampered with."""
DOCKERFILE = "FROM base\nRUN --mount=from=src,target=/src mkdir -p /rootfs/opt && cp /src/data /rootfs/opt/ && {then} && : {name}\n"
RECIPE = "target: {name}\nsweep: {{n: [1, 2]}}\nbenchmark: {{command: [sh, -c, '{script}', {name}]}}\n"


def cases(every, quick=()):
    """Parameters for a test. All but the quick ones are heavy."""
    assert set(quick) <= set(every)
    return [
        pytest.param(*(case if isinstance(case, tuple) else [case]), marks=[] if case in quick else pytest.mark.heavy)
        for case in every
    ]


def start(project, *arguments, env=None):
    """In a process group of its own."""
    merged = {**os.environ, **project.env, **(env or {})}
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        cwd=project.root,
        env={name: str(value) for name, value in merged.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def once_it_gets_to(process, holds):
    """Fails if the command ends first, as the fault would then not land."""
    aftermath.wait_until(lambda: process.poll() is not None or holds(), "the moment of the fault")
    assert process.poll() is None, finish(process).text


def finish(process, seconds=300):
    try:
        output = process.communicate(timeout=seconds)
    finally:
        process.kill()
    return Outcome(process.returncode, *output)


@functools.cache
def _shell_files():
    """This machine's shell and a few programs, which are enough to build and to run, in 4 MB."""
    programs = {f"/bin/{name}": shutil.which(name) for name in ("sh", "cat", "cp", "mkdir", "sleep")}
    linked = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True, check=True).stdout
    libraries = {path: path for path in re.findall(r"(/\S+) \(0x", linked)}
    return {inside: file(Path(path), 0o755) for inside, path in (programs | libraries).items()}


class World(Scratch):
    """`web`, `git` and `hub` are the relays before its three servers, and `front` can answer for the registry."""

    def __init__(self, place, registry, engine=None):
        super().__init__(place, new_name("app"), env=engine)
        self._stack = contextlib.ExitStack()
        self.registry, self.front, self._pushes = registry, Front(registry), 0
        self.source = self.repo("lib", {"data": "locked", "noise": random.Random(1).randbytes(2**17)})
        git_server = self._stack.enter_context(git_over_http(self.folder / "git"))
        behind = (self.index.url, git_server, self.front.address)
        self.web, self.git, self.hub = (Relay(address.removeprefix("http://")) for address in behind)
        for server in (self.front, self.web, self.git, self.hub):
            self._stack.callback(server.stop)
        self.env |= {"PIP_INDEX_URL": f"http://{self.web.address}/simple", "IMAGEBUILDER_SITE": None}
        self.env["IMAGEBUILDER_MIRRORS"] = f"docker.io/={self.hub.address}/"  # No fault may lead to Docker Hub.
        self.env["IMAGEBUILDER_CONFIG"] = self.folder / "config.toml"
        self.base, self._image_ids = f"{self.hub.address}/{self.name}-base:1", [self._publish_base()]
        self.wheel("big", "1.0", files={"big/noise": random.Random(0).randbytes(2**20)})
        self.target(f'[components.big]\nwheel = "big"\n[components.lib]\ngit = "http://{self.git.address}/lib/.git"')
        self.set_steps()
        self("lock")
        self.first_lock = self.lock_path().read_text()
        self.source.commit({"data": "newer"})

    def _publish_base(self):
        layer = {**_shell_files(), **python_files(), "/tmp": folder(0o1777), "/etc/unique": self.name}
        layer |= {"/etc/passwd": "root:x:0:0::/:/bin/sh\n", "/etc/group": "root:x:0:\n"}
        image = TinyImage([layer], env={"PATH": "/usr/local/bin:/bin"}, labels={"of": self.name}, compression="gzip")
        repository = f"{self.registry}/{self.name}-base"
        for content in (*image.layer_blobs, image.config):
            RegistryWriter(Reference.parse(repository)).put_blob(content)
        put_manifest(repository, "1", image.manifest)
        return image.id

    def set_steps(self, build="true", benchmark="cat /opt/data; sleep 0.1"):
        self.write({"dockerfiles/lib.Dockerfile": DOCKERFILE.format(then=build, name=self.name)})
        self.write({"recipes/bench.yaml": RECIPE.format(script=benchmark, name=self.name)})

    def close(self):
        self.empty_the_engine()
        self._stack.close()
        super().close()

    @functools.cached_property
    def good_id(self):
        """Builds the image, and keeps it and a tampered copy in the registry and in an archive."""
        self.lock_path().write_text(self.first_lock)
        good_id = self.build()["image_id"]
        derive_image(self.name, "COPY data /opt/data", f"{self.name}:bad", {"data": "tampered"}, self.env)
        for tag in ("latest", "bad"):
            docker("tag", f"{self.name}:{tag}", f"{self.registry}/{self.name}:{tag}", env=self.env)
            docker("push", f"{self.registry}/{self.name}:{tag}", env=self.env)
        docker("save", "--output", self.folder / "images.tar", f"{self.name}:latest", f"{self.name}:bad", env=self.env)
        self._image_ids.append(good_id)
        return good_id

    def empty_the_engine(self):
        """Of this world's images only."""
        found = docker("images", "--all", "--quiet", "--filter", f"label=of={self.name}", env=self.env, check=False)
        docker("rmi", "--force", *sorted(set(found.split())), *self._image_ids, env=self.env, check=False)

    def prepare(self, command, *, remote=False):
        """Returns its arguments. The store is empty. With `remote`, the image is in the registry and not the engine."""
        needs_image = command in ("verify", "refuse", "push", "run")
        if needs_image:
            assert self.good_id
        self.empty_the_engine()
        for place in (self.store, self.root / "results"):
            for path in place.glob("*"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        self.lock_path().write_text(self.first_lock)
        if needs_image and not remote:
            docker("load", "--input", self.folder / "images.tar", env=self.env)
        image = f"{self.name}:{'bad' if command == 'refuse' else 'latest'}"
        chosen = ["--image", f"docker://{self.hub.address}/{image}" if remote else image]
        self._pushes += 1
        self.command = command
        return {
            "lock": ["lock", "--update"],
            "fetch": ["fetch"],
            "build": ["build", self.name],
            "verify": ["verify", self.name, *chosen],
            "refuse": ["verify", self.name, *chosen],
            "push": ["push", self.name, *chosen, "--registry", f"{self.hub.address}/to{self._pushes}", "--tag", "good"],
            "run": ["run", "bench", *chosen],
        }[command]

    @property
    def pushed_to(self):
        return f"{self.registry}/to{self._pushes}/{self.name}"

    @property
    def normal_status(self):
        return 1 if self.command == "refuse" else 0

    def assert_whole(self):
        """Each thing is as it was before the command, or as it is after one that ended well."""
        aftermath.assert_nothing_runs(self)
        aftermath.assert_store_is_whole(self.store)
        aftermath.assert_tags_are_whole(self.pushed_to)
        if self.lock_path().exists() and self.lock_path().read_text() != self.first_lock:
            self._assert_lock_is_new()
        if self.command == "build" and docker("images", "--quiet", self.name, env=self.env):
            self._assert_image_is_good()
        for result in aftermath.results_of(self):
            assert result.images[self.name].image_id == self.good_id
            assert result.status != "passed" or [cell.status for cell in result.cells] == ["passed"] * 2
            for cell in (cell for cell in result.cells if cell.status == "passed"):
                assert "locked" in (self.root / "results/bench" / result.run_id / cell.logs["benchmark"]).read_text()

    def assert_done(self, left_by_kills=()):
        """The command has had its whole effect."""
        self.assert_whole()
        assert set(self.root.rglob("*.partial")) <= set(left_by_kills)
        assert aftermath.containers_of(self) == []
        if self.command == "lock":
            self._assert_lock_is_new()
        elif self.command == "fetch":
            assert (self.store / "blobs" / self.lock()["components"]["big"]["wheel"]["sha256"][7:]).exists()
            assert docker("images", "--all", "--quiet", "--filter", f"label=of={self.name}", env=self.env)
        elif self.command == "build":
            self._assert_image_is_good()
        elif self.command == "push":
            assert "good" in tags_of(self.pushed_to)
            assert manifest_of(self.pushed_to, "good")["config"]["digest"] == self.good_id
        elif self.command == "run":
            assert "passed" in [result.status for result in aftermath.results_of(self)]

    def assert_recovers(self, arguments, *, killed=False):
        """Only a command that was `killed` may have left hidden partial files."""
        self.assert_whole()
        left_by_kills = list(self.root.rglob(".*.partial")) if killed else []
        again = self(*arguments, expect=self.normal_status)
        assert self.command != "refuse" or "/opt/data" in again.text, again.text
        self.assert_done(left_by_kills)

    def _assert_lock_is_new(self):
        components = self.lock()["components"]
        assert components.keys() == {"big", "lib"} and components["lib"]["git"]["commit"] == self.source.head
        assert not self.lock().get("pending")

    def _assert_image_is_good(self):
        data = "locked" if self.lock_path().read_text() == self.first_lock else "newer"
        assert docker("run", "--rm", "--network=none", self.name, "cat", "/opt/data", env=self.env) == data
