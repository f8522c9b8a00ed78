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


@dataclass
class Python:
    view: View
    layout: PythonLayout
    stdlib: str
    site_folders: list[str]
    """In the order of sys.path. The user's site is not among them."""

    @cached_property
    def all_distributions(self) -> list[Distribution]:
        """In import order, shadowed copies too. Editable installs count, as their metadata is on sys.path."""
        folders = dict.fromkeys(f for site in self.site_folders for f in (site, *self.pth_folders(site)))
        return [distribution for folder in folders for distribution in distributions_in(self.view, folder)]

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        """By canonical name, the copy that Python finds first."""
        return {distribution.name: distribution for distribution in reversed(self.all_distributions)}

    def pth_folders(self, site: str) -> list[str]:
        """The folders that the .pth files in a site folder add to sys.path."""
        lines = [
            line.strip()
            for name in self.view.listdir(site)
            if name.endswith(".pth")
            for line in (self.view.read_text(f"{site}/{name}") or "").splitlines()
            if line.strip() and not line.startswith(("#", "import ", "import\t"))
        ]
        folders = (self.view.resolve(posixpath.join(site, line)) for line in lines)
        return [folder for folder in folders if self.view.get(folder)]


def which(view: View, env: Mapping[str, str], program: str) -> str | None:
    for folder in env.get("PATH", DEFAULT_PATH).split(":"):
        path = posixpath.normpath(f"{folder}/{program}")
        entry = view.stat(path) if folder.startswith("/") else None
        if entry and entry.kind is Kind.FILE and entry.mode & 0o111:
            return path
    return None


def find_python(view: View, env: Mapping[str, str]) -> Python | None:
    """The `python3` on the image's PATH."""
    executable = which(view, env, "python3") or which(view, env, "python")
    if executable is None:
        return None
    real = view.resolve(executable)
    venv = posixpath.dirname(posixpath.dirname(executable))
    settings = dict(re.findall(r"(?m)^([\w-]+)\s*=\s*(.*?)\s*$", view.read_text(f"{venv}/pyvenv.cfg") or ""))
    copied_into_venv = "home" in settings and real.startswith(f"{view.resolve(venv)}/")
    home = posixpath.dirname(view.resolve(settings["home"]) if copied_into_venv else posixpath.dirname(real))
    minor = _minor_version(view, real, venv if settings else home)
    if minor is None:
        return None
    libraries = [f"{home}/{lib}/python{minor}" for lib in ("lib", "lib64")]
    stdlib = next((folder for folder in libraries if view.stat(f"{folder}/os.py")), None)
    if stdlib is None:
        return None
    if home == "/usr" and (view.stat("/etc/debian_version") or view.stat("/usr/lib/python3/dist-packages")):
        prefix = "/usr/local"
        sites = [f"{prefix}/lib/python{minor}/dist-packages", "/usr/lib/python3/dist-packages"]
        sites.append(f"{stdlib}/dist-packages")
    else:
        prefix = home
        sites = [f"{folder}/site-packages" for folder in dict.fromkeys([stdlib, *libraries])]
        # Fedora and its relatives have pip install below /usr/local, and look there first.
        local = [f"/usr/local/{lib}/python{minor}/site-packages" for lib in ("lib64", "lib")]
        sites = [*(folder for folder in local if home == "/usr" and view.stat(folder)), *sites]
        prefix = "/usr/local" if sites[0] in local else prefix
    if settings:
        shared = settings.get("include-system-site-packages", "true").lower() == "true"
        prefix, sites = venv, [f"{venv}/lib/python{minor}/site-packages", *(sites if shared else ())]
    sites = list(dict.fromkeys(map(view.resolve, sites)))
    debs = system_packages(view)
    claims = (
        view.read_text(f"{home}/include/python{minor}/patchlevel.h"),
        debs.get(f"python{minor}-minimal") if home == "/usr" else None,
        settings.get("version") or settings.get("version_info"),
        env.get("PYTHON_VERSION"),
    )
    full = re.search(rf"(?<![\d.]){re.escape(minor)}\.\d+", " ".join(filter(None, claims)))
    layout = PythonLayout(full[0] if full else minor, executable, view.resolve(prefix), sites[0], _libc(view, debs))
    return Python(view, layout, view.resolve(stdlib), sites)


def _minor_version(view: View, interpreter: str, prefix: str) -> str | None:
    if named := re.fullmatch(r"python(3\.\d+)", posixpath.basename(interpreter)):
        return named[1]
    found = [
        name.removeprefix("python") for name in view.listdir(f"{prefix}/lib") if re.fullmatch(r"python3\.\d+", name)
    ]
    return max(found, key=lambda minor: int(minor[2:]), default=None)


def _libc(view: View, debs: Mapping[str, str]) -> str:
    if version := re.match(r"2\.\d+", debs.get("libc6", "")):
        return f"glibc {version[0]}"
    if any(name.startswith("ld-musl-") for name in view.listdir("/lib")):
        return "musl"
    for folder in ("/lib64", "/lib", "/lib/x86_64-linux-gnu", "/lib/aarch64-linux-gnu"):
        facts = view.binary(f"{folder}/libc.so.6")
        minors = re.findall(r"GLIBC_2\.(\d+)", " ".join(facts.defined_versions)) if facts else []
        if minors:
            return f"glibc 2.{max(map(int, minors))}"
    return ""
