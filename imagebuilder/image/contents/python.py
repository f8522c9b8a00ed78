"""Which Python an image runs and where it imports from, worked out without running it."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from imagebuilder.image.contents.distributions import Distribution, distributions_in
from imagebuilder.image.contents.system_packages import system_packages
from imagebuilder.image.index.entry import Kind
from imagebuilder.image.index.view import View
from imagebuilder.model.lock import PythonLayout

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
"""What Docker gives an image that sets no PATH."""
_VERSIONED_NAME = re.compile(r"python(3\.\d+)")
# One entry of the table in the finder that setuptools writes for an editable install.
_EDITABLE_PACKAGE = re.compile(r"'([\w.]+)': '(/[^']+)'")


@dataclass
class Python:
    """An image's interpreter, and the distributions that it can import."""

    view: View
    layout: PythonLayout
    stdlib: str
    site_folders: list[str]
    """In the order of sys.path. The user's site is not among them."""

    @cached_property
    def all_distributions(self) -> list[Distribution]:
        """In import order, shadowed copies too. Editable installs count, as their metadata is on sys.path."""
        distributions: list[Distribution] = []
        for folder in dict.fromkeys(self.import_folders()):
            distributions += distributions_in(self.view, folder)
        return distributions

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        """By canonical name, the copy that Python finds first."""
        return {distribution.name: distribution for distribution in reversed(self.all_distributions)}

    def import_folders(self) -> list[str]:
        """Return each site folder, followed by the folders that its .pth files add."""
        folders = []
        for site in self.site_folders:
            folders += [site, *self.pth_folders(site)]
        return folders

    def editable_packages(self) -> list[tuple[str, str]]:
        """Return what is imported from outside the site folders: a package's name or "", and its folder."""
        packages = []
        for site in self.site_folders:
            packages += [("", folder) for folder in self.pth_folders(site)]
            for name in self.view.listdir(site):
                if name.startswith("__editable__") and name.endswith("finder.py"):
                    packages += _EDITABLE_PACKAGE.findall(self.view.read_text(f"{site}/{name}") or "")
        return packages

    def pth_folders(self, site: str) -> list[str]:
        """Return the folders that the .pth files in a site folder add to sys.path."""
        lines = []
        for name in self.view.listdir(site):
            if name.endswith(".pth"):
                lines += _path_lines(self.view.read_text(f"{site}/{name}") or "")
        folders = (self.view.resolve(posixpath.join(site, line)) for line in lines)
        return [folder for folder in folders if self.view.get(folder)]


def _path_lines(pth: str) -> list[str]:
    """Return the lines of a .pth file that are paths, and not comments or code."""
    lines = [line for line in pth.splitlines() if not line.startswith(("#", "import ", "import\t"))]
    return [line.strip() for line in lines if line.strip()]


def which(view: View, env: Mapping[str, str], program: str) -> str | None:
    """Return the path at which a shell would find a program on the image's PATH."""
    for folder in env.get("PATH", DEFAULT_PATH).split(":"):
        if not folder.startswith("/"):
            continue
        path = posixpath.normpath(f"{folder}/{program}")
        entry = view.stat(path)
        if entry and entry.kind is Kind.FILE and entry.mode & 0o111:
            return path
    return None


def find_python(view: View, env: Mapping[str, str]) -> Python | None:
    """Return the `python3` on the image's PATH, or None if there is none with a standard library."""
    executable = which(view, env, "python3") or which(view, env, "python")
    if executable is None:
        return None
    real = view.resolve(executable)
    venv = posixpath.dirname(posixpath.dirname(executable))
    venv_settings = _venv_settings(view, venv)
    home = _home(view, real, venv, venv_settings)
    minor = _minor_version(view, real, venv if venv_settings else home)
    if minor is None:
        return None
    stdlib = next((folder for folder in _library_folders(home, minor) if view.stat(f"{folder}/os.py")), None)
    if stdlib is None:
        return None

    prefix, sites = _system_sites(view, home, minor, stdlib)
    if venv_settings:
        prefix = venv
        if venv_settings.get("include-system-site-packages", "true").lower() != "true":
            sites = []
        sites = [f"{venv}/lib/python{minor}/site-packages", *sites]
    sites = list(dict.fromkeys(map(view.resolve, sites)))

    debs = system_packages(view)
    # Where the patch level may be written, the most reliable first.
    mentions = [view.read_text(f"{home}/include/python{minor}/patchlevel.h")]
    if home == "/usr":
        mentions.append(debs.get(f"python{minor}-minimal"))
    mentions += [venv_settings.get("version") or venv_settings.get("version_info"), env.get("PYTHON_VERSION")]
    version = _full_version(minor, mentions)
    layout = PythonLayout(version, executable, view.resolve(prefix), sites[0], _libc(view, debs))
    return Python(view, layout, view.resolve(stdlib), sites)


