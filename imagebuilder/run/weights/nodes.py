"""Having each node find and check its own copy of the weights, before it takes any GPU."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from imagebuilder.common.progress import Progress
from imagebuilder.model.plan import Mount, Plan, Process
from imagebuilder.run.job import Job, all_processes
from imagebuilder.run.node import Node
from imagebuilder.run.weights.check import FoundModel, find_model
from imagebuilder.run.weights.layouts import NoSuchModel
from imagebuilder.run.weights.links import linked_mounts

_LINKS = ".model-links"


def check_before_submitting(plan: Plan, progress: Progress, *, is_cluster: bool) -> None:
    """Check the weights that this machine can see, so that no job waits for GPUs only to be refused."""
    mounts = (mount for process in all_processes(plan) for mount in process.mounts)
    for source, model in dict.fromkeys((mount.source, mount.model) for mount in mounts if mount.model):
        # On a cluster the weights may lie only on the nodes.
        if is_cluster and not _has_contents(source):
            continue
        try:
            find_model(source, model, plan.models.get(model), progress)
        except NoSuchModel:
            if not is_cluster:
                raise


def _has_contents(source: str) -> bool:
    try:
        return os.path.isfile(source) or bool(os.listdir(source))
    except OSError:
        return False


def prepare_weights(job: Job, node: Node, processes: Sequence[Process]) -> None:
    """Have a node check its weights, and put each model's own folder into its processes' mounts."""
    found: dict[tuple[str, str], FoundModel] = {}
    for process in processes:
        for index, mount in enumerate(process.mounts):
            if not mount.model:
                continue
            key = (mount.source, mount.model)
            if key not in found:
                found[key] = node.machine.find_model(mount.source, mount.model, job.plan.models.get(mount.model))
            process.mounts[index] = Mount(found[key].folder, mount.destination, model=mount.model)
            _note_links(job.path / _LINKS / str(process.node), node, process.mounts[index], found[key])


def _note_links(scratch: Path, node: Node, weights: Mount, found: FoundModel) -> None:
    key = (weights.source, weights.destination)
    if found.real_files and key not in node.linked_weights:
        own_scratch = scratch / str(len(node.linked_weights))
        node.linked_weights[key] = linked_mounts(weights, found.real_files, own_scratch)


@contextlib.contextmanager
def links_removed(job: Job) -> Iterator[None]:
    """Remove the run's links to weights after the block, as an archive of the run would follow them."""
    links = job.path / _LINKS
    shutil.rmtree(links, ignore_errors=True)  # An earlier attempt may have been killed.
    try:
        yield
    finally:
        shutil.rmtree(links, ignore_errors=True)
