"""`why`, `outdated`, and what `lock --update` shows."""

import shutil

import pytest

import imagebuilder
from tests.support.packages import make_wheel, source_files

FILES_ONLY = "FROM scratch\nCOPY --from=src . /rootfs/opt/lib\n"


def asks(tiny, package):
    reasons = tiny("why", tiny.name, package, "--json").json["reasons"]
    return {each["place"]: [(ask["requirement"], *ask["chain"]) for ask in each["asks"]] for each in reasons}


def test_why_follows_extras_markers_and_the_base_up_to_the_target(tiny, tiny_base):
    base = tiny_base(("server", "1.0", None, ["leaf<3"]), ("kept", "1.0"))
    tiny.wheel("leaf", "2.0", requires=["middle"])  # A cycle.
    tiny.wheel("middle", "1.0", requires=["Leaf>=1; extra == 'fast'", "kept", "absent; extra == 'slow'"])
    tiny.wheel("top", "1.0", requires=["middle[fast]", "leaf; sys_platform == 'win32'", "cupy"])
    tiny.target(
        """
        packages = ["leaf"]
        dependencies.cupy = {omit = true, reason = "no CUDA here"}
        [components.engine]
        wheel = "top"
        """,
        base=base,
    )
    tiny("lock")
    shutil.rmtree(tiny.store)
    assert asks(tiny, "LEAF") == {
        "in the image": [
            ("leaf", "packages"),
            ("Leaf>=1", "middle[fast] 1.0", "top 1.0", "components.engine"),
            ("leaf<3", "server 1.0", "the base"),
        ]
    }
    assert asks(tiny, "engine") == {"in the image": [("top", "components.engine")]}
    assert asks(tiny, "kept")["in the image"][-1] == ("kept", "the base")
    assert tiny("why", tiny.name, "cupy", "--offline").stdout.splitlines() == [
        "cupy: not in the image",
        "  cupy  ← top 1.0 ← components.engine",
        "  dependencies.cupy omits it: no CUDA here",
    ]
    assert "nothing in" in tiny("why", tiny.name, "absent", expect=1).stderr
    assert "did you mean 'middle'" in tiny("why", tiny.name, "midle", expect=1).stderr


def test_why_knows_sources_and_their_builds(tiny):
    for name in ("pip", "wheel", "helper", "runtime"):
        tiny.wheel(name, "1.0")
    tiny.wheel("tool", "1.0", requires=["helper"])
    pyproject = (
        '[build-system]\nrequires = ["tool"]\n[project]\nname = "own"\nversion = "1"\ndependencies = ["runtime"]\n'
    )
    repo = tiny.repo("own", source_files("own", "1") | {"pyproject.toml": pyproject})
    tiny.write({"dockerfiles/lib.Dockerfile": FILES_ONLY})
    tiny.target(
        f"""
        components.own = {{git = "{repo.path}", needs = ["lib"]}}
        components.lib = {{git = "{repo.path}", distribution = false, build-only = true}}
        """
    )
    tiny("lock")
    shutil.rmtree(tiny.store)
    assert asks(tiny, "runtime") == {"in the image": [("runtime", "own 1", "components.own")]}
    assert asks(tiny, "helper") == {"in the build of own": [("helper", "tool 1.0", "the source of own")]}
    assert asks(tiny, "lib") == {"a component": [("lib", "components.lib"), ("lib", "components.own.needs")]}


def newer(tiny, *options, expect=0):
    found = tiny("outdated", "--json", *options, expect=expect).json["targets"][0]["newer"]
    return {each["name"]: (each["newest"], each["allowed"]) for each in found}


def test_outdated_shows_newer_releases_for_exact_pins_too_and_changes_nothing(tiny):
    for name in ("exact", "ranged", "dep", "foreign", "early"):
        tiny.wheel(name, "1.0", requires=["dep"] * (name == "exact"))
    make_wheel(tiny.root / "wheels", "paged", "1.0")
    tiny.target(
        """
        packages = ["ranged", "foreign", "early"]
        components.exact = {wheel = "exact==1.0"}
        components.paged = {wheel = "paged", find-links = "wheels", hold = "slow on 2.0"}
        """
    )
    tiny("lock")
    assert tiny("outdated").stdout == "nothing is newer\n"
    for name in ("exact", "ranged", "dep"):
        tiny.wheel(name, "2.0")
    tiny.wheel("foreign", "2.0", tag="cp39-cp39-win_amd64")
    tiny.wheel("early", "2.0rc1")
    tiny.wheel("paged", "3.0")
    make_wheel(tiny.root / "wheels", "paged", "2.0")
    before = tiny.lock_path().read_bytes(), sorted(tiny.store.glob("blobs/**/*"))
    assert newer(tiny) == {"exact": ("2.0", False), "paged": ("2.0", True), "ranged": ("2.0", True)}
    assert newer(tiny, "--all")["dep"] == ("2.0", True)
    table = tiny("outdated", tiny.name).stdout
    assert "edit the target" in table and "held: slow on 2.0" in table
    assert before[1] and (tiny.lock_path().read_bytes(), sorted(tiny.store.glob("blobs/**/*"))) == before


