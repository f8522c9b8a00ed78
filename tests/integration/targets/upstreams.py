"""Loopback mirrors of everything that the Kimi targets name: git, downloads, an index and an apt archive."""

import hashlib
import shutil
import socketserver
import subprocess
import threading
from pathlib import Path

from tests.support.engine import run_program
from tests.support.git import Repo
from tests.support.packages import make_wheel, write_files
from tests.support.programs import tool_path
from tests.support.servers import FileServer

STAND_INS = Path(__file__).parent / "stand_ins"
GITHUB = "https://github.com/"
APT_ARCHIVE = "http://apt.invalid/"
# The system packages whose library some stand-in links. Each other one holds only a header of its own name.
LIBRARIES = {
    "libpci3": "libpci.so.3",
    "libibverbs1": "libibverbs.so.1",
    "librdmacm1": "librdmacm.so.1",
    "libaio1": "libaio.so.1",
    "libnuma1": "libnuma.so.1",
    "libgoogle-glog0v5": "libglog.so.0",
    "ibverbs-providers": "libmlx5.so.1",
}
FUNCTIONS = {"libnuma1": "int numa_available(void) { return 0; }"}
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def link_library(output, machine, source="", *flags):
    """A shared library for either CPU, which needs only the libraries among the flags."""
    output.parent.mkdir(parents=True, exist_ok=True)
    clang = tool_path("hip", "clang-22")
    options = [f"--target={machine}-linux-gnu", "-shared", "-fPIC", "-nostdlib", f"--ld-path={clang.parent}/ld.lld"]
    include = f"-I{STAND_INS}/rocm/include"
    run_program(
        [clang, *options, include, f"-Wl,-soname,{output.name}", *flags, "-o", output, "-xc", "-"], input=source
    )
    return output


class _GitHandler(socketserver.BaseRequestHandler):
    def handle(self):
        command = ["git", "daemon", "--inetd", "--export-all", f"--base-path={self.server.folder}"]
        subprocess.run(command, stdin=self.request.fileno(), stdout=self.request.fileno())


class Upstreams:
    def __init__(self, folder):
        self.folder, self.files = folder, FileServer(folder / "files")
        self._git = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _GitHandler)
        self._git.folder = folder / "git"
        threading.Thread(target=self._git.serve_forever, args=(0.02,), daemon=True).start()
        # Whatever has no mirror of its own gets a 404 here, and so never leaves the machine.
        self.mirrors = {
            GITHUB: f"git://127.0.0.1:{self._git.server_address[1]}/",
            "https://": f"{self.files.url}/",
            APT_ARCHIVE: f"{self.files.url}/apt/",
        }

    def close(self):
        self.files.stop()
        self._git.shutdown()
        self._git.server_close()

    def repository(self, url, stand_in=None, files=None, submodules=None):
        """`submodules` maps a path to the URL and commit that it is to hold."""
        repo = Repo(self._git.folder / url.removeprefix(GITHUB))
        repo.git("config", "uploadpack.allowAnySHA1InWant", "true")
        if stand_in:
            shutil.copytree(STAND_INS / stand_in, repo.path, dirs_exist_ok=True)
        for path, (address, commit) in (submodules or {}).items():
            (repo.path / path).mkdir(parents=True)
            repo.git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
            for key, value in (("path", path), ("url", address)):
                repo.git("config", "--file", ".gitmodules", f"submodule.{path}.{key}", value)
        repo.commit({"README": url, **(files or {})})
        return repo

    def submodule(self, name, stand_in=None):
        url = f"{GITHUB}{name}.git"
        return url, self.repository(url, stand_in).head

    def place_of(self, url):
        """The file to write for a URL to be served."""
        path = url.removeprefix("https://")
        self.mirrors[url] = f"{self.files.url}/{path}"
        (self.files.folder / path).parent.mkdir(parents=True, exist_ok=True)
        return self.files.folder / path

    def archive(self, url, stand_in):
        run_program(["tar", "--create", "--auto-compress", "-f", self.place_of(url), "-C", STAND_INS, stand_in])
        return sha256(self.place_of(url))

    def wheel(self, name, version, **options):
        return make_wheel(self.files.folder, name, version, **options)

    def system_packages(self, names, machine):
        archive, folder = self.files.folder / "apt", f"usr/lib/{machine}-linux-gnu"
        archive.mkdir()
        stanzas = []
        for name in sorted({*names, *LIBRARIES}):
            tree = self.folder / "debs" / name
            control = f"Package: {name}\nVersion: 0.1\nArchitecture: {ARCHITECTURES[machine]}\n"
            control += "Maintainer: none\nDescription: stand-in\n"
            write_files(tree, {f"usr/include/{name}.h": ""})
            if name == "xz-utils":
                (tree / "usr/bin").mkdir()
                shutil.copy("/usr/bin/xz", tree / "usr/bin")
            for package, library in LIBRARIES.items():
                stem = library.partition(".")[0]
                if name == package:
                    link_library(tree / folder / library, machine, FUNCTIONS.get(package, ""))
                elif name == f"{stem}-dev":
                    (tree / folder).mkdir(parents=True)
                    (tree / folder / f"{stem}.so").symlink_to(library)
                    control += f"Depends: {package}\n"
            if name == "libibverbs-dev":  # as in Debian and Ubuntu, so a build links what the image may lack
                control = control.replace("Depends: ", "Depends: ibverbs-providers, ")
            write_files(tree, {"DEBIAN/control": control})
            deb = archive / f"{name}_0.1_{ARCHITECTURES[machine]}.deb"
            run_program(["dpkg-deb", "--root-owner-group", "-Zgzip", "--build", tree, deb])
            stanzas.append(f"{control}Filename: {deb.name}\nSize: {deb.stat().st_size}\nSHA256: {sha256(deb)}\n")
        (archive / "Packages").write_text("\n".join(stanzas))
