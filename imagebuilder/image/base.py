"""The base that a lock names, from wherever it can be had most cheaply."""

from __future__ import annotations

import contextlib
import threading
from functools import cached_property

from imagebuilder.common.digests import short
from imagebuilder.common.errors import NotFound, Refused, Unavailable
from imagebuilder.image.config import ImageConfig, parse_config
from imagebuilder.image.contents.python import Python, find_python
from imagebuilder.image.contents.system_packages import apt_roots
from imagebuilder.image.image import Image, find_in_engine, indexed_view, open_image
from imagebuilder.image.index.view import View
from imagebuilder.image.oci import MAX_DOCUMENT_BYTES
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.lock import BasePin
from imagebuilder.model.reference import Reference
from imagebuilder.store.shared import base_tag
from imagebuilder.store.workspace import Workspace

BASE_HINT = (
    "name a registry that has it, as in IMAGEBUILDER_MIRRORS=docker.io/=mirror.example/, "
    "or move the pin with `imagebuilder lock --update base`"
)


def base_hint(error: Unavailable) -> str:
    """Return the registry's own advice, such as to log in, followed by ours: that a mirror would do."""
    return "\n      ".join(filter(None, (error.hint, BASE_HINT)))


class LockedBase:
    """The pinned base. Each question is answered from the store if it can be, and else from the image."""

    def __init__(self, workspace: Workspace, pin: BasePin, platform: str, opened: Image | None = None) -> None:
        assert pin.id
        self._workspace = workspace
        self.pin = pin
        self.id = pin.id
        self.platform = platform
        self._opened = opened
        self._in_engine: Image | None = None
        self._guard = threading.RLock()

    @cached_property
    def config_bytes(self) -> bytes:
        """The base's config as it is written."""
        store = self._workspace.store
        if store.has(self.id) or store.loans.fetch(self.pin.diff_ids, self.id, MAX_DOCUMENT_BYTES):
            return store.read(self.id, "the base's config")
        return self.image().config_bytes

    @cached_property
    def config(self) -> ImageConfig:
        """The base's config."""
        return parse_config(self.config_bytes)

    @cached_property
    def view(self) -> View:
        """The base's files."""
        return indexed_view(self._workspace, self.config.diff_ids) or self.image().view()

    @cached_property
    def python(self) -> Python | None:
        """The Python on the base's PATH, if there is one."""
        return find_python(self.view, self.config.env)

    def apt_roots(self) -> list[str]:
        """Return the address of each of the base's apt sources."""
        return apt_roots(self.view)

    def image(self) -> Image:
        """Return the base for reading: the engine's copy, or else the registry's."""
        with self._guard:
            self._opened = self.local() or self._opened
            if self._opened is None:
                self._opened = self.remote()
            return self._opened

    def in_engine(self) -> Image:
        """Return the engine's copy, pulled by its digest if need be. A tag never stands in."""
        from imagebuilder.tools.docker.pull import pull

        with self._guard:
            if image := self.local():
                return image
            if absence := self._workspace.engine.absence:
                raise absence
            found = self.remote().registry_reference
            assert found
            reference = self._workspace.settings.mirrored_image(found)
            self._workspace.progress.say(f"pulling the base {reference}")
            with self._workspace.progress.task("pulling the base") as task:
                pull(self._workspace.engine, reference, self.platform, task)
            self._in_engine = self._checked(open_image(self._workspace, str(reference), self.platform))
            return self._in_engine

    def remote(self) -> Image:
        """Return the copy in its own registry, or failing that in the shared store."""
        try:
            return self.in_registry()
        except Unavailable:
            shared = self._workspace.shared
            if shared and shared.reachable():
                with contextlib.suppress(Unavailable):
                    name = ImageRef.remote(f"{shared.repository}:{base_tag(self.id)}")
                    return self._checked(open_image(self._workspace, name, self.platform))
            raise

    def in_registry(self) -> Image:
        """Return the copy in its own registry."""
        reference = self._pinned()
        if self._workspace.offline:
            raise Unavailable(f"the base {reference} is not in the engine", hint="run `imagebuilder fetch` first")
        try:
            return self._checked(open_image(self._workspace, ImageRef.remote(reference), self.platform))
        except NotFound as error:
            raise NotFound(f"the base {self.pin.reference} is gone: {error.message}", hint=BASE_HINT) from error
        except Unavailable as error:
            raise Unavailable(f"the base {self.pin.reference}: {error.message}", hint=base_hint(error)) from error

    def local(self) -> Image | None:
        """Return the engine's copy, if there is an engine and it has one."""
        if self._in_engine is None:
            self._in_engine = find_in_engine(self._workspace, self.id) or self._local_by_name()
        return self._in_engine

    def _local_by_name(self) -> Image | None:
        """Look under the base's names, as the containerd store does not know our ID of an image that is new to us."""
        names = []
        if self.pin.digest:
            names.append(str(self._workspace.settings.mirrored_image(self._pinned())))
        names.append(ImageRef(self.pin.reference).name)
        for name in names:
            if self._workspace.engine.inspect_if_reachable(name):
                image = open_image(self._workspace, name, self.platform)
                if image.id == self.id:
                    return image
        return None

    def _pinned(self) -> Reference:
        """Return the base's name at its digest. A base that was only ever local has none."""
        if self.pin.digest is None:
            if absence := self._workspace.engine.absence:
                message = f"the base {self.pin.reference} is in no registry, and {absence.message}"
                raise Unavailable(message, hint=absence.hint)
            raise NotFound(
                f"the engine has no image {short(self.id)}, which {self.pin.reference} was when it was locked",
                hint="load that image, or take today's with `imagebuilder lock --update base`",
            )
        return ImageRef(self.pin.reference).reference().at(self.pin.digest)

    def _checked(self, image: Image) -> Image:
        """Return the image, unless it is another than the locked one."""
        if image.id != self.id:
            raise Refused(f"the base {self.pin.reference} is not the locked one: expected {self.id}, found {image.id}")
        return image