def test_outdated_compares_each_kind_of_ref_with_its_own_kind(tiny):
    tiny.write({"dockerfiles/lib.Dockerfile": FILES_ONLY})
    repo, gone = tiny.repo("lib", {"data": "one"}), tiny.repo("gone", {"data": "one"})
    first = repo.head
    repo.tag("v1.9")
    repo.git("switch", "--create", "side")
    ahead = repo.commit({"data": "side"})
    repo.git("switch", "main")
    refs = {"branch": "main", "tag": "v1.9", "commit": first, "ahead": ahead}
    tables = [
        f'components.{name} = {{git = "{repo.path}", ref = "{ref}", dockerfile = "lib"}}' for name, ref in refs.items()
    ]
    tiny.target("\n".join([*tables, f'components.gone = {{git = "{gone.path}", dockerfile = "lib"}}']))
    tiny("lock")
    assert newer(tiny) == {}
    release = repo.commit({"data": "two"})
    repo.tag("v1.10", annotated=True)
    tip = repo.commit({"data": "three"})
    repo.tag("v2.0rc1")
    repo.tag("operator-v7.0")
    shutil.rmtree(gone.path)
    assert newer(tiny, expect=3) == {
        "branch": (f"main ({tip[:12]})", True),
        "tag": (f"v1.10 ({release[:12]})", False),
        "commit": (f"HEAD ({tip[:12]})", False),
        "ahead": (f"HEAD ({tip[:12]})", False),
    }
    done = tiny("outdated", expect=3)
    assert "2 commits" in done.stdout and "gone: cannot read the repository" in done.stderr


def test_outdated_compares_tags_that_are_no_versions_and_exact_pins_that_the_base_meets(tiny, tiny_base):
    tiny.write({"dockerfiles/lib.Dockerfile": FILES_ONLY})
    repo = tiny.repo("lib", {"data": "one"})
    refs = {"build": "b4000", "flavour": "v0.5.5-rocm", "folder": "release/1.0", "word": "stable"}
    for tag in refs.values():
        repo.tag(tag)
    tables = [
        f'components.{name} = {{git = "{repo.path}", ref = "{ref}", dockerfile = "lib"}}' for name, ref in refs.items()
    ]
    tiny.wheel("kept", "1.0")
    tiny.target("\n".join(['packages = ["Kept==1.0"]', *tables]), base=tiny_base(("kept", "1.0")))
    tiny("lock")
    assert newer(tiny) == {}
    tip = repo.commit({"data": "two"})[:12]
    for tag in ("b4100", "b999", "v0.5.10-rocm", "v0.6.0-cuda", "release/1.1"):
        repo.tag(tag)
    tiny.wheel("kept", "2.0")
    assert newer(tiny) == {
        "build": (f"b4100 ({tip})", False),
        "flavour": (f"v0.5.10-rocm ({tip})", False),
        "folder": (f"release/1.1 ({tip})", False),
        "kept": ("2.0", False),
    }


def test_outdated_sees_a_base_whose_tag_has_moved(tiny, tiny_base):
    from tests.support.engine import docker

    tag = f"{tiny.name}-base:moving"
    docker("tag", tiny_base(("one", "1.0")), tag)
    tiny.target(base=tag)
    tiny("lock")
    docker("tag", tiny_base(("two", "1.0")), tag)
    assert newer(tiny)["base"][1] is True
    tiny("lock", "--update", "base")
    assert newer(tiny) == {}
    docker("rmi", tag)


def test_an_update_lists_the_subjects_and_a_dry_run_writes_nothing(tiny):
    tiny.write({"dockerfiles/lib.Dockerfile": FILES_ONLY})
    repo = tiny.repo("lib", {"data": "one"})
    tiny.target(f'components.lib = {{git = "{repo.path}"}}')
    assert "would change" in tiny("lock", "--dry-run").stdout and not tiny.lock_path().exists()
    tiny("lock")
    before = tiny.lock_path().read_bytes()
    older, newest = repo.commit(message="Fuse the kernels"), repo.commit(message="Paint it \x1b[31mred")
    dry = tiny("lock", "--update", "--dry-run").stdout.splitlines()
    assert tiny.lock_path().read_bytes() == before
    assert dry[1].endswith(": 2 commits") and dry[3].split(maxsplit=1) == [older[:12], "Fuse the kernels"]
    assert newest[:12] in dry[2] and "\x1b" not in dry[2]
    assert tiny("lock", "--update", "--dry-run", "--json").json["targets"][0]["written"] is False
    assert tiny("lock", "--update").stdout.splitlines()[1:] == dry[1:]
    assert "up to date" in tiny("lock", "--update", "--dry-run").stdout


def test_a_new_patch_and_an_edited_dockerfile_are_listed_as_changes(tiny):
    patch = "--- a/data\n+++ b/data\n@@ -1 +1 @@\n-one\n+two\n"
    tiny.write({"dockerfiles/lib.Dockerfile": FILES_ONLY, "patches/two.patch": patch})
    repo = tiny.repo("lib", {"data": "one\n"})
    tiny.target(f'components.lib = {{git = "{repo.path}"}}')
    tiny("lock")
    tiny.target(f'components.lib = {{git = "{repo.path}", patches = ["patches/two.patch"]}}')
    assert "patch" in tiny("lock").stdout.splitlines()[1]
    tiny.write({"dockerfiles/lib.Dockerfile": FILES_ONLY.replace("opt", "srv")})
    assert tiny("lock").stdout.endswith("(with changes to: dockerfile)\n")


def test_the_api_reads_a_path_that_is_a_string(tiny):
    tiny.target()
    tiny("lock")
    assert imagebuilder.read_lock(str(tiny.lock_path())).target == tiny.name
    with pytest.raises(imagebuilder.BadInput, match="cannot read"):
        imagebuilder.read_result(str(tiny.root / "result.json"))
