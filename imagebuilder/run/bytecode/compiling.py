"""Compiling the modules that a deployment's containers found no bytecode for."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from imagebuilder.common.errors import ImagebuilderError
from imagebuilder.model.plan import RESULTS_FOLDER, Mount, Process, Text
from imagebuilder.run.bytecode import in_container
from imagebuilder.run.bytecode.packs import name_for_packs
from imagebuilder.run.caches.tracker import DeploymentCaches
from imagebuilder.run.deployment import OUTPUT, RunningDeployment
from imagebuilder.run.runtimes.known import runtime_named
from imagebuilder.tools import parallel

# Less source than this compiles in about the time that Python takes to start.
_FEWEST_BYTES = 50_000
_COMPILE_SECONDS = 600
_SCRIPT, _LISTING, _PACK = "compile.py", "modules", "pack"


def keep_bytecode(ended: RunningDeployment) -> None:
    """Have each node keep the bytecode that it lacked. The deployment's own containers must be gone."""
    parallel.each(lambda node: _keep_on_node(ended, node), range(len(ended.nodes)), workers=len(ended.nodes))


def _keep_on_node(ended: RunningDeployment, node: int) -> None:
    """Each of the node's images is given all the paths, and compiles those that it has."""
    targets = {process.target for process in ended.deployment.processes() if process.node == node}
    try:
        sizes = ended.nodes[node].machine.take_compiled()
        if sum(sizes.values()) >= _FEWEST_BYTES:
            for target in sorted(targets):
                _compile_and_keep(ended, node, target, sizes)
    except (ImagebuilderError, OSError) as error:
        # That costs the next container time, and says nothing against what was measured.
        ended.progress.warn(f"on {ended.nodes[node].name}: bytecode is not kept: {error}")


def _compile_and_keep(ended: RunningDeployment, node: int, target: str, paths: Iterable[str]) -> None:
    image = ended.job.images[target]
    if image.python is None:
        return
    machine = ended.nodes[node].machine
    name = name_for_packs(image.record)
    packs = machine.make_folder_for_packs(name)
    runtime_named(ended.job.site.runtime).require_mountable([packs])
    process = _compiling_process(node, target, image.python, packs)
    with tempfile.TemporaryDirectory(prefix=".bytecode-", dir=ended.job.path) as scratch:
        output = Path(scratch, OUTPUT)
        output.mkdir()
        shutil.copyfile(in_container.__file__, output / _SCRIPT)
        (output / _LISTING).write_bytes(os.fsencode("\0".join(sorted(paths))))
        with contextlib.closing(_empty_deployment(ended, Path(scratch))) as running:
            running.start(process, running.folder)
            running.finish(process.name)
        machine.keep_pack(name, str(output / _PACK))


def _compiling_process(node: int, target: str, python: str, packs: str) -> Process:
    """Return a process that has none of the recipe's mounts or variables, and runs no .pth file."""
    files = [f"{RESULTS_FOLDER}/{name}" for name in (_SCRIPT, _LISTING, _PACK)]
    argv: list[Text] = [python, "-I", "-S", "-B", *files]
    # An engine may not see the store. Then this container fails to start, and not every later one.
    trial = Mount(packs, f"{in_container.PACKS_FOLDER}-trial")
    return Process(
        name=f"bytecode.{node}", target=target, argv=argv, node=node, mounts=[trial], timeout=_COMPILE_SECONDS
    )


def _empty_deployment(like: RunningDeployment, folder: Path) -> RunningDeployment:
    caches = DeploymentCaches(like.job, like.nodes, like.progress)
    return RunningDeployment(like.job, like.nodes, like.deployment, like.binding, folder, like.progress, caches)
