"""How to build. None of it but `sources` changes what is built."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from imagebuilder.store.vouchers import Vouchers


@dataclass
class BuildOptions:
    """The options of one command, which all its targets share."""

    no_cache: bool = False
    builder: str | None = None
    jobs: int | None = None
    load: bool = True
    """Put the image into the engine, if there is one. Its home is the store either way."""
    for_registry: bool = False
    """Compress new layers as they are written. `build_image` sets it if the image is not to be loaded."""
    sources: Mapping[str, Path] = field(default_factory=dict)
    """Working trees to build in place of the locked sources."""
    vouchers: Vouchers = field(default_factory=Vouchers)
    """Which builds of other machines may be used. `build_image` sets it for each lock."""
    rebuilt: set[str] = field(default_factory=set)
    """The keys built under these options, so that several targets share their work even with `no_cache`."""
