"""Builds the stage `compile` of a component by itself, from the files that `compile-paths` names."""

from __future__ import annotations

from collections.abc import Mapping

from imagebuilder.build.compile.base_changes import BaseChanges
from imagebuilder.build.compile.buildkit import BuildJob
from imagebuilder.build.compile.component import ComponentBuild
from imagebuilder.build.compile.ingest import component_artefact
from imagebuilder.build.failures.diagnosis import BuildFailed
from imagebuilder.fetch.compile_files import compile_files, copy_files, digest_of_files
from imagebuilder.model.artefact_keys import compile_key
from imagebuilder.model.compile_stage import STAGE, STAGE_VERSION, stage_name, through_the_stage
from imagebuilder.store.artefacts import Artefact


class CompileStageBuild(ComponentBuild):
    """The first of a component's two builds. It is made once the whole source is laid out."""

    def __init__(self, whole: ComponentBuild, key_parts: Mapping[str, object]) -> None:
        """`key_parts` are those of the component's own key."""
        folder = whole.job.folder / STAGE
        folder.mkdir()
        job = BuildJob(folder, label=stage_name(whole.name))
        job.inputs = whole.job.inputs
        super().__init__(whole.compiler, whole.upstream, whole.name, job)
        self.version = STAGE_VERSION
        self.placeholders = whole.placeholders
        paths = compile_files(whole.job.src, self.pin.compile_paths)
        copy_files(whole.job.src, paths, job.src)
        # The key is taken from the very folder that the stage is given, and not from the lock's digest of it.
        # So neither a working tree nor a badly merged lock can bring up another source's build.
        self.key = compile_key(key_parts, digest_of_files(job.src, paths))

    @property
    def dockerfile(self) -> str:
        """The component's Dockerfile, without the stages that follow."""
        return through_the_stage(super().dockerfile, self.pin.dockerfile.path)

    def run(self, key: str, needed: Mapping[str, Artefact | None], changes: BaseChanges, jobs: int) -> Artefact:
        """Build the stage, and return what it left in /wheels and /rootfs."""
        self._compile(key, needed, changes, jobs)
        artefact = component_artefact(self._store, self.name, key, self.job.output)
        artefact.base_changes = changes.digest
        if not (artefact.wheels or artefact.files):
            hint = "it must leave its results in /wheels, /rootfs or both"
            raise BuildFailed(self.name, f"the stage {STAGE} of {self.name} built nothing", hint=hint)
        return artefact

    def _with_next_steps(self, hint: str | None) -> str:
        sees = f"the stage {STAGE} sees only `compile-paths`: {', '.join(self.pin.compile_paths)}"
        return super()._with_next_steps(f"{hint}\n      {sees}")
