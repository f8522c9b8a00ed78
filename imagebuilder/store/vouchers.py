"""What vouches for a compiler's output, outside an image: this store, and `locks/T.built`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from imagebuilder.model.built_file import RecordedBuild, built_path, read_built
from imagebuilder.model.settings import UserSettings
from imagebuilder.model.verdict import Evidence
from imagebuilder.store.artefacts import Artefact, build_name, built_here, installed_digest, known_installed_digest
from imagebuilder.store.store import Store


@dataclass(frozen=True)
class Vouchers:
    """The builds that are trusted. By default those are only this store's own."""

    recorded: frozenset[RecordedBuild] = frozenset()
    allow_self_reported: bool = False

    @classmethod
    def beside(cls, settings: UserSettings, *lock_paths: Path | None) -> Vouchers:
        """Read the `.built` file beside each of these locks."""
        recorded: set[RecordedBuild] = set()
        for path in filter(None, lock_paths):
            recorded.update(read_built(built_path(path)))
        return cls(frozenset(recorded), allow_self_reported=not settings.refuse_self_reported)

    def recorded_for(self, key: str) -> list[str]:
        """Return the digest of what each recorded build of this key installed."""
        return sorted({build.installed for build in self.recorded if build.key == key})

    def evidence(self, store: Store, key: str, installed: str, name: str) -> Evidence:
        """Say what vouches that a build of `key` installed these files.

        `name` is what the image or the artefact calls that build.
        """
        for known_as in (name, build_name(key, installed)):
            if built_here(store, known_as) and known_installed_digest(store, key, known_as) == installed:
                return "built here"
        if installed in self.recorded_for(key):
            return "recorded"
        return "self-reported"

    def vouch_for(self, store: Store, artefact: Artefact) -> bool:
        """Return whether anything but the artefact itself says that it is a build of its key."""
        if built_here(store, artefact.digest):
            return True
        installed = installed_digest(store, artefact)
        return self.evidence(store, artefact.key, installed, artefact.digest) != "self-reported"

    def accept(self, store: Store, artefact: Artefact) -> bool:
        """Return whether the artefact may go into an image."""
        return self.allow_self_reported or self.vouch_for(store, artefact)
