"""How a user names an image, which also says where the image is."""

from __future__ import annotations

from dataclasses import dataclass

from imagebuilder.model.reference import Reference

_REGISTRY_PREFIX = "docker://"
_FILE_PREFIXES = ("oci:", "oci-archive:", "docker-archive:")


@dataclass(frozen=True)
class ImageRef:
    """An image as it was typed: `NAME`, `docker://NAME`, `oci:DIR`, `docker-archive:FILE` or `FILE.sqsh`.

    The NAME in the first two forms is a `Reference`.
    """

    text: str

    @classmethod
    def remote(cls, name: Reference | str) -> ImageRef:
        """Name the registry's copy of an image, even if the engine has one too."""
        return cls(f"{_REGISTRY_PREFIX}{name}")

    @property
    def in_registry(self) -> bool:
        """Whether the image is to be read from its registry."""
        return self.text.startswith(_REGISTRY_PREFIX)

    @property
    def in_files(self) -> bool:
        """Whether the image is an OCI layout or an archive on this machine."""
        return self.text.startswith(_FILE_PREFIXES)

    @property
    def has_prefix(self) -> bool:
        """Whether a prefix says where the image is. Without one, it is looked for in the engine."""
        return self.in_registry or self.in_files

    @property
    def is_squashfs(self) -> bool:
        """Whether this is the path of a file for enroot, which can be run but not opened as an image."""
        return self.text.endswith(".sqsh")

    @property
    def name(self) -> str:
        """The text without `docker://`, which an engine would not understand."""
        return self.text.removeprefix(_REGISTRY_PREFIX)

    def reference(self) -> Reference:
        """Return the registry, repository, tag and digest. Raise BadInput if the name has another form."""
        return Reference.parse(self.name)

    def __str__(self) -> str:
        return self.text


def plain_registry(setting: str) -> str:
    """Return a registry that a user gave, such as `docker://ghcr.io/team/`, as `ghcr.io/team`."""
    return setting.strip().removeprefix(_REGISTRY_PREFIX).rstrip("/")
