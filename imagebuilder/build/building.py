"""Building an image from a lock: make what is missing, assemble, load, verify. Tagging is the caller's last step."""

from __future__ import annotations

import time
from dataclasses import dataclass

from imagebuilder.build.options import BuildOptions
from imagebuilder.build.steps import Step, plan_steps, take_shared
from imagebuilder.image.image import Image, find_in_engine
from imagebuilder.model.digests import digest_of_value
from imagebuilder.model.errors import Refused
from imagebuilder.model.freshness import require_complete
from imagebuilder.model.lock import Lock
from imagebuilder.model.project import Project
from imagebuilder.model.target import Target
from imagebuilder.model.verdict import WORKING_TREE, Verdict
from imagebuilder.store.roots import register_root
from imagebuilder.store.store import Corrupt
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.verifying import verify_image

_MOST_REPAIRS = 20


@dataclass
class Built:
    image: Image
    verdict: Verdict
    rebuilt: list[str]
    """What went through BuildKit."""
    seconds: float

    @property
    def taggable(self) -> bool:
        """It passed, or fails only by being made from a working tree, as was asked."""
        return all(finding.check == WORKING_TREE for finding in self.verdict.findings if finding.fails)


def build_image(
    workspace: Workspace, project: Project, lock: Lock, target: Target | None, options: BuildOptions | None = None
) -> Built:
    """Raises BuildFailed, naming the component, if one does not build. An image that fails verify is returned."""
    started, options = time.monotonic(), options or BuildOptions()
    require_complete(lock)
    workspace.engine.require_modern()
    register_root(workspace.store, lock, project.lock_path(lock.target))
    rebuilt: dict[str, None] = {}
    repairs = 0
    while True:
        try:
            steps = plan_steps(workspace.store, lock, options)
            take_shared(workspace, steps, options)
            rebuilt |= dict.fromkeys(step.name for step in steps if step.artefact is None)
            image = _image(workspace, project, lock, target, options, steps)
            verdict = verify_image(workspace, image, lock, target)
            return Built(image, verdict, list(rebuilt), time.monotonic() - started)
        except Corrupt as error:
            # The damaged file is gone from the store, so the next round fetches or makes it again.
            repairs += 1
            if repairs > _MOST_REPAIRS:
                raise
            workspace.progress.warn(f"{error.message}; getting it again")


def tag_image(workspace: Workspace, built: Built, tag: str) -> None:
    if not built.taggable:
        raise Refused(f"{built.image.id} failed verification, so {tag} stays as it was")
    workspace.engine.tag(str(built.image.engine_id), tag)


def _image(
    workspace: Workspace, project: Project, lock: Lock, target: Target | None, options: BuildOptions, steps: list[Step]
) -> Image:
    known = None if options.no_cache else workspace.store.recall("images", _image_key(lock, steps), str)
    if image := known and find_in_engine(workspace, known):
        return image

    # Late, as these take longer to import than a build with nothing to do takes.
    from imagebuilder.build.assembly import assemble
    from imagebuilder.build.compiler import Compiler
    from imagebuilder.build.loading import load_and_index
    from imagebuilder.build.making import make_missing, preflight, remember_inputs
    from imagebuilder.image.base import LockedBase
    from imagebuilder.store.upstream import Upstream

    base = LockedBase(workspace, lock.base, lock.platform)
    if lock.prebuilt:
        return base.in_engine()
    compiler, upstream = Compiler(workspace, lock, base, options), Upstream(workspace, project.root, target)
    inputs = preflight(compiler, upstream, steps)
    make_missing(compiler, upstream, target, steps)
    config = assemble(compiler, {step.name: step.artefact for step in steps if step.artefact})
    image = load_and_index(workspace, base.in_engine(), config, target)
    remember_inputs(compiler, inputs)
    workspace.store.remember("images", _image_key(lock, steps), image.id)
    return image


def _image_key(lock: Lock, steps: list[Step]) -> str:
    return digest_of_value([lock.digest, [step.artefact and step.artefact.digest for step in steps]])
