"""What a wheel installs, in a form that can be recomputed from an image.

A zip's hash cannot be had from installed files, so the lock also holds the digest of this list. The list does not
depend on the base. Stored locks and images depend on every byte that this module produces: it must not change.

The few fields of a Python distribution's METADATA or PKG-INFO that we use.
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
    scheme: Scheme
    path: str
    sha256: str
    size: int
    form: Literal["plain", "executable", "script"]
    """A script gets the base's interpreter as its first line; its hash and size are of the rest."""


class WheelContents(msgspec.Struct):
    name: str
    version: str
    dist_info: str
    files: list[WheelFile]

    @property
    def digest(self) -> str:
        return digest_of_value(self)

    def destination(self, file: WheelFile, python: PythonLayout) -> str:
        minor = ".".join(python.version.split(".")[:2])
        folder = {
            "lib": python.site_packages,
            "scripts": posixpath.join(python.prefix, "bin"),
            "data": python.prefix,
            "headers": posixpath.join(python.prefix, f"include/python{minor}/{self.name}"),
        }[file.scheme]
        return posixpath.join(folder, file.path)

    def bookkeeping(self, python: PythonLayout) -> dict[str, bytes]:
        """The files that an installer adds, so that pip and importlib.metadata see an ordinary install."""
        text = io.StringIO()
        record = csv.writer(text, lineterminator="\n")
        for file in self.files:
            path = file.path
            if file.scheme != "lib":
                path = posixpath.relpath(self.destination(file, python), python.site_packages)
            encoded = base64.urlsafe_b64encode(bytes.fromhex(file.sha256)).rstrip(b"=").decode()
            record.writerow((path, "", "") if file.form == "script" else (path, f"sha256={encoded}", file.size))
        record.writerows((f"{self.dist_info}/{name}", "", "") for name in ("INSTALLER", "RECORD"))
        folder = f"{python.site_packages}/{self.dist_info}"
        return {f"{folder}/INSTALLER": INSTALLER, f"{folder}/RECORD": text.getvalue().encode()}


def shebang(python: PythonLayout) -> str:
    return f"#!{python.executable}"


def launcher_body(module: str, attribute: str) -> bytes:
    return (
        f"import sys\nfrom {module} import {attribute.partition('.')[0]}\n\n"
        f'if __name__ == "__main__":\n    sys.exit({attribute}())\n'
    ).encode()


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
