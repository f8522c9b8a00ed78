"""The K3 target's Python dependencies, locked against PyPI from the requirement files of vLLM's real sdists.

The fork lies between two releases, and so does its base. The base here has no code. It has the real metadata of what
vLLM's Dockerfile installs there: requirements/rocm.txt, then the pins of requirements/test/rocm.txt.
"""

import io
import re
import shutil
import subprocess
import urllib.request
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from tests.integration.targets.sdists import unpack_sdist
from tests.integration.targets.upstreams import STAND_INS
from tests.support.engine import docker, new_name
from tests.support.git import Repo
from tests.support.images import TinyImage, distribution_files, python_files
from tests.support.shipped import ShippedCopy, read_toml

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1200)]

TARGET = "kimik3-mi300x-mori"
SITE = "/usr/local/lib/python3.12/site-packages"
UBUNTU_22_04 = {"/var/lib/dpkg/status": "Package: libc6\nStatus: install ok installed\nVersion: 2.35-0ubuntu3\n"}
# AMD builds these for the base. PyPI's are for CUDA.
FOR_ROCM = {"torch": "2.11.0+gitd0c8b1f", "torchvision": "0.24.1", "torchaudio": "2.9.0", "triton": "3.6.0"}
RELEASED = {"0.23.0": "2026-06-16", "0.24.0": "2026-07-01"}


class RemoteFile(io.RawIOBase):
    """Read in ranges, so that a wheel's metadata costs kilobytes."""

    def __init__(self, url, size):
        self.url, self.size, self.position = url, size, 0

    def readable(self):
        return True

    def seekable(self):
        return True

    def seek(self, offset, whence=io.SEEK_SET):
        self.position = max(0, (0, self.position, self.size)[whence] + offset)
        return self.position

    def readinto(self, buffer):
        last = min(self.position + len(buffer), self.size) - 1
        if last < self.position:
            return 0
        request = urllib.request.Request(self.url, headers={"Range": f"bytes={self.position}-{last}"})
        with urllib.request.urlopen(request) as response:
            count = response.readinto(buffer)
        self.position += count
        return count


def real_distribution(package):
    """The files of an installed package of a pylock.toml, with nothing but its METADATA."""
    files = distribution_files(package["name"], package["version"], site=SITE)
    wheel = package["wheels"][0]
    with zipfile.ZipFile(io.BufferedReader(RemoteFile(wheel["url"], wheel["size"]), 2**16)) as archive:
        [name] = (name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        [path] = (path for path in files if path.endswith("METADATA"))
        return files | {path: archive.read(name)}


def resolve(folder, release, *arguments):
    """The packages that uv would have installed in the base, on the day of that release."""
    (folder / "excluded.txt").write_text("\n".join(FOR_ROCM))
    options = (
        "--quiet --excludes excluded.txt --python-version 3.12 --python-platform x86_64-manylinux_2_35 --no-build "
        f"--upgrade --output-file pylock.toml --exclude-newer {RELEASED[release]}"
    )
    subprocess.run([find_uv_bin(), "pip", "compile", *arguments, *options.split()], cwd=folder, check=True)
    return read_toml(folder / "pylock.toml")["packages"]


@pytest.fixture(scope="module", params=RELEASED)
def base(request, engine, tmp_path_factory):
    """The image's name, and the version of each package in it."""
    folder = tmp_path_factory.mktemp("base")
    unpack_sdist("vllm", request.param, folder)
    first = resolve(folder, request.param, "requirements/rocm.txt")
    for_tests = dict(re.findall(r"(?m)^([\w.-]+)==(\S+)", (folder / "requirements/test/rocm.txt").read_text()))
    # The second install replaces versions of the first, whatever that breaks.
    resolved = {package["name"]: for_tests.get(package["name"], package["version"]) for package in first}
    (folder / "both.txt").write_text("".join(f"{name}=={version}\n" for name, version in resolved.items()))
    packages = resolve(folder, request.param, "both.txt", "--no-deps")
    others = {name: version for name, version in (for_tests | FOR_ROCM).items() if name not in resolved}
    with ThreadPoolExecutor(8) as pool:
        distributions = list(pool.map(real_distribution, packages))
    distributions += [distribution_files(name, version, site=SITE) for name, version in others.items()]
    files = {path: data for part in (UBUNTU_22_04, python_files("3.12"), *distributions) for path, data in part.items()}
    name = f"{new_name('ci-base')}:{request.param}"
    TinyImage([files]).write_archive(folder / "base.tar", name)
    docker("load", "--input", folder / "base.tar")
    yield name, resolved | others
    docker("rmi", name)


@pytest.mark.parametrize("vllm", ["0.26.0", "0.27.0"])
def test_the_forks_requirements_fit_its_base(base, tmp_path, vllm):
    image, in_the_base = base
    project = ShippedCopy(tmp_path, TARGET)
    project.table |= {"base": image, "apt": []}  # This base cannot run apt.
    del project.components["vllm-router"]  # It is no Python package.
    del project.components["vllm"]["inputs"]
    for name in ("vllm", "mori", "aiter"):
        source = Repo(tmp_path / name)
        if name == "vllm":
            unpack_sdist("vllm", vllm, source.path)
            (source.path / "PKG-INFO").unlink()  # A checkout has none, and this one is for CUDA.
        else:
            shutil.copytree(STAND_INS / name, source.path, dirs_exist_ok=True)
        table = project.components[name]
        table |= {"git": str(source.path), "ref": source.commit(), "submodules": False, "build-apt": []}
        table.pop("commit", None)

    project("lock")

    lock = project.lock()
    added = {package["name"]: package["version"] for package in lock.get("packages", [])}
    print(f"added to the base: {added}")
    assert not added.keys() & in_the_base.keys()
    assert not [name for name in added if name.startswith(("nvidia-", "cuda-"))]
    assert lock["components"]["flydsl"]["wheel"]["sha256"].endswith(project.components["flydsl"]["sha256"])
    unmet = {each.name for each in requirements_of(tmp_path / "vllm") if not is_met(each, in_the_base | added)}
    print(f"unmet, and overruled by the target: {unmet}")
    assert unmet <= project.table["dependencies"].keys()


def requirements_of(source):
    text = "".join((source / f"requirements/{name}.txt").read_text() for name in ("common", "rocm"))
    lines = (line.partition("#")[0].strip() for line in text.splitlines())
    requirements = [Requirement(line) for line in lines if line and not line.startswith("-")]
    for requirement in requirements:
        requirement.name = canonicalize_name(requirement.name)
    environment = {"python_version": "3.12", "platform_machine": "x86_64"}
    return [each for each in requirements if not each.marker or each.marker.evaluate(environment)]


def is_met(requirement, versions):
    return requirement.name in versions and requirement.specifier.contains(versions[requirement.name], prereleases=True)
