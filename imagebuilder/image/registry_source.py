"""An image in a registry, read without an engine."""

from __future__ import annotations

from collections.abc import Iterator

from imagebuilder.image import oci
from imagebuilder.image.source import Source
from imagebuilder.image.streams import Damaged, Hashed
from imagebuilder.model.errors import Unavailable
from imagebuilder.model.reference import Reference
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.http import bounded
from imagebuilder.tools.registry import Registry

_MAX_NESTING = 4


class RegistrySource(Source):
    def __init__(self, workspace: Workspace, reference: Reference, platform: str | None) -> None:
        if workspace.offline:
            raise Unavailable(f"{reference} is in a registry, and this command is offline")
        self._registry = Registry(workspace.settings.mirrored_image(reference))
        name, wanted = str(reference), reference.digest or reference.tag or "latest"
        for _ in range(_MAX_NESTING):
            fetched = self._registry.manifest(wanted)
            document = oci.parse_document(fetched.body, f"the manifest of {name}")
            if document.config:
                break
            images = [entry for entry in document.manifests or () if not entry.is_attestation]
            offered = [entry.platform_name or platform or "linux/amd64" for entry in images]
            wanted = images[offered.index(oci.choose_platform(name, offered, platform))].digest
        else:
            raise Unavailable(f"the indexes of {name} are nested more than {_MAX_NESTING} deep")
        self.registry_reference = reference.at(fetched.digest)
        self.descriptors = document.layers or []
        self.layer_count = len(self.descriptors)
        self.config_bytes = bounded(self._checked(document.config), oci.MAX_DOCUMENT_BYTES, f"the config of {name}")

    def blob(self, position: int) -> Iterator[bytes]:
        return self._checked(self.descriptors[position])

    def blob_key(self, position: int) -> str:
        return self.descriptors[position].digest

    def _checked(self, descriptor: oci.Descriptor) -> Iterator[bytes]:
        chunks, size = Hashed(self._registry.blob(descriptor.digest)), 0
        for chunk in chunks:
            size += len(chunk)
            if size > descriptor.size:
                raise Damaged(f"the registry sent more than the {descriptor.size} bytes of {descriptor.digest}")
            yield chunk
        if chunks.digest != descriptor.digest:
            raise Damaged(f"asked for {descriptor.digest}, the registry sent {size} bytes that hash to {chunks.digest}")
