"""A list of an image's own code, small enough to travel with a job."""

from __future__ import annotations

import os
import posixpath
import re
import zlib
from collections.abc import Mapping

import msgspec

from imagebuilder.image.contents.python import DEFAULT_PATH
from imagebuilder.image.index.entry import Kind
from imagebuilder.image.index.view import View
from imagebuilder.run.job import JobImage

HASH_BYTES = 8
"""How much of a file's hash is kept. That is plenty to tell an edit from a new timestamp."""
LIBRARY = re.compile(r"(lib[^/]+?)\.so(\.[\d.]+)?")
"""A library that the loader finds by its name. Compilers give their output other names."""

_STANDARD_LIBRARY = re.compile(r"(.*/lib(64)?/python3\.([89]|\d\d)t?)/encodings/aliases\.py")
_MODULE_FILE = re.compile(r"([\w/]+?)(/__init__)?(\.pyc?|(\.[\w-]+)?\.so)")


class ImageCode(msgspec.Struct):
    """The modules, libraries and programs of an image."""

    hashes: dict[str, bytes]
    """The start of each file's hash, by its path."""
    packages: list[tuple[str, str]]
    """Where Python imports from, in order: a package's name or "", and its folder."""
    libraries: dict[str, str]
    """Paths, by the name before `.so`."""
    programs: dict[str, str]
    """Paths on PATH, by name."""
    other_files: bytes = b""
    """The path of each further file outside Python's folders, between NULs."""

    @classmethod
    def of(cls, image: JobImage, view: View) -> ImageCode:
        """Collect the code of an image, whose files `view` shows."""
        code = cls({}, _packages(image, view), {}, _programs(view, image.env))
        python_folders = tuple(f"{folder}/" for folder in image.python_folders)
        others = []
        for path, entry in view.entries.items():
            name = path.rpartition("/")[2]
            is_code = name.endswith((".py", ".pyc", ".pth")) or ".so" in name or entry.mode & 0o111
            is_hashed = is_code and entry.kind is Kind.FILE
            if not is_hashed and entry.kind is not Kind.FOLDER and not path.startswith(python_folders):
                others.append(path)
            if not is_code or entry.kind is Kind.FOLDER or "/__pycache__/" in path:
                continue
            if entry.kind is Kind.FILE:
                code.hashes[path] = entry.sha256[:HASH_BYTES]
            if library := LIBRARY.fullmatch(name):
                code.libraries.setdefault(library[1], path)
        code.other_files = os.fsencode("\0".join(["", *others, ""]))
        # Programs and libraries are mostly known by a link.
        for path in filter(None, (image.python, *code.programs.values(), *code.libraries.values())):
            if target := view.stat(path):
                code.hashes[path] = target.sha256[:HASH_BYTES]
        return code

    def packed(self) -> bytes:
        """Return the list as a job holds it. A name that is not UTF-8 can match nothing anyway."""
        hashes = {path: start for path, start in self.hashes.items() if path.isprintable()}
        libraries = {name: path for name, path in self.libraries.items() if path.isprintable()}
        programs = {name: path for name, path in self.programs.items() if path.isprintable()}
        printable = ImageCode(hashes, self.packages, libraries, programs, self.other_files)
        return zlib.compress(msgspec.msgpack.encode(printable), 1)

    @classmethod
    def unpacked(cls, packed: bytes) -> ImageCode:
        """Undo `packed`."""
        return msgspec.msgpack.decode(zlib.decompress(packed), type=cls)

    def has_code_within(self, place: str) -> bool:
        """Return whether the image has a module, library or program at this path, or below it."""
        below = f"{place}/"
        return place in self.hashes or any(path.startswith(below) for path in self.hashes)

    def has_file_within(self, place: str) -> bool:
        """Return whether the image has a file at this path, or below it. In Python's folders only code counts."""
        is_listed = any(os.fsencode(text) in self.other_files for text in (f"\0{place}\0", f"\0{place}/"))
        return is_listed or self.has_code_within(place)

    def modules(self) -> dict[str, str]:
        """Return the file of each module that the image's Python can import, by its full name."""
        modules: dict[str, str] = {}
        for package, folder in self.packages:
            if f"{folder}.py" in self.hashes and package:
                modules.setdefault(package, f"{folder}.py")
            for path in self.hashes:
                if not path.startswith(f"{folder}/"):
                    continue
                relative = package.replace(".", "/") + path[len(folder) :]
                if module := _MODULE_FILE.fullmatch(relative.lstrip("/")):
                    modules.setdefault(module[1].replace("/", "."), path)
        return modules


def _programs(view: View, env: Mapping[str, str]) -> dict[str, str]:
    programs: dict[str, str] = {}
    for folder in f"{env.get('PATH', '')}:{DEFAULT_PATH}".split(":"):
        if folder.startswith("/"):
            for name in view.listdir(folder):
                programs.setdefault(name, posixpath.join(folder, name))
    return programs


def _packages(image: JobImage, view: View) -> list[tuple[str, str]]:
    folders = [folder for folder in image.env.get("PYTHONPATH", "").split(":") if folder.startswith("/")]
    if image.python_folders:
        folders += [f"{image.python_folders[0]}/lib-dynload", *image.python_folders]
    packages = [("", folder) for folder in folders] + image.editable_packages
    return [(package, view.resolve(folder)) for package, folder in packages]


def standard_libraries(view: View) -> list[str]:
    """Return the standard library's folder of each Python in the image that can load the hook."""
    matches = (_STANDARD_LIBRARY.fullmatch(path) for path in view.entries if path.endswith("/aliases.py"))
    return sorted(match[1] for match in matches if match)
