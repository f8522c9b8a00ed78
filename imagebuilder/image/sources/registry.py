"""An image in a registry, read without an engine."""

from __future__ import annotations

from collections.abc import Iterator

from imagebuilder.common.errors import Unavailable
from imagebuilder.image import oci
from imagebuilder.image.sources.source import ImageSource
from imagebuilder.image.streams import Damaged, Hashed, read_ahead
from imagebuilder.model.reference import Reference
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.docker.config import find_login
from imagebuilder.tools.network.http import bounded
from imagebuilder.tools.registry.client import FetchedManifest, Logins, Registry

_MAX_NESTING = 4
_MAX_CANDIDATES = 4


class RegistrySource(ImageSource):
    """A registry's image. Its manifest and config are fetched at once, and its layers on demand."""

    def __init__(
        self, workspace: Workspace, reference: Reference, platform: str | None, logins: Logins = find_login
    ) -> None:
        if workspace.offline:
            raise Unavailable(f"{reference} is in a registry, and this command is offline")
        self._registry = Registry(workspace.settings.mirrored_image(reference), logins=logins)
        name = str(reference)
        wanted = reference.digest or reference.tag or "latest"
        top = self._registry.manifest(wanted)
        self.named = reference.at(top.digest)
        """What the reference named, which may be an index of several platforms."""
        found = self._find_image(name, top, platform, _MAX_NESTING)
        if found is None:
            raise Unavailable(f"{name} holds no image", hint="it may be a signature, an SBOM or another artifact")
        fetched, document = found
        assert document.config
        self.registry_reference = reference.at(fetched.digest)
        self.descriptors = document.layers or []
        self.layer_count = len(self.descriptors)
        self.config_bytes = bounded(self._checked(document.config), oci.MAX_DOCUMENT_BYTES, f"the config of {name}")

    def blob(self, position: int) -> Iterator[bytes]:
        """Download a layer, and check it against its digest. Whoever inflates it is the slowest, and need not wait."""
        return read_ahead(self._checked(self.descriptors[position]))

    def blob_key(self, position: int) -> str:
        """Return the layer's digest."""
        return self.descriptors[position].digest

    def _find_image(
        self, name: str, fetched: FetchedManifest, platform: str | None, depth: int
    ) -> tuple[FetchedManifest, oci.Document] | None:
        """Return the manifest itself, or the platform's in an index. Whatever is no image is passed over."""
        if not depth:
            raise Unavailable(f"the indexes of {name} are nested more than {_MAX_NESTING} deep")
        document = oci.parse_document(fetched.body, f"the manifest of {name}")
        if document.is_image:
            return fetched, document
        if document.config:
            return None
        for entry in _candidates(name, document, platform)[:_MAX_CANDIDATES]:
            if found := self._find_image(name, self._registry.manifest(entry.digest), platform, depth - 1):
                return found
        return None

    def _checked(self, descriptor: oci.Descriptor) -> Iterator[bytes]:
        """Download a blob, and raise if it is too long or has another digest."""
        chunks = Hashed(self._registry.blob(descriptor.digest))
        size = 0
        for chunk in chunks:
            size += len(chunk)
            if size > descriptor.size:
                raise Damaged(f"the registry sent more than the {descriptor.size} bytes of {descriptor.digest}")
            yield chunk
        if chunks.digest != descriptor.digest:
            raise Damaged(f"asked for {descriptor.digest}, the registry sent {size} bytes that hash to {chunks.digest}")


def _candidates(name: str, index: oci.Document, platform: str | None) -> list[oci.Descriptor]:
    """Return the entries of an index that may lead to the platform's image."""
    entries = [entry for entry in index.manifests or () if entry.may_be_image]
    offered = [entry.platform_name for entry in entries if entry.platform_name]
    # An entry that names no platform, such as a nested index, may hold any.
    unlabelled = [entry for entry in entries if not entry.platform_name]
    if not offered:
        return unlabelled
    if platform and platform not in offered and unlabelled:
        return unlabelled
    chosen = oci.choose_platform(name, offered, platform)
    return [entry for entry in entries if entry.platform_name == chosen]
