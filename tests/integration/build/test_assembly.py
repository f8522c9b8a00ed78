import hashlib
import json
import shutil
import tarfile

import pytest

from tests.support.engine import docker, has_image, inspect_image
from tests.support.images import TinyImage, folder, python_files, symlink
from tests.support.projects import SITE, TINY_SITE, Scratch, errors


def exported(image, tmp_path):
    """What a container sees, as the engine gives it: each path's header, and a way to read it."""
    container = docker("create", image, "none")
    docker("export", "--output", tmp_path / "export.tar", container)
    docker("rm", container)
    with tarfile.open(tmp_path / "export.tar") as tar:
        return {f"/{m.name}": tar.extractfile(m).read().decode(errors="replace") if m.isfile() else m for m in tar}


def layers(image):
    return inspect_image(image)["RootFS"]["Layers"]


def test_an_image_runs_on_both_stores_with_scripts_and_environment(each_engine, tmp_path, unique_name, slim_base):
    app = Scratch(tmp_path, unique_name("app", each_engine), slim_base, each_engine)
    files = {
        "tool.py": "def main(): print('launched')",
        "tool-1.0.data/scripts/raw": "#!python\nprint('raw')",
        "tool-1.0.data/data/share/tool/notes": "notes",
    }
    app.wheel("tool", "1.0", files=files, scripts={"tool": "tool:main"})
    app.target(
        '[env]\nPATH = "/opt/bin:${PATH}"\nLD_LIBRARY_PATH = "/opt/lib:${LD_LIBRARY_PATH}"\n[components.tool]\nwheel = "tool"\nimports = ["tool"]'
    )
    built = app.build()
    script = "tool; raw; cat /usr/local/share/tool/notes; echo; echo $LD_LIBRARY_PATH; pip list 2>&1 | grep tool\\ ; cat /app/versions.txt"
    lines = docker("run", "--rm", app.name, "sh", "-c", script, env=each_engine).splitlines()
    assert lines[:4] == ["launched", "raw", "notes", "/opt/lib"]
    assert "TOOL_VERSION=1.0" in lines and ["tool", "1.0"] in [line.split() for line in lines]
    assert app.verify()["image_id"] == built["image_id"]
    shutil.rmtree(app.store)  # as on a machine that only has the image
    assert app.verify()["image_id"] == built["image_id"]
    app.close()


def test_two_builds_without_a_cache_give_the_same_image(tiny):
    tiny.wheel("dep", "1.0")
    tiny.wheel("pkg", "1.0", requires=["dep"], scripts={"pkg": "pkg:main"})
    tiny.target('[components.pkg]\nwheel = "pkg"')
    first = tiny.build("--no-cache")["image_id"]
    docker("rmi", tiny.name)
    shutil.rmtree(tiny.store)
    assert tiny.build("--no-cache")["image_id"] == first


def test_moving_one_wheel_changes_its_layer_and_the_manifests(tiny):
    tiny.wheel("dep", "1.0")
    for name, version in (("one", "1.0"), ("one", "2.0"), ("two", "1.0")):
        tiny.wheel(name, version, requires=["dep"])
    seen = []
    for version in ("1.0", "2.0"):
        tiny.target(f'[components.one]\nwheel = "one=={version}"\n[components.two]\nwheel = "two"')
        tiny.build()
        seen.append(layers(tiny.name))
    assert [old == new for old, new in zip(*seen, strict=True)] == [True, True, False, True, False]


def test_the_largest_component_lies_lowest_so_that_moving_another_leaves_it_unpacked(tiny):
    tiny.wheel("z-large", "1.0", files={"large/data": bytes(2**16)})
    seen = []
    for version in ("1.0", "2.0"):
        tiny.wheel("a-small", version)
        tiny.target(f'[components.a-small]\nwheel = "a-small=={version}"\n[components.z-large]\nwheel = "z-large"')
        tiny.build()
        seen.append(layers(tiny.name))
    assert [old == new for old, new in zip(*seen, strict=True)] == [True, True, False, False]


