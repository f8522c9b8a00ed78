"""A digest of our own code, for the keys of what is cached, so that nobody has to raise a number after a change."""

from __future__ import annotations

import functools
import os

from imagebuilder.common.digests import digest_of, digest_of_value


def code_version(*packages: str) -> str:
    """Return a digest of these packages of imagebuilder."""
    return digest_of_value([_digest_of_package(package) for package in packages])


@functools.cache
def _digest_of_package(package: str) -> str:
    top = os.path.dirname(os.path.dirname(__file__))
    sources = []
    # Without pathlib, which would triple a cost that every command pays.
    for folder, subfolders, names in os.walk(f"{top}/{package}"):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(f"{folder}/{name}", "rb", buffering=0) as file:
                sources.append(file.read())
    return digest_of(b"".join(sources))
