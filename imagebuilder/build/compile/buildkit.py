"""Runs BuildKit: one Dockerfile on top of the locked base, with no network unless the component asks for one."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from imagebuilder.build.compile.cache_wrappers import holds_a_stand_in
from imagebuilder.build.compile.dockerfile import (
    OUR_WORDS,
    Frame,
    cache_mount,
    install_compile_cache,
    with_an_open_cache,
    write_helpers,
)
from imagebuilder.build.failures.diagnosis import diagnose
from imagebuilder.build.failures.log import BuildLog
from imagebuilder.build.options import BuildOptions
from imagebuilder.common.errors import BadInput, ImagebuilderError, Unavailable
from imagebuilder.image.base import LockedBase
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.lock import BuildPin, Lock
from imagebuilder.model.manifest import SYSTEM
from imagebuilder.store.base_tags import tag_base
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.docker.buildx import Builder
from imagebuilder.tools.in_build.entries import CACHE

_BUILDER_HINT = (
    "start Docker, or give --builder any buildx builder, as after `docker buildx create --driver remote ADDRESS`; "
    "builds that a shared store has need none"
)
_IN_WORDS = {SYSTEM: "the system packages"}
_STEP_AND_TIME = re.compile(r"^#\d+ (\d+\.\d+ )?")
_USER_INSTRUCTION = re.compile(r"(?im)^\s*USER\s")


class BuildJob:
    """The scratch folder of one build, and what is known of that build so far."""

    def __init__(self, folder: Path, label: str | None = None) -> None:
        self.folder = folder
        self.label = label
        """What messages and the log call it, if it is only a part of a component's build."""
        self.output = folder / "output.tar"
        # The three named contexts, which a component's Dockerfile reads with `--from`.
        self.src = folder / "src"
        self.inputs = folder / "inputs"
        self.deps = folder / "deps"
        self.stages: dict[str, Path] = {}
        """Folders that stand in for stages of the Dockerfile, which then do not run."""
        self.preparation: list[str] = []
        """The instructions that make the stage `base` from the locked base."""
        self.context = folder / "context"
        """Holds the Dockerfile, and the files that `preparation` reads."""
        self.context.mkdir()
        self.failed_step: int | None = None