def test_a_replaced_distribution_is_removed_whole_and_its_neighbours_stay(tiny, tiny_base, tmp_path):
    old = ("engine", "1.0", {"engine/old.py": "", "ns/engine.py": "", "single.py": "", "../../../bin/engine-old": ""})
    litter = ("engine/jit/kernel.so", "__pycache__/single.cpython-311.pyc", "ns/__pycache__/engine.cpython-311.pyc")
    files = {f"{TINY_SITE}/{path}": "" for path in litter} | {"/opt/stale/cache": ""}
    base = tiny_base(old, ("neighbour", "1.0", {"ns/neighbour.py": ""}), ("unwanted", "1.0"), files=files)
    tiny.wheel("engine", "2.0", files={"engine/new.py": ""})
    tiny.target(
        'remove = ["unwanted"]\nremove-paths = ["/opt/stale"]\n[components.engine]\nwheel = "engine"', base=base
    )
    tiny.build()
    seen = exported(tiny.name, tmp_path)
    in_site = {
        path.removeprefix(f"{TINY_SITE}/")
        for path, held in seen.items()
        if path.startswith(TINY_SITE) and isinstance(held, str)
    }
    assert {path for path in in_site if ".dist-info/" not in path} == {"engine/new.py", "ns/neighbour.py"}
    assert {path.partition("/")[0] for path in in_site if ".dist-info/" in path} == {
        "engine-2.0.dist-info",
        "neighbour-1.0.dist-info",
    }
    assert not seen.keys() & {"/usr/local/bin/engine-old", "/opt/stale"}


def test_the_bases_links_modes_and_versions_file_survive_and_its_entrypoint_does_not(tiny, tiny_base, tmp_path):
    files = {
        "/usr/lib/keep": "",
        "/lib": symlink("usr/lib"),
        "/srv": folder(0o1777),
        "/app/versions.txt": "AITER_BRANCH: old\n",
    }
    base = tiny_base(
        files=files,
        env={"OLD": "1", "KEPT": "1"},
        runtime={"Entrypoint": ["vllm", "serve"], "Cmd": ["--help"], "WorkingDir": "/app"},
    )
    tiny.write({"dockerfiles/lib.Dockerfile": "FROM scratch\nCOPY --from=src . /rootfs/\n"})
    repo = tiny.repo("lib", {"lib/added": "x", "srv/added": "x", ".dockerignore": "lib"})
    tiny.target(f'unset-env = ["OLD"]\n[components.lib]\ngit = "{repo.path}"', base=base)
    tiny.build()
    seen, config = exported(tiny.name, tmp_path), inspect_image(tiny.name)["Config"]
    assert seen["/lib"].issym() and seen["/usr/lib/added"] == "x" and seen["/srv"].mode & 0o7777 == 0o1777
    assert seen["/app/versions.base.txt"] == "AITER_BRANCH: old\n"
    assert f"LIB_COMMIT={repo.head}\n" in seen["/app/versions.txt"] and "AITER" not in seen["/app/versions.txt"]
    assert (config["Entrypoint"], config["Cmd"], config["WorkingDir"], config["Env"]) == (
        None,
        ["/bin/sh"],
        "/app",
        ["KEPT=1"],
    )


