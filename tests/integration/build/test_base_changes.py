"""A build sees the image's version of what it takes from the base."""

import pytest

from tests.support.engine import docker
from tests.support.kernels import compile_c
from tests.support.packages import source_files, wheel_files
from tests.support.projects import SITE

PATCH = "--- a/{0}/api.h\n+++ b/{0}/api.h\n@@ -1 +1 @@\n-old\n+patched\n"
HOOK = f"""
import glob
paths = sorted([*glob.glob("{SITE}/*/api.h"), *glob.glob("/opt/*/include/dep.h")])
open("src/ext/seen", "w").write(" ".join(path.split("/")[-2] + "=" + open(path).read().strip() for path in paths))
"""


def seen(project):
    return docker("run", "--rm", project.name, "cat", f"{SITE}/ext/seen")


@pytest.fixture
def project(real, derive_image):
    files = {"opt/old/include/dep.h": "old", "opt/slim/include/other.h": ""}
    for name in ("core", "other", "array"):
        held = wheel_files(name, "1.0", {f"{name}/api.h": "old\n", f"{name}/__init__.py": ""})
        files |= {f"{SITE[1:]}/{path}": content for path, content in held.items()}
    real.base = derive_image(real.base, ["COPY root /"], {f"root/{path}": content for path, content in files.items()})
    real.write({f"{name}.patch": PATCH.format(name) for name in ("core", "other")})
    return real


def test_patches_newer_wheels_and_removals_reach_the_build_and_an_older_artefact_is_not_reused(project):
    ext = project.repo("ext", source_files("ext", "1.0", {"hook.py": HOOK})).path
    project.write({"dockerfiles/dep.Dockerfile": "FROM scratch\nCOPY --from=src dep.h /rootfs/opt/new/include/\n"})
    project.wheel("array", "2.0", files={"array/api.h": "newer\n", "array/__init__.py": ""})
    tables = f"""
        [components]
        core = {{from-base = true, patches = ["core.patch"]}}
        dep = {{git = "{project.repo("dep", {"dep.h": "new"}).path}"}}
        ext = {{git = "{ext}", needs = ["core", "dep"]}}
        """
    project.target(tables)
    project.build()
    assert seen(project) == "include=new include=old array=old core=patched other=old"

    # None of these is in a key.
    changes = 'packages = ["array==2.0"]\nremove-paths = ["/opt/old", "/opt/slim"]\n'
    project.target(changes + tables + 'other = {from-base = true, patches = ["other.patch"]}')
    project("lock")
    assert [step["name"] for step in project.build("--dry-run")["steps"] if step["action"] == "build"] == ["dep", "ext"]
    assert project.build()["rebuilt"] == ["dep", "ext"]
    assert seen(project) == "include=new array=newer core=patched other=patched"

    project.target(tables)
    assert project.build()["rebuilt"] == []
    assert seen(project) == "include=new include=old array=old core=patched other=old"


@pytest.mark.parametrize("place", ["wheel", pytest.param("rootfs", marks=pytest.mark.heavy)])
def test_a_link_to_the_bases_copy_of_a_source_component_is_refused_until_it_is_needed(
    real, derive_image, tmp_path, place
):
    def library(name, *linked):
        flags = [f"-Wl,-soname,{name}", f"-Wl,-rpath,{SITE}/core", *(tmp_path / other for other in linked)]
        return compile_c(tmp_path / name, "int value;", *flags).read_bytes()

    libraries = {name: library(name) for name in ("libcore.so", "libcommon.so")}
    held = wheel_files("core", "1.0", {"core/__init__.py": "", **{f"core/{n}": c for n, c in libraries.items()}})
    files = {f"root{SITE}/{path}": content for path, content in held.items()}
    files["root/usr/lib/libcommon.so"] = libraries["libcommon.so"]
    real.base = derive_image(real.base, ["COPY root /"], files)

    core = real.repo("core", source_files("core", "2.0", {f"src/core/{n}": c for n, c in libraries.items()}))
    # The base has libcommon outside core too, so linking that says nothing.
    other = real.repo(
        "other", source_files("other", "1.0", {"src/other/libother.so": library("libother.so", "libcommon.so")})
    )
    linked = library("libext.so", "libcore.so")
    if place == "wheel":
        ext = real.repo("ext", source_files("ext", "1.0", {"src/ext/libext.so": linked}))
    else:
        ext = real.repo("ext", {"libext.so": linked})
        real.write({"dockerfiles/ext.Dockerfile": "FROM scratch\nCOPY --from=src libext.so /rootfs/opt/ext/\n"})
    replacing = f'[components.core]\ngit = "{core.path}"\n'
    users = f'[components.other]\ngit = "{other.path}"\n[components.ext]\ngit = "{ext.path}"\n'

    real.target(users)
    real.build()
    # The artefact of ext is reused, and only now is it wrong.
    real.target(replacing + users)
    refusal = real("build", real.name, expect=1).stderr
    assert "ext was linked against libcore.so of the base's core" in refusal
    assert 'needs = ["core"]' in refusal
    assert "other was linked" not in refusal

    real.target(replacing + users + 'needs = ["core"]')
    assert real.build()["rebuilt"] == ["ext"]


@pytest.mark.heavy
def test_a_development_package_that_the_image_upgrades_is_upgraded_for_the_build(real, derive_image):
    status = r"\\nPackage: libnuma-dev\\nStatus: install ok installed\\nArchitecture: %s\\nVersion: 0.1\\nMaintainer: x\\nDescription: x\\n"
    lines = [
        f'RUN printf "{status}" $(dpkg --print-architecture) >> /var/lib/dpkg/status',
        "RUN echo old > /usr/include/numa.h && echo /usr/include/numa.h > /var/lib/dpkg/info/libnuma-dev.list",
    ]
    real.base = derive_image(real.base, lines)
    real.write({"dockerfiles/x.Dockerfile": "FROM base\nRUN install -D /usr/include/numa.h /rootfs/seen\n"})
    real.target(f'apt = ["libnuma-dev"]\n[components.x]\ngit = "{real.repo("x", {"a": ""}).path}"')
    real.build()
    assert "numa_available" in docker("run", "--rm", real.name, "cat", "/seen")
