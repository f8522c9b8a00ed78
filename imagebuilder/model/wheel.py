"""What a wheel installs, in a form that can be recomputed from an image, and its metadata.

A zip's hash cannot be had from installed files, so the lock also holds the digest of this list. The
list does not depend on the base. Stored locks and images depend on every byte that this module
produces: it must not change.
"""

from __future__ import annotations

import base64
import csv
import io
import posixpath
import re
from typing import Literal, NamedTuple

import msgspec

from imagebuilder.common.digests import digest_of_value
from imagebuilder.model.lock import PythonLayout

INSTALLER = b"imagebuilder\n"
Scheme = Literal["lib", "scripts", "data", "headers"]


class WheelFile(msgspec.Struct, array_like=True, order=True, gc=False):
    """One file that a wheel installs. `path` is below the folder that `scheme` stands for."""

    scheme: Scheme
    path: str
    sha256: str
    size: int
    form: Literal["plain", "executable", "script"]
    """A script gets the base's interpreter as its first line; its hash and size are of the rest."""


class WheelContents(msgspec.Struct):
    """All files that a wheel installs."""

    name: str
    version: str
    dist_info: str
    files: list[WheelFile]

    @property
    def digest(self) -> str:
        """The digest that a lock holds as `contents`."""
        return digest_of_value(self)

    def destination(self, file: WheelFile, python: PythonLayout) -> str:
        """Return a file's path in an image that has this Python."""
        if file.scheme == "lib":
            return posixpath.join(python.site_packages, file.path)
        minor = ".".join(python.version.split(".")[:2])
        folder = {
            "scripts": posixpath.join(python.prefix, "bin"),
            "data": python.prefix,
            "headers": posixpath.join(python.prefix, f"include/python{minor}/{self.name}"),
        }[file.scheme]
        return posixpath.join(folder, file.path)

    def bookkeeping(self, python: PythonLayout) -> dict[str, bytes]:
        """Return the files that an installer adds, so that pip sees an ordinary install."""
        text = io.StringIO()
        record = csv.writer(text, lineterminator="\n")
        for file in self.files:
            path = file.path
            if file.scheme != "lib":
                path = posixpath.relpath(self.destination(file, python), python.site_packages)
            if file.form == "script":  # Its hash and size leave out its first line.
                record.writerow((path, "", ""))
            else:
                encoded = base64.urlsafe_b64encode(bytes.fromhex(file.sha256)).rstrip(b"=").decode()
                record.writerow((path, f"sha256={encoded}", file.size))
        record.writerows((f"{self.dist_info}/{name}", "", "") for name in ("INSTALLER", "RECORD"))
        folder = f"{python.site_packages}/{self.dist_info}"
        return {f"{folder}/INSTALLER": INSTALLER, f"{folder}/RECORD": text.getvalue().encode()}


def shebang(python: PythonLayout) -> str:
    """Return the first line of an installed script."""
    return f"#!{python.executable}"


def launcher_body(module: str, attribute: str) -> bytes:
    """Return the script for an entry point, without its first line."""
    return (
        f"import sys\nfrom {module} import {attribute.partition('.')[0]}\n\n"
        f'if __name__ == "__main__":\n    sys.exit({attribute}())\n'
    ).encode()


class Metadata(NamedTuple):
    """The few fields of a Python distribution's METADATA or PKG-INFO that we use."""

    name: str
    version: str
    requires: list[str]
    extras: list[str]
    requires_are_final: bool = False
    """For an sdist: whether a wheel built from it is bound to have the same requirements (PEP 643)."""
    requires_python: str = ""


def parse_metadata(text: str) -> Metadata:
    """Read a METADATA or PKG-INFO file. A field that it lacks is empty."""
    # The email parser would read each README too, which is most of the time spent on a base with 400 packages.
    headers = re.sub(r"\n[ \t]+", " ", text.replace("\r\n", "\n").partition("\n\n")[0])
    fields: dict[str, list[str]] = {}
    for line in headers.split("\n"):
        key, _, value = line.partition(":")
        fields.setdefault(key.lower(), []).append(value.strip())

    def first(key: str) -> str:
        return fields.get(key, [""])[0]

    has_pep_643 = first("metadata-version") not in ("", "1.0", "1.1", "1.2", "2.0", "2.1")
    dynamic = [name.lower() for name in fields.get("dynamic", [])]
    return Metadata(
        name=first("name"),
        version=first("version"),
        requires=fields.get("requires-dist", []),
        extras=fields.get("provides-extra", []),
        requires_are_final=has_pep_643 and "requires-dist" not in dynamic,
        requires_python=first("requires-python"),
    )
