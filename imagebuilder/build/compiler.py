"""One run of BuildKit: a Dockerfile on top of the locked base, with no network."""

from __future__ import annotations

import collections
import contextlib
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from imagebuilder.build.diagnosis import diagnose
from imagebuilder.build.options import BuildOptions
from imagebuilder.image.base import LockedBase, registry_reference
from imagebuilder.model.component_dockerfile import check_dockerfile
from imagebuilder.model.dockerfile import parse_dockerfile
from imagebuilder.model.errors import BadInput, Unavailable
from imagebuilder.model.lock import Lock
from imagebuilder.store.base_tags import tag_base
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.buildx import Builder

_LINES_KEPT = 2000


@dataclass
class Job:
    """The folders of one build. `context` holds what the steps that prepare `base` read."""

    folder: Path

    def __post_init__(self) -> None:
        self.context, self.output = self.folder / "context", self.folder / "output.tar"
        self.src, self.inputs, self.deps = (self.folder / name for name in ("src", "inputs", "deps"))
        self.preparation: list[str] = []
        self.context.mkdir()


class Compiler:
    def __init__(self, workspace: Workspace, lock: Lock, base: LockedBase, options: BuildOptions) -> None:
        self.workspace, self.lock, self.base, self.options = workspace, lock, base, options
        self._guard = threading.Lock()
        self._ready: tuple[Builder, str] | None = None

    def ready(self) -> tuple[Builder, str]:
        """The builder, and the name by which it finds the base."""
        with self._guard:
            if self._ready is None:
                builder = Builder.find(self.workspace.engine, self.options.builder)
                self._check_platform(builder)
                self._ready = builder, self._base_name(builder)
            return self._ready

    def _check_platform(self, builder: Builder) -> None:
        platform = self.lock.platform
        if builder.native_platform not in (None, platform):
            if platform not in builder.platforms and not builder.is_the_engines_own:
                raise Unavailable(
                    f"the builder {builder.name} cannot run {platform}", hint="name another with --builder"
                )
            self.workspace.progress.warn(
                f"compiling for {platform} on {builder.native_platform} runs under emulation, which is many times "
                f"slower; name a {platform} builder with --builder"
            )

    def _base_name(self, builder: Builder) -> str:
        pin = self.lock.base
        if builder.is_the_engines_own:
            return tag_base(self.workspace, self.base.id, str(self.base.in_engine().engine_id))
        if pin.digest is None:
            hint = "push the base to a registry, and lock that"
            raise BadInput(
                f"the builder {builder.name} cannot see {pin.reference}, which only this engine has", hint=hint
            )
        return str(self.workspace.settings.mirrored_image(registry_reference(pin.reference).at(pin.digest)))

    @contextlib.contextmanager
    def job(self) -> Iterator[Job]:
        with self.workspace.store.scratch() as folder:
            yield Job(folder)

    def log_path(self, name: str) -> Path:
        return self.workspace.store.root / "logs" / self.lock.target / f"{name}.log"

    def run(self, name: str, job: Job, dockerfile: str, arguments: Mapping[str, str], *, network: bool = False) -> None:
        """Leaves the last stage's /wheels and /rootfs in `job.output`."""
        builder, base_name = self.ready()
        contexts = {"src": job.src, "inputs": job.inputs, "deps": job.deps}
        for folder in contexts.values():
            folder.mkdir(exist_ok=True)
            (folder / ".dockerignore").unlink(
                missing_ok=True
            )  # it is meant for upstream's image, and would hide sources
        (job.context / "Dockerfile").write_text(_framed(dockerfile, name, base_name, job.preparation))
        _stamp(job.folder)
        log, started = self.log_path(name), time.monotonic()
        log.parent.mkdir(parents=True, exist_ok=True)
        lines: collections.deque[str] = collections.deque(maxlen=_LINES_KEPT)
        self.workspace.progress.say(f"building {name}")
        with log.open("w", buffering=1) as file, self.workspace.progress.task(f"building {name}") as task:

            def on_line(line: str) -> None:
                file.write(f"{line}\n")
                lines.append(line)
                task.status(re.sub(r"^#\d+ (\d+\.\d+ )?", "", line).strip())

            succeeded = builder.build(
                job.context,
                contexts=contexts,
                arguments=arguments,
                platform=self.lock.platform,
                network=network,
                no_cache=self.options.no_cache,
                output=job.output,
                on_line=on_line,
            )
        if not succeeded:
            if builder.is_the_engines_own:
                self.workspace.engine.inspect(base_name)  # Raises if the engine has gone, whatever words the log has.
            raise diagnose(name, list(lines), log, network=network)
        self.workspace.progress.say(f"built {name} in {time.monotonic() - started:.0f} s")


def _framed(dockerfile: str, name: str, base_name: str, preparation: list[str]) -> str:
    """`base` is defined in front, and behind comes a stage that takes only the results, whatever the last one holds."""
    first = check_dockerfile(dockerfile, name) - 1
    last_stage = sum(instruction.keyword == "FROM" for instruction in parse_dockerfile(dockerfile).instructions)
    lines = dockerfile.split("\n")
    front = [f"FROM {base_name} AS base", "USER 0", *preparation]
    # WORKDIR makes a missing folder, and needs no shell. COPY with a pattern would fail on a link into the base.
    results = ("/wheels", "/rootfs")
    back = [
        "",
        *(f"WORKDIR {folder}" for folder in results),
        "FROM scratch",
        *(f"COPY --from={last_stage} {folder} {folder}" for folder in results),
    ]
    return "\n".join([*lines[:first], *front, *lines[first:], *back, ""])


def _stamp(folder: Path) -> None:
    """BuildKit sends a file again only if its size or time differs, and archives often fix their times.

    One time for all also keeps make from regenerating files that upstream shipped.
    """
    now = time.time_ns()
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            os.utime(os.path.join(parent, name), ns=(now, now), follow_symlinks=False)
