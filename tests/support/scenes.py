"""Small images with real native files, put before the content checks with no engine."""

import base64
import hashlib
import itertools
from pathlib import Path

import pytest

from imagebuilder.image.image import open_image
from imagebuilder.model.hardware import HARDWARE
from imagebuilder.model.lock import BasePin, ComponentPin, Lock
from imagebuilder.model.target import Component, Target
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.checks.static import CONTENT_CHECKS
from imagebuilder.verify.checks.subject import Subject
from tests.support.images import TinyImage, file, folder, python_files
from tests.support.kernels import compile_c

SITE = "/usr/local/lib/python3.11/site-packages"
SYSTEM = "/usr/lib/x86_64-linux-gnu"
TAG = "cpython-311-x86_64-linux-gnu"
_ANY_DIGEST = "sha256:" + hashlib.sha256(b"").hexdigest()


def installed(name, files, version="1.0", requires=(), site=SITE):
    """The files of a distribution, by absolute path, with a RECORD that has their hashes."""
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    metadata = f"Name: {name}\nVersion: {version}\n" + "".join(f"Requires-Dist: {item}\n" for item in requires)
    files = {path: file(content).content for path, content in {**files, f"{info}/METADATA": metadata}.items()}
    hashes = {path: base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode() for path, data in files.items()}
    rows = [f"{path},sha256={hashes[path].rstrip('=')},{len(data)}\n" for path, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"]).encode()
    return {f"{site}/{path}": data for path, data in files.items()}


def for_arm(path):
    """The bytes of an x86-64 file, with arm64's number in its header."""
    data = Path(path).read_bytes()
    return data[:18] + (183).to_bytes(2, "little") + data[20:]


class Libraries:
    """Compiles libraries that need nothing but what they are told to. The same request compiles once."""

    def __init__(self, root):
        self._folders = (root / str(number) for number in itertools.count())
        self._made = {}

    def library(self, name, *, defines=(), uses=(), links=(), source="", flags=(), version=None):
        """`defines` and `uses` are functions; `version` is the symbol version of all that it defines."""
        source += "".join(f"void {symbol}(void) {{}}\n" for symbol in defines)
        source += "".join(
            f"void {s}(void); __attribute__((used)) static void call_{s}(void) {{ {s}(); }}\n" for s in uses
        )
        key = (name, source, tuple(links), tuple(flags), version)
        if key not in self._made:
            output = next(self._folders) / name
            output.parent.mkdir(parents=True)
            flags = [f"-Wl,-soname,{name}", *flags]
            if version:
                output.with_name("versions").write_text(f"{version} {{ global: *; }};")
                flags.append(f"-Wl,--version-script={output.with_name('versions')}")
            self._made[key] = compile_c(output, source, *links, *flags)
        return self._made[key]

    def module(self, name="_ext", **options):
        return self.library(f"{name}.so", defines=[f"PyInit_{name}"], **options)


class Scene:
    def __init__(self, root, libraries):
        self.root = root
        interpreter = libraries.library("python", defines=["PyModule_Create2"])
        self.files = {**python_files(), "/usr/local/bin/python3.11": file(interpreter, 0o755), SYSTEM: folder()}
        self.components, self.component_files, self.package_files, self.distributions = {}, {}, {}, {}

    def base(self, name, files, **options):
        self.files.update(added := installed(name, files, **options))
        return list(added)

    def dependency(self, name, files, **options):
        self.package_files[name] = self.base(name, files, **options)

    def component(self, name, files, *, settings=None, **options):
        """`settings` are keys of its table in the target."""
        self.component_files[name] = self.base(name, files, **options)
        self.components[name] = Component(from_base=True, **(settings or {}))
        self.distributions[name] = name

    def rootfs_component(self, name, files):
        self.files.update(files)
        self.component_files[name], self.components[name] = list(files), Component(from_base=True)

    def torch(self, *, cuda=None, hip=None, version="2.11.0", files=None, **options):
        text = f"__version__ = {version!r}\ncuda: Optional[str] = {cuda!r}\nhip: Optional[str] = {hip!r}\n"
        self.base(
            "torch", {"torch/__init__.py": "", "torch/version.py": text, **(files or {})}, version=version, **options
        )

    def check(self, name, hardware="h100", **config):
        """The findings of one check. `config` is as for TinyImage."""
        return self.ask(lambda subject: list(CONTENT_CHECKS[name](subject)), hardware, **config)

    def ask(self, question, hardware="h100", **config):
        platform = HARDWARE[hardware].platform
        reference = TinyImage([self.files], platform=platform, **config).write_oci(self.root / "image")
        pins = {
            name: ComponentPin(kind="base", source_checksum=_ANY_DIGEST, distribution=self.distributions.get(name))
            for name in self.components
        }
        lock = Lock(
            format=1,
            target="t",
            target_checksum=_ANY_DIGEST,
            hardware=hardware,
            platform=platform,
            base=BasePin(reference=reference),
            components=pins,
        )
        target = Target(hardware=hardware, base=reference, components=self.components)
        with Workspace.open() as workspace:
            subject = Subject(open_image(workspace, reference), lock, target, self.component_files, self.package_files)
            return question(subject)


@pytest.fixture(scope="session")
def make(tmp_path_factory):
    return Libraries(tmp_path_factory.mktemp("libraries"))


@pytest.fixture
def scene(tmp_path, make):
    return Scene(tmp_path, make)


def severities(findings):
    """Of the findings that are more than notes."""
    return sorted(finding.severity for finding in findings if finding.severity != "note")


def only_error(findings):
    (error,) = [finding for finding in findings if finding.severity == "error"]
    return error