def _venv_settings(view: View, folder: str) -> dict[str, str]:
    """Return what pyvenv.cfg says, which is nothing if the folder is no virtual environment."""
    text = view.read_text(f"{folder}/pyvenv.cfg") or ""
    return dict(re.findall(r"(?m)^([\w-]+)\s*=\s*(.*?)\s*$", text))


def _home(view: View, interpreter: str, venv: str, venv_settings: Mapping[str, str]) -> str:
    """Return the prefix that Python itself is installed in, such as /usr. `interpreter` is a real path."""
    copied_into_venv = "home" in venv_settings and interpreter.startswith(f"{view.resolve(venv)}/")
    if copied_into_venv:
        return posixpath.dirname(view.resolve(venv_settings["home"]))
    return posixpath.dirname(posixpath.dirname(interpreter))


def _library_folders(home: str, minor: str) -> list[str]:
    return [f"{home}/lib/python{minor}", f"{home}/lib64/python{minor}"]


def _system_sites(view: View, home: str, minor: str, stdlib: str) -> tuple[str, list[str]]:
    """Return the prefix that pip installs into outside a virtual environment, and the site folders in order."""
    is_debian = view.stat("/etc/debian_version") or view.stat("/usr/lib/python3/dist-packages")
    if home == "/usr" and is_debian:
        local = f"/usr/local/lib/python{minor}/dist-packages"
        return "/usr/local", [local, "/usr/lib/python3/dist-packages", f"{stdlib}/dist-packages"]
    libraries = dict.fromkeys([stdlib, *_library_folders(home, minor)])
    sites = [f"{folder}/site-packages" for folder in libraries]
    if home == "/usr":
        # Fedora and its relatives have pip install below /usr/local, and look there first.
        candidates = [f"/usr/local/{lib}/python{minor}/site-packages" for lib in ("lib64", "lib")]
        present = [folder for folder in candidates if view.stat(folder)]
        if present:
            return "/usr/local", [*present, *sites]
    return home, sites


def _minor_version(view: View, interpreter: str, prefix: str) -> str | None:
    """Return a version such as `3.12`: from the interpreter's name, or else the newest in the prefix's `lib`."""
    if named := _VERSIONED_NAME.fullmatch(posixpath.basename(interpreter)):
        return named[1]
    folders = filter(_VERSIONED_NAME.fullmatch, view.listdir(f"{prefix}/lib"))
    versions = [name.removeprefix("python") for name in folders]
    return max(versions, key=lambda version: int(version.removeprefix("3.")), default=None)


def _full_version(minor: str, mentions: list[str | None]) -> str:
    """Return the first version of three numbers that fits `minor`, or else `minor`."""
    found = re.search(rf"(?<![\d.]){re.escape(minor)}\.\d+", " ".join(filter(None, mentions)))
    if found is None:
        return minor
    return found[0]


def _libc(view: View, debs: Mapping[str, str]) -> str:
    """Return `glibc 2.N` or `musl`, or "" if the image does not show its C library."""
    if version := re.match(r"2\.\d+", debs.get("libc6", "")):
        return f"glibc {version[0]}"
    if any(name.startswith("ld-musl-") for name in view.listdir("/lib")):
        return "musl"
    for folder in ("/lib64", "/lib", "/lib/x86_64-linux-gnu", "/lib/aarch64-linux-gnu"):
        facts = view.binary(f"{folder}/libc.so.6")
        if facts is None:
            continue
        minors = re.findall(r"GLIBC_2\.(\d+)", " ".join(facts.defined_versions))
        if minors:
            return f"glibc 2.{max(map(int, minors))}"
    return ""
