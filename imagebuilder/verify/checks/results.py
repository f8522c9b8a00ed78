"""What the static checks found. It depends only on the image, the lock and the checks, so it can be kept."""

from __future__ import annotations

import msgspec

from imagebuilder.model.image_driver import ImageDriver
from imagebuilder.model.verdict import ComponentVerdict, Finding
from imagebuilder.verify.content.permissions import Barrier


class BuiltPart(msgspec.Struct):
    """What an image says of one compiled part, to compare with what the store knows of it."""

    name: str
    key: str
    artefact: str
    listing: str
    """The digest of its list of files."""


class CheckResults(msgspec.Struct):
    """The outcome of the static checks, before waivers and evidence are applied."""

    checks: list[str]
    waivable: list[str]
    components: list[ComponentVerdict]
    findings: list[Finding]
    built: list[BuiltPart]
    top_modules: dict[str, list[str]] = {}
    """By component: what is imported where `imports` is not given."""
    barriers: list[Barrier] = []
    drivers: list[ImageDriver] = []
