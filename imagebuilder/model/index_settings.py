"""Where Python packages are looked for, and what pip's settings say of that.

tools/uv_settings.py asks uv the same.
"""

from __future__ import annotations

import configparser
import os
import sys
from pathlib import Path
from typing import Literal, NamedTuple

from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import read_text

PYPI = "https://pypi.org/simple"
Strategy = Literal["first-index", "unsafe-first-match", "unsafe-best-match"]
"""uv's names. The last is pip's way: the best version from any index."""


class Index(NamedTuple):
    """A package index."""

    url: str
    flat: bool = False
    """One page or folder has the files of every package."""

    def page_of(self, name: str) -> str:
        """Return the address of the page that lists a package's files."""
        if self.flat:
            return self.url
        return f"{self.url.rstrip('/')}/{name}/"


class IndexSettings(NamedTuple):
    """All the places to look, and how to choose among them."""

    indexes: list[Index]
    """In the order that they are asked."""
    find_links: list[str]
    strategy: Strategy
    insecure_hosts: list[str]
    """`host` or `host:port` of those whose certificates the user does not want checked."""


def pip_index_settings() -> IndexSettings:
    """Return where pip would look."""
    pip = pip_settings()
    urls = [*pip.get("extra-index-url", "").split(), pip.get("index-url") or PYPI]
    if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        urls = []
    return IndexSettings(
        indexes=[Index(url) for url in urls],
        find_links=pip.get("find-links", "").split(),
        strategy="unsafe-best-match",
        insecure_hosts=pip.get("trusted-host", "").split(),
    )


def pip_settings() -> dict[str, str]:
    """Return the settings that `pip install` would go by. pip itself may not be installed."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in filter(Path.is_file, _pip_files()):
        parser = configparser.RawConfigParser()
        try:
            parser.read_string(read_text(path), str(path))
        except configparser.Error as error:
            raise BadInput(f"{path}: not a pip configuration ({type(error).__name__})") from None
        for section in filter(parser.has_section, sections):
            sections[section] |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    settings = sections["global"] | sections["install"]
    for name, value in os.environ.items():
        if name.startswith("PIP_") and value:
            settings[name.removeprefix("PIP_").lower().replace("_", "-")] = value
    return settings


def _pip_files() -> list[Path]:
    """Return pip's configuration files, of which later ones win."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    folders = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    system = [*(Path(folder, "pip/pip.conf") for folder in folders), Path("/etc/pip.conf")]
    site = Path(sys.prefix, "pip.conf")
    if named and Path(named).exists():
        return [*system, site, Path(named)]
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return [*system, Path.home() / ".pip/pip.conf", config_home / "pip/pip.conf", site]
