"""What a command works with besides the project."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from imagebuilder.common.progress import Progress
from imagebuilder.model.settings import UserSettings, cache_folder
from imagebuilder.store.store import Store

if TYPE_CHECKING:
    from imagebuilder.store.shared import SharedStore
    from imagebuilder.tools.docker.engine import Engine


@dataclass
class Workspace:
    """The store, the user's settings, the engine and a way to report progress."""

    store: Store
    settings: UserSettings = field(default_factory=UserSettings)
    progress: Progress = field(default_factory=Progress)
    offline: bool = False
    """Nothing may be asked of the network."""
    for_enroot: bool = False
    """The images are for enroot, under which the caller owns all their files."""
    spool_folder: Path | None = None
    """Where layers are kept unpacked once they have been indexed, by a command that will read them again."""

    @classmethod
    @contextlib.contextmanager
    def open(cls, progress: Progress | None = None) -> Iterator[Workspace]:
        """Open the user's own store and settings, and close the store when the block ends."""
        with contextlib.closing(Store(cache_folder())) as store:
            yield cls(store, UserSettings.load(), progress or Progress())

    @cached_property
    def engine(self) -> Engine:
        """The Docker engine, which is connected to on first use."""
        from imagebuilder.tools.docker.engine import Engine

        return Engine()

    @property
    def shared(self) -> SharedStore | None:
        """The team's store, if one is set and may be asked."""
        if self.offline or not self.settings.shared_store:
            return None
        return self._shared

    @cached_property
    def _shared(self) -> SharedStore:
        from imagebuilder.store.shared import SharedStore

        return SharedStore(self.store, self.settings, self.progress)
