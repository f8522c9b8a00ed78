"""The few fields of a Python distribution's METADATA or PKG-INFO that we use."""

from __future__ import annotations

import re
from typing import NamedTuple


class Metadata(NamedTuple):
    name: str
    version: str
    requires: list[str]
    extras: list[str]
    requires_are_final: bool = False
    """For an sdist: whether a wheel built from it is bound to have the same requirements (PEP 643)."""
    requires_python: str = ""


def parse_metadata(text: str) -> Metadata:
    # The email parser would read each README too, which is most of the time spent on a base with 400 packages.
    headers = re.sub(r"\n[ \t]+", " ", text.replace("\r\n", "\n").partition("\n\n")[0])
    fields: dict[str, list[str]] = {}
    for line in headers.split("\n"):
        key, _, value = line.partition(":")
        fields.setdefault(key.lower(), []).append(value.strip())
    name, version, standard = (fields.get(key, [""])[0] for key in ("name", "version", "metadata-version"))
    final = standard not in ("", "1.0", "1.1", "1.2", "2.0", "2.1")
    final = final and "requires-dist" not in map(str.lower, fields.get("dynamic", []))
    python = fields.get("requires-python", [""])[0]
    return Metadata(name, version, fields.get("requires-dist", []), fields.get("provides-extra", []), final, python)
