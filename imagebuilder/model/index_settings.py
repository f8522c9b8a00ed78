"""Where the user's uv or pip settings look for Python packages. uv's win where there are any."""

from __future__ import annotations

import configparser
import os
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from imagebuilder.model.documents import TomlFile
from imagebuilder.model.errors import BadInput
from imagebuilder.model.files import read_text

PYPI = "https://pypi.org/simple"
_TRUE = ("1", "true", "yes", "on")


class IndexSettings(NamedTuple):
    indexes: list[str]
    """In the order that they are asked; the default one last."""
    find_links: list[str]
    best_match: bool
    """pip's way: the best version from any index, where uv takes the first index that has the name."""

    @classmethod
    def load(cls) -> IndexSettings:
        uv, pip = _uv_settings(), _pip_settings()
        chosen = uv or pip
        # pip ends an address at any space. uv's come from lists, so a folder's name may hold one.
        extra, find_links = (
            chosen.get(key, "").split("\n" if uv else None) for key in ("extra-index-url", "find-links")
        )
        indexes = [*filter(None, extra), chosen.get("index-url") or PYPI]
        no_index = chosen.get("no-index", "").lower() in _TRUE
        best_match = chosen.get("index-strategy") == "unsafe-best-match" or not uv
        return cls([] if no_index else indexes, list(filter(None, find_links)), best_match)


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _pip_settings() -> dict[str, str]:
    named = os.environ.get("PIP_CONFIG_FILE")
    files = [Path("/etc/xdg/pip/pip.conf"), Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf"]
    files += [_config_home() / "pip/pip.conf", Path(sys.prefix) / "pip.conf", *([Path(named)] if named else [])]
    settings: dict[str, str] = {}
    for path in [] if named == os.devnull else filter(Path.is_file, files):
        parser = configparser.RawConfigParser()
        try:
            parser.read_string(read_text(path), str(path))
        except configparser.Error as error:
            raise BadInput(f"{path}: not a pip configuration ({type(error).__name__})") from None
        for section in filter(parser.has_section, ("global", "install")):
            settings |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    return settings | {k[4:].lower().replace("_", "-"): v for k, v in os.environ.items() if k.startswith("PIP_") and v}


def _uv_settings() -> dict[str, str]:
    named = os.environ.get("UV_CONFIG_FILE")
    files = [Path(named)] if named else [Path("/etc/uv/uv.toml"), _config_home() / "uv/uv.toml", Path("uv.toml")]
    settings: dict[str, Any] = {}
    for path in [] if os.environ.get("UV_NO_CONFIG", "").lower() in _TRUE else filter(Path.is_file, files):
        data = TomlFile(path).data
        settings |= data | data.get("pip", {})
        for index in data.get("index", []):
            url = _with_login(index.get("name", ""), index["url"])
            if index.get("default"):
                settings["index-url"] = url
            elif not index.get("explicit"):
                key = "find-links" if index.get("format") == "flat" else "extra-index-url"
                settings[key] = [*settings.get(key, []), url]
    for key, variables in {
        "index-url": ("UV_INDEX_URL", "UV_DEFAULT_INDEX"),
        "extra-index-url": ("UV_EXTRA_INDEX_URL", "UV_INDEX"),
        "find-links": ("UV_FIND_LINKS",),
        "index-strategy": ("UV_INDEX_STRATEGY",),
    }.items():
        for value in filter(None, map(os.environ.get, variables)):
            words = [word.strip() for word in value.split(",")] if key == "find-links" else value.split()
            # An index may be given as name=URL.
            settings[key] = [_with_login(*w.split("=", 1)) if "=" in w.partition("://")[0] else w for w in words]
    keys = ("index-url", "extra-index-url", "find-links", "no-index", "index-strategy")
    flat = {key: "\n".join(v) if isinstance(v, list) else str(v) for key, v in settings.items() if key in keys}
    return flat if flat.keys() - {"index-strategy"} else {}


def _with_login(name: str, url: str) -> str:
    """uv finds a named index's login in two variables. The name is lost on the way to it, so the address carries it."""
    stem = f"UV_INDEX_{re.sub('[^A-Z0-9]', '_', name.upper())}"
    login = [quote(os.environ.get(f"{stem}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD")]
    return re.sub(r"^(https?://)(?![^/]*@)", rf"\g<1>{':'.join(login)}@", url) if any(login) else url
