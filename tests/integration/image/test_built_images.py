"""`inspect` and `diff` on what `build` made."""

import contextlib
import shutil

from tests.support.engine import docker
from tests.support.images import TinyImage, distribution_files, python_files
from tests.support.projects import Scratch

TARGET = """
[env]
ARCHS = "${{GPU_ARCH}}"

[components.demo-kit]
wheel = "demo-kit=={version}"

[components.resident]
from-base = true
"""


def test_an_image_beside_its_own_lock_and_the_next(tmp_path, unique_name):
    base, name = f"{unique_name('base')}:1", unique_name("app")
    TinyImage([{**python_files(), **distribution_files("resident", "3.0")}]).write_archive(tmp_path / "base.tar", base)
    docker("load", "--input", tmp_path / "base.tar")
    with contextlib.closing(Scratch(tmp_path, name, base)) as scratch:
        scratch.wheel("helper", "0.5")
        for version in ("1.0", "2.0"):
            scratch.wheel("demo-kit", version, requires=["helper"])
            scratch.target(TARGET.format(version=version), hardware="mi300x")
            scratch("lock")
            scratch.build("--tag", f"{name}:{version}")
            shutil.copy(scratch.lock_path(), scratch.root / f"{version}.lock")

        found = scratch("inspect", f"{name}:2.0", "--json").json
        assert found["target"] == name
        assert [(c["name"], c["version"], c["distributions"]) for c in found["components"]] == [
            ("demo-kit", "2.0", ["demo-kit"]),
            ("resident", "3.0", []),
        ]
        assert [line["key"] for line in found["versions_txt"] if line["state"] == "agrees"] == [
            "DEMO_KIT_VERSION",
            "RESIDENT_VERSION",
        ]
        scratch("diff", "2.0.lock", f"{name}:2.0")
        for a, b in (("1.0.lock", "2.0.lock"), ("1.0.lock", f"{name}:2.0"), (f"{name}:1.0", f"{name}:2.0")):
            rows = scratch("diff", a, b, "--json", expect=1).json["differences"]
            moved = [(row["name"], row["before"][:3], row["after"][:3]) for row in rows if row["group"] == "component"]
            assert moved == [("demo-kit", "1.0", "2.0")]
            assert "helper" not in [row["name"] for row in rows]