class Compiler:
    """Runs the builds of one lock, on one builder. Several threads may use it at once."""

    def __init__(self, workspace: Workspace, lock: Lock, base: LockedBase, options: BuildOptions) -> None:
        self.workspace = workspace
        self.lock = lock
        self.base = base
        self.options = options
        self._guard = threading.Lock()
        self._ready: tuple[Builder, str] | None = None

    def ready(self, wanted_by: Collection[str] = ()) -> tuple[Builder, str]:
        """Return the builder, and the name by which it finds the base. The first call checks both.

        `wanted_by` names what has to be built, for the error if there is no builder.
        """
        with self._guard:
            if self._ready is None:
                builder = self._find_builder(wanted_by)
                self._check_platform(builder)
                self._ready = builder, self._base_name(builder)
            return self._ready

    def _find_builder(self, wanted_by: Collection[str]) -> Builder:
        engine = self.workspace.engine
        if self.options.builder is None and engine.reachable():
            engine.require_modern()  # An old engine seldom has buildx, and its age is the better error.
        try:
            return Builder.find(engine, self.options.builder)
        except Unavailable as error:
            names = ", ".join(_IN_WORDS.get(name, name) for name in sorted(wanted_by)) or self.lock.target
            hint = "\n      ".join(filter(None, (error.hint, _BUILDER_HINT)))
            raise Unavailable(f"a builder is needed for {names}, and {error.message}", hint=hint) from error

    def _check_platform(self, builder: Builder) -> None:
        platform = self.lock.platform
        if builder.native_platform in (None, platform):
            return
        if platform not in builder.platforms and not builder.is_the_engines_own:
            raise Unavailable(f"the builder {builder.name} cannot run {platform}", hint="name another with --builder")
        self.workspace.progress.warn(
            f"compiling for {platform} on {builder.native_platform} runs under emulation, which is many times "
            f"slower; name a {platform} builder with --builder"
        )

    def _base_name(self, builder: Builder) -> str:
        pin = self.lock.base
        if builder.is_the_engines_own:
            return tag_base(self.workspace, self.base.id, str(self.base.in_engine().engine_id), pin.digest)
        if pin.digest is None:
            raise BadInput(
                f"the builder {builder.name} cannot see {pin.reference}, which only this engine has",
                hint="push the base to a registry, and lock that",
            )
        reference = ImageRef(pin.reference).reference().at(pin.digest)
        if not self.workspace.offline:
            # Its own registry may have lost it, and then the shared store's copy serves.
            reference = self.base.remote().registry_reference or reference
        return str(self.workspace.settings.mirrored_image(reference))

    @contextlib.contextmanager
    def job(self) -> Iterator[BuildJob]:
        """Yield a new job, and delete its folder afterwards."""
        with self.workspace.store.scratch() as folder:
            yield BuildJob(folder)

    def log_path(self, name: str) -> Path:
        """Return where the log of that build goes."""
        return self.workspace.store.root / "logs" / self.lock.target / f"{name}.log"

    def run(self, name: str, job: BuildJob, dockerfile: str, arguments: Mapping[str, str]) -> None:
        """Build the Dockerfile, and leave its last stage's /wheels and /rootfs in `job.output`."""
        started = time.monotonic()
        self.workspace.progress.say(f"building {job.label or name}")
        cached = name in self.lock.components and not self.options.no_cache
        frame = self.frame(name, job, dockerfile, cached=cached)
        self.solve(name, job, frame, frame.whole(), arguments, job.output)
        if cached and holds_a_stand_in(job.output):
            self.workspace.progress.say(f"{name} ships a compiler of its base: building it without the compile cache")
            frame = self.frame(name, job, dockerfile, cached=False)
            self.solve(name, job, frame, frame.whole(), arguments, job.output)
        self.workspace.progress.say(f"built {job.label or name} in {time.monotonic() - started:.0f} s")

    def frame(self, name: str, job: BuildJob, dockerfile: str, *, cached: bool) -> Frame:
        """Return the Dockerfile with `base` defined. `cached` puts the compile cache in front of its compilers."""
        _, base_name = self.ready([name])
        front = [f"FROM {base_name} AS base", "USER 0"]
        if not self.base.view.stat("/bin/sh"):
            return Frame(name, dockerfile, [*front, *job.preparation], None)
        front += [write_helpers(job.context, self.base.id), *job.preparation]
        if cached and self.lock.base.python:
            front.append(install_compile_cache(self.lock.base.python))
        if _USER_INSTRUCTION.search(dockerfile):
            front = with_an_open_cache(name, base_name, front)
        shell = self.base.config.runtime.get("Shell") or ["/bin/sh", "-c"]
        return Frame(name, dockerfile, front, shell)

    def solve(
        self, name: str, job: BuildJob, frame: Frame, text: str, arguments: Mapping[str, str], output: Path | str
    ) -> None:
        """Build `text`, which the frame wrote, into a tar or an image of that name."""
        builder, base_name = self.ready()
        build = self._build_pin(name)
        contexts = _finish_folders(job, text)
        label = job.label or name
        log = BuildLog(self.log_path(label))
        with self._writing(log, f"building {label}") as on_line:
            succeeded = builder.build(
                job.context,
                contexts=contexts,
                arguments=arguments,
                platform=self.lock.platform,
                network=bool(build and build.network),
                no_cache=self.options.no_cache,
                output=output,
                on_line=on_line,
            )
        if log.clipped_steps:
            self._make_whole(name, log)
        if succeeded:
            return
        if builder.is_the_engines_own:
            self.workspace.engine.inspect(base_name)  # Raises if the engine has gone, whatever words the log has.
        job.failed_step = frame.step_at(log.line_at_fault or 0)
        raise _failure(name, build, log, frame, job.failed_step)

    def _build_pin(self, name: str) -> BuildPin | None:
        """Return None for the builds that are no component's: system packages and bytecode."""
        if name not in self.lock.components:
            return None
        return self.lock.components[name].build

    @contextlib.contextmanager
    def _writing(self, log: BuildLog, title: str) -> Iterator[Callable[[str], None]]:
        """Yield a function that takes each of BuildKit's lines, for the log and the progress display."""
        log.path.parent.mkdir(parents=True, exist_ok=True)
        with log.path.open("w", buffering=1, encoding="utf-8") as file, self.workspace.progress.task(title) as task:

            def on_line(line: str) -> None:
                line = OUR_WORDS.sub("", line)
                file.write(f"{line}\n")
                log.note(line)
                task.status(_STEP_AND_TIME.sub("", line).strip())

            yield on_line

    def _make_whole(self, name: str, log: BuildLog) -> None:
        """Restore what BuildKit clipped. Each step left a copy in the cache mount, which only a build can read."""
        builder, base_name = self.ready()
        moves = "".join(f" mv {CACHE}/{copy}.log /logs/{copy};" for copy in log.clipped_steps.values())
        command = json.dumps(["/bin/sh", "-c", f"set -e; mkdir /logs;{moves}"])
        lines = [
            f"FROM {base_name}",
            "USER 0",
            f"RUN {cache_mount(name)} {command}",
            "FROM scratch",
            "COPY --from=0 /logs /",
        ]
        with self.workspace.store.scratch() as folder:
            (folder / "Dockerfile").write_text("\n".join(lines) + "\n")
            if builder.build(folder, platform=self.lock.platform, output=folder / "logs.tar"):
                log.make_whole(folder / "logs.tar")
            else:
                self.workspace.progress.warn(f"BuildKit clipped {log.path}, and the rest cannot be had")


def _failure(name: str, build: BuildPin | None, log: BuildLog, frame: Frame, step: int | None) -> ImagebuilderError:
    if build is None:
        return diagnose(name, log.lines(), log.path)
    place = None
    if line := frame.own_line(step):
        place = f"{build.dockerfile.path}:{line}"
    return diagnose(name, log.lines(), log.path, network=bool(build.network), place=place, build_apt=build.apt)


def _finish_folders(job: BuildJob, dockerfile: str) -> dict[str, Path]:
    """Make the job's folders ready to be sent to BuildKit, and return its named contexts."""
    contexts = {"src": job.src, "inputs": job.inputs, "deps": job.deps, **job.stages}
    for folder in contexts.values():
        folder.mkdir(exist_ok=True)
        # It is meant for upstream's image, and would hide sources.
        (folder / ".dockerignore").unlink(missing_ok=True)
    (job.context / "Dockerfile").write_text(dockerfile)
    _stamp([job.context, *contexts.values()])
    return contexts


def _stamp(roots: list[Path]) -> None:
    """Give everything in these folders the present time.

    BuildKit sends a file again only if its size or time differs, and archives often fix their times.
    One time for all also keeps make from regenerating files that upstream shipped.
    """
    now = time.time_ns()
    for parent, folders, files in itertools.chain.from_iterable(map(os.walk, roots)):
        for name in (*folders, *files):
            os.utime(os.path.join(parent, name), ns=(now, now), follow_symlinks=False)