def test_patches_apply_to_a_wheel_and_to_a_package_of_the_base(tiny, tiny_base, tmp_path, derive_image):
    base = tiny_base(
        ("vllm", "1.0", {"vllm/conn.py": "old\n"}), files={f"{TINY_SITE}/vllm/__pycache__/conn.cpython-311.pyc": ""}
    )
    tiny.wheel("cache", "1.0", files={"cache/conn.py": "old\n"})
    for name in ("vllm", "cache"):
        patch = f"--- a/{name}/conn.py\n+++ b/{name}/conn.py\n@@ -1 +1 @@\n-old\n+new\n"
        tiny.write({f"patches/{name}.patch": patch.replace("\n", "\r\n") if name == "cache" else patch})
    tiny.target(
        '[components.vllm]\nfrom-base = true\npatches = ["patches/vllm.patch"]\n'
        '[components.cache]\nwheel = "cache"\npatches = ["patches/cache.patch"]',
        base=base,
    )
    tiny("lock")
    shutil.rmtree(tiny.store)
    tiny.build()
    seen = exported(tiny.name, tmp_path)
    assert seen[f"{TINY_SITE}/vllm/conn.py"] == seen[f"{TINY_SITE}/cache/conn.py"] == "new\n"
    assert f"{TINY_SITE}/vllm/__pycache__/conn.cpython-311.pyc" not in seen
    unpatched = derive_image(
        tiny.name, [f"COPY old {TINY_SITE}/{name}/conn.py" for name in ("vllm", "cache")], {"old": "old\n"}
    )
    assert {f["component"] for f in errors(tiny.verify(unpatched, expect=1), "files")} == {"vllm", "cache"}

    tiny.write({"patches/cache.patch": "--- a/cache/conn.py\n+++ b/cache/conn.py\n@@ -1 +1 @@\n-other\n+new\n"})
    assert "patches/cache.patch" in tiny("lock", "--check", expect=1).stdout
    refusal = tiny("lock", expect=1).stderr
    assert "patches/cache.patch, a patch of cache" in refusal and "does not apply" in refusal


def test_a_patch_shows_wherever_its_component_does(tiny, tmp_path, derive_image):
    tiny.wheel("cache", "1.0", files={"cache/conn.py": "0\n"})
    tiny.wheel("plain", "1.0")
    patches = [f"--- a/cache/conn.py\n+++ b/cache/conn.py\n@@ -1 +1 @@\n-{n}\n+{n + 1}\n" for n in (0, 1)]
    first, second = (hashlib.sha256(patch.encode()).hexdigest() for patch in patches)
    tiny.write({"patches/z.patch": patches[0], "patches/a.patch": patches[1]})
    env = '[env]\nPATH = "/usr/local/bin"\n'  # Or Docker would add one to the derived images.
    components = '[components.plain]\nwheel = "plain"\n[components.cache]\nwheel = "cache"\n'
    tiny.target(env + components + 'patches = ["patches/z.patch", "patches/a.patch"]')
    verdict = tiny.build()["verdict"]
    named = {part["name"]: [patch["path"] for patch in part["patches"]] for part in verdict["components"]}
    assert named == {"cache": ["patches/z.patch", "patches/a.patch"], "plain": []}
    assert "+2 patches" in tiny("verify", tiny.name).stdout
    assert "+2 patches" in tiny("inspect", tiny.name).stdout
    text = exported(tiny.name, tmp_path)["/app/versions.txt"]
    line = f"CACHE_PATCHES={first},{second}\n"
    assert line in text and "PLAIN_PATCHES" not in text

    def with_line(other):
        return derive_image(tiny.name, ["COPY v /app/versions.txt"], {"v": text.replace(line, other)})

    tiny.verify(with_line(""))  # As release 0.1.0 built it.
    wrong = with_line(f"CACHE_PATCHES={second},{first}\nPLAIN_PATCHES={first}\n")
    assert {found["component"] for found in errors(tiny.verify(wrong, expect=1), "manifest")} == {"cache", "plain"}


def test_bytecode_is_checked_by_hash_and_the_same_each_time(real):
    real.wheel("dep", "1.0", files={"dep/__init__.py": "A = {'x', 'y'}", "dep/python2.py": "print 'x'"})
    real.wheel(
        "pkg",
        "1.0",
        requires=["dep"],
        files={"pkg.py": "", "more.py": "", "__pycache__/pkg.cpython-311.pyc": "shipped"},
    )
    real.target('bytecode = true\n[components.pkg]\nwheel = "pkg"')
    first = real.build()
    evidence = {component["name"]: component["evidence"] for component in first["verdict"]["components"]}
    assert evidence == {
        "pkg": "lock",
        "dependencies": "lock",
        "pkg.bytecode": "built here",
        "dependencies.bytecode": "built here",
    }
    flags = f"print(open('{SITE}/dep/__pycache__/__init__.cpython-311.pyc', 'rb').read(8)[4])"
    assert docker("run", "--rm", real.name, "python3", "-c", flags) == "3"
    assert real.build("--no-cache")["image_id"] == first["image_id"]


