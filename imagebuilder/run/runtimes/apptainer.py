"""The Apptainer runtime: each node starts the squashfs itself, with no engine and no root."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from imagebuilder.model.plan import Mount
from imagebuilder.run.job import JobImage
from imagebuilder.run.runtimes.runtime import NodeRuntime
from imagebuilder.run.runtimes.squashfs.files import NodeFiles
from imagebuilder.run.runtimes.squashfs.runtime import Child, SquashfsNode, SquashfsRuntime
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools import apptainer
from imagebuilder.tools.docker.containers import ContainerSpec
from imagebuilder.tools.process import Environment
from imagebuilder.tools.squashfs_copy import unpack

if TYPE_CHECKING:
    from imagebuilder.run.images import FoundImage, ImageFinder

_DRIVER_FOLDER = "/.imagebuilder-driver"


class ApptainerRuntime(SquashfsRuntime):
    """Apptainer, on this machine or on the nodes of a cluster."""

    def image_for(self, finder: ImageFinder) -> FoundImage:
        """Return the target's squashfs. One machine finds it as a cluster does, since it may have no engine."""
        return super().image_for(dataclasses.replace(finder, for_cluster=True))

    def require_mountable(self, paths: Iterable[str]) -> None:
        """Refuse a path that Apptainer has no way to write."""
        for path in paths:
            apptainer.require_mountable(path)

    def open_on_node(self, workspace: Workspace, run: str) -> NodeRuntime:
        """Return the containers of this machine."""
        return ApptainerNode()


class ApptainerNode(SquashfsNode):
    """One run's containers on this machine."""

    def __init__(self) -> None:
        super().__init__(NodeFiles(), "Apptainer")
        self._roots: dict[str, apptainer.Root] = {}
        """By the path of the squashfs."""
        self._driver_links: Path | None = None

    def _folder(self) -> Path:
        return Path(self._files.new_folder())

    def _make_ready(self, images: list[JobImage]) -> str:
        for image in images:
            assert image.squashfs
            if image.squashfs not in self._roots:
                self._roots[image.squashfs] = self._open(image.squashfs)
        return f"apptainer {apptainer.version()}"

    def _open(self, squashfs: str) -> apptainer.Root:
        """Have the squashfs mounted in place if this user can, and else unpack it for the whole run."""
        try:
            return apptainer.try_root(squashfs)
        except apptainer.CannotStart:
            copy = self._folder() / "root"
            unpack(squashfs, copy)
            return apptainer.try_root(str(copy))

    def _completed(self, spec: ContainerSpec) -> ContainerSpec:
        if spec.gpu_vendor == "nvidia":
            return self._with_driver(self._roots[spec.image], spec)
        return spec

    def _command(self, spec: ContainerSpec) -> tuple[list[str], Environment]:
        return apptainer.command(self._roots[spec.image], spec)

    def _with_driver(self, root: apptainer.Root, spec: ContainerSpec) -> ContainerSpec:
        """Put the node's driver last on the library path, so that what the image names there comes first."""
        if self._driver_links is None:
            links = self._folder()
            apptainer.link_driver_libraries(root, links)
            self._driver_links = links
        library_path = ":".join(filter(None, [spec.env.get("LD_LIBRARY_PATH"), _DRIVER_FOLDER]))
        mounts = [*spec.mounts, Mount(str(self._driver_links), _DRIVER_FOLDER)]
        return msgspec.structs.replace(spec, env=spec.env | {"LD_LIBRARY_PATH": library_path}, mounts=mounts)

    def _ask_to_stop(self, running: dict[str, Child]) -> None:
        for child in running.values():
            child.process.terminate()
