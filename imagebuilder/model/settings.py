"""The user's own settings. None of them changes a lock or an image."""

from __future__ import annotations

import os
import re
from pathlib import Path

from imagebuilder.common.errors import BadInput
from imagebuilder.common.toml import Table, TomlFile, convert
from imagebuilder.model.reference import Reference


class UserSettings(Table, kw_only=True):
    """What the user's config.toml and the IMAGEBUILDER_* variables say."""

    mirrors: dict[str, str] = {}
    """The start of a URL or of a full image name, and what to put in its place."""
    shared_store: str | None = None
    """A registry repository that holds the team's inputs and artefacts."""
    shared_read_only: bool = False
    """Take from the shared store, and put nothing in it."""
    verify_key: str | None = None
    """A public key of cosign's. Only images that it signed pass verification."""
    refuse_self_reported: bool = True
    """A compiled part passes only if it was built here, is listed in locks/T.built, or is signed."""

    @classmethod
    def load(cls) -> UserSettings:
        """Read the user's file, if there is one, and let the variables win over it."""
        default = _user_folder("XDG_CONFIG_HOME", ".config") / "config.toml"
        path = Path(os.path.expanduser(os.environ.get("IMAGEBUILDER_CONFIG") or default))
        settings = cls()
        if path.exists():
            file = TomlFile(path)
            settings = convert(file.data, cls, file.locate)
            settings._tidy(file)
            if settings.verify_key and "://" not in settings.verify_key:
                settings.verify_key = str(path.parent / Path(settings.verify_key).expanduser())
        settings._apply_variables()
        return settings

    def _apply_variables(self) -> None:
        self.mirrors.update(_mirrors_in_variable())
        self.shared_store = os.environ.get("IMAGEBUILDER_SHARED_STORE") or self.shared_store
        self.shared_read_only = _switch("IMAGEBUILDER_SHARED_READ_ONLY", self.shared_read_only)
        self.verify_key = os.environ.get("IMAGEBUILDER_VERIFY_KEY") or self.verify_key
        self.refuse_self_reported = _switch("IMAGEBUILDER_REFUSE_SELF_REPORTED", self.refuse_self_reported)

    def _tidy(self, file: TomlFile) -> None:
        """Drop the spaces around what the file gives, and refuse a mirror that cannot have been meant as one."""
        for original, mirror in self.mirrors.items():
            where = file.locate(["mirrors", original])
            if original.replace("-", "_") in self.__struct_fields__:
                message = f"`{original}` is below [mirrors], so it would be a mirror"
                raise BadInput(f"{where}: {message}", hint="move it above that table")
            if not original.strip() or not mirror.strip():
                raise BadInput(f"{where}: a mirror needs two addresses", hint='write "FROM" = "TO"')
        self.mirrors = {original.strip(): mirror.strip() for original, mirror in self.mirrors.items()}
        if self.shared_store:
            self.shared_store = self.shared_store.strip()
        if self.verify_key:
            self.verify_key = self.verify_key.strip()

    def mirrored(self, location: str) -> str:
        """Return where to really ask for a URL. The longest start that ends at a boundary wins."""
        for start in sorted(self.mirrors, key=len, reverse=True):
            rest = location.removeprefix(start)
            if rest != location and (start[-1] in "/:" or rest in ("", ".git") or rest[0] in "/?"):
                return self.mirrors[start] + rest
        return location

    def mirrored_image(self, reference: Reference) -> Reference:
        """Return where to really ask for an image. Its tag and digest stay."""
        moved = Reference.parse(self.mirrored(reference.name))
        return reference._replace(registry=moved.registry, repository=moved.repository)


def cache_folder() -> Path:
    """Return the store's folder."""
    # No shell expands the ~ in a CI job's or a service's variables.
    named = os.path.expanduser(os.environ.get("IMAGEBUILDER_CACHE", ""))
    return Path(named or _user_folder("XDG_CACHE_HOME", ".cache")).absolute()


def _mirrors_in_variable() -> dict[str, str]:
    # A space also ends a pair, unless what follows is the rest of a folder's name.
    pairs = re.split(r",|\s+(?=\S*=|\S+://)", os.environ.get("IMAGEBUILDER_MIRRORS", ""))
    mirrors = {}
    for pair in filter(None, map(str.strip, pairs)):
        original, _, mirror = pair.partition("=")
        if not original or not mirror:
            raise BadInput(f"IMAGEBUILDER_MIRRORS holds {pair!r}", hint="write FROM=TO, with commas between pairs")
        mirrors[original] = mirror
    return mirrors


def _switch(variable: str, otherwise: bool) -> bool:
    text = os.environ.get(variable, "").strip().lower()
    if text not in ("", "0", "1", "false", "true"):
        raise BadInput(f"{variable} is {text!r}", hint="give 1 or 0")
    if not text:
        return otherwise
    return text in ("1", "true")


def hub_cache_folder() -> Path:
    """Return the folder in which Hugging Face's own tools keep the user's models."""
    # huggingface_hub's rule, which is repeated here because importing that takes long.
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    home = os.environ.get("HF_HOME") or f"{caches}/huggingface"
    folder = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return Path(os.path.abspath(os.path.expandvars(os.path.expanduser(folder))))


def _user_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "imagebuilder"