@pytest.mark.parametrize("offline", [False, True])
def test_a_corrupt_file_in_the_store_is_named_and_never_used(tiny, offline):
    tiny.wheel("pkg", "1.0")
    tiny.target('[components.pkg]\nwheel = "pkg"')
    tiny("fetch")
    blob = tiny.store / "blobs" / tiny.lock()["components"]["pkg"]["wheel"]["sha256"][7:]
    blob.write_bytes(blob.read_bytes()[:-1] + b"!")
    outcome = tiny("build", tiny.name, *(["--offline"] if offline else []), expect=3 if offline else 0)
    assert "the store's copy of pkg (pkg-1.0-py3-none-any.whl) is corrupt" in outcome.stderr
    assert has_image(tiny.name) != offline


def test_a_base_from_a_registry_is_pinned_pulled_by_digest_and_can_be_mirrored(tiny, tiny_base, make_registry):
    registry = make_registry()
    stem = tiny.base.partition(":")[0]
    pushed = f"{registry.address}/{stem}:moving"

    def publish(image):
        docker("tag", image, pushed)
        docker("push", pushed)
        docker("rmi", pushed, image)

    publish(tiny.base)
    tiny.wheel("pkg", "1.0")
    tiny.target('packages = ["pkg"]', base=f"127.0.0.1:1/{stem}:moving")
    tiny.env["IMAGEBUILDER_MIRRORS"] = f"127.0.0.1:1={registry.address}"
    tiny("lock")
    pin = tiny.lock()["base"]
    assert pin["digest"].startswith("sha256:") and registry.address not in json.dumps(pin)

    publish(tiny_base())
    tiny("fetch")
    registry.stop()
    tiny.index.stop()
    tiny.build("--offline")
    assert layers(tiny.name)[:1] == pin["diff-ids"]
    registry.start()
    tiny("init", "adopted", "--from-image", f"docker://{registry.address}/{stem}@{pin['digest']}")
    printed = [
        tiny(
            "verify",
            "adopted",
            "--image",
            f"docker://{registry.address}/{stem}@{pin['digest']}",
            "--print-ref",
            spelling,
        ).stdout
        for spelling in ("docker", "enroot")
    ]
    assert printed == [
        f"{registry.address}/{stem}@{pin['digest']}\n",
        f"docker://{registry.address}#{stem}:{pin['digest']}\n",
    ]
    tiny.env["PIP_NO_INDEX"] = "1"
    tiny("lock", tiny.name, "--update", "base")
    assert tiny.lock()["base"]["digest"] != pin["digest"] and tiny.versions() == {"pkg": "1.0"}
    docker("rmi", f"{registry.address}/{stem}@{pin['digest']}", check=False)


def test_components_share_a_layer_where_docker_would_take_no_more(tmp_path, unique_name):
    def base_of(depth):
        name = f"{unique_name('deep')}:1"
        TinyImage([python_files(), *({"/layer": str(n)} for n in range(depth - 1))]).write_archive(tmp_path / "b", name)
        docker("load", "--input", tmp_path / "b")
        return name

    app, names = Scratch(tmp_path, unique_name("app"), base_of(121)), ["a", "b", "c", "d", "e"]
    for name in names:
        app.wheel(name, "1.0")
    components = "".join(f'[components.{name}]\nwheel = "{name}"\n' for name in names)
    app.target(components)
    app.build()
    assert len(layers(app.name)) == 125
    assert {f"{TINY_SITE}/{name}/__init__.py" for name in names} <= exported(app.name, tmp_path).keys()

    app.target(components, base=base_of(122))
    assert "has 122 layers; the limit is 121" in app.build(expect=2)["error"]["message"]
    app.close()
