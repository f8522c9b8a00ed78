import base64
import hashlib
import shutil

from tests.support.engine import docker
from tests.support.packages import make_wheel, source_files
from tests.support.projects import TINY_SITE

ROCM_TORCH = ("torch", "2.11.0+gitd0c8b1f")


def test_the_bases_packages_stay_and_its_old_conflicts_do_not_block(tiny, tiny_base):
    base = tiny_base(ROCM_TORCH, ("numpy", "1.26"), ("broken", "1.0", None, ["numpy>=9", "absent"]))
    tiny.wheel("torch", "2.11.0", requires=["nvidia-cublas"])
    for name, version in (("numpy", "2.0"), ("nvidia-cublas", "1.0"), ("extra-dep", "1.0")):
        tiny.wheel(name, version)
    tiny.wheel(
        "cache", "1.0", requires=["torch==2.11.0", "numpy", "broken", "extra-dep", "win; sys_platform == 'win32'"]
    )
    tiny.target('packages = ["numpy"]\n[components.cache]\nwheel = "cache"', base=base)
    tiny("lock")
    assert tiny.versions() == {"cache": "1.0", "extra-dep": "1.0"}
    assert "remove" not in tiny.lock()
    assert tiny.index.url not in tiny.lock_path().read_text()


def test_a_dependency_that_would_replace_the_bases_torch_is_refused(tiny, tiny_base):
    tiny.wheel("torch", "3.0.0+cu130")
    tiny.wheel("kernels", "1.0", requires=["torch>=3"])
    tiny.wheel("cache", "1.0", requires=["kernels"])
    tiny.target('[components.cache]\nwheel = "cache==1.0"', base=tiny_base(ROCM_TORCH))
    refusal = tiny("lock", expect=1).stderr
    assert "kernels" in refusal and "torch>=3" in refusal and "The base has torch 2.11.0+gitd0c8b1f" in refusal
    assert not tiny.lock_path().exists()


def test_naming_a_package_replaces_it_within_the_limits_of_the_rest_of_the_base(tiny, tiny_base):
    base = tiny_base(("click", "7.0"), ("server", "1.0", None, ["click<9"]))
    for version in ("8.0", "9.0"):
        tiny.wheel("click", version)
    tiny.target('packages = ["click>=8"]', base=base)
    tiny("lock")
    assert (tiny.versions(), tiny.lock()["remove"]) == ({"click": "8.0"}, ["click"])
    tiny.target('packages = ["click>=9"]', base=base)
    assert "server" in tiny("lock", expect=1).stderr


def test_dependencies_can_be_left_out_overridden_or_stood_in_for(tiny, tiny_base):
    base = tiny_base(("click", "8.3"), ("engine", "1.0"))
    tiny.wheel("dynamo", "1.0", requires=["click<8.2", "cupy-cuda12x", "engine", "old<2"])
    for name, version in (("engine-rocm", "1.0"), ("old", "1.0"), ("old", "2.0")):
        tiny.wheel(name, version)
    tiny.target(
        """
        [components.dynamo]
        wheel = "dynamo"
        [components.engine]
        wheel = "engine-rocm"
        replaces = ["engine"]
        [dependencies]
        click = {use = ">=8", reason = "the newer one works"}
        old = {use = "==2.0", reason = "so does this"}
        cupy-cuda12x = {omit = true, reason = "no CUDA here"}
        """,
        base=base,
    )
    tiny("lock")
    assert (tiny.versions(), tiny.lock()["remove"]) == ({"dynamo": "1.0", "engine": "1.0", "old": "2.0"}, ["engine"])


def test_update_moves_one_pin_and_only_what_it_forces(tiny):
    for name in ("forced", "idle", "other"):
        tiny.wheel(name, "1.0")
    tiny.wheel("main", "1.0", requires=["forced", "idle"])
    tiny.target('[components.main]\nwheel = "main"\n[components.other]\nwheel = "other"')
    tiny("lock")
    for name in ("forced", "idle", "other"):
        tiny.wheel(name, "2.0")
    tiny.wheel("main", "2.0", requires=["forced>=2", "idle"])
    assert "up to date" in tiny("lock").stdout
    tiny("lock", "--update", "Main")
    assert tiny.versions() == {"main": "2.0", "forced": "2.0", "idle": "1.0", "other": "1.0"}
    tiny("lock", "--update", "idle")
    assert tiny.versions() == {"main": "2.0", "forced": "2.0", "idle": "2.0", "other": "1.0"}
    assert "did you mean 'other'" in tiny("lock", "--update", "othr", expect=2).stderr


def test_a_wheel_that_left_its_index_comes_from_the_store_and_never_a_nearby_version(tiny):
    nightly = tiny.wheel("torch", "2.0.dev1")
    tiny.wheel("more", "1.0")
    tiny.target('[components.torch]\nwheel = "torch>=2.0.dev0"')
    tiny("lock")
    nightly.unlink()
    tiny.wheel("torch", "2.0.dev2")
    tiny.target('packages = ["more"]\n[components.torch]\nwheel = "torch>=2.0.dev0"')
    assert tiny.build()["verdict"]["components"][0]["version"] == "2.0.dev1"

    shutil.rmtree(tiny.store)
    assert "torch-2.0.dev1-py3-none-any.whl" in tiny("build", tiny.name, expect=3).stderr
    tiny.target('[components.torch]\nwheel = "torch>=2.0.dev0"')
    assert "torch-2.0.dev1-py3-none-any.whl" in tiny("lock", expect=3).stderr
    assert tiny.versions()["torch"] == "2.0.dev1"


def test_other_bytes_under_the_locked_name_are_refused(tiny):
    tiny.wheel("pkg", "1.0")
    tiny.target('[components.pkg]\nwheel = "pkg==1.0"')
    tiny("lock")
    shutil.rmtree(tiny.store)
    tiny.wheel("pkg", "1.0", files={"pkg.py": "other"})
    refusal = tiny("fetch", expect=1).stderr
    assert "pkg-1.0" in refusal and tiny.lock()["components"]["pkg"]["wheel"]["sha256"] in refusal


def test_find_links_gives_local_versions_and_wins_over_a_namesake_on_the_index(tiny):
    page = tiny.index.folder / "release"
    wheel = make_wheel(page, "lmcache", "0.5.5rc5+rocm7.2", requires=["beside"])
    make_wheel(page, "beside", "1.0")
    own = make_wheel(tiny.root / "my wheels", "plain", "1.0", files={"plain.py": "rocm"})
    tiny.wheel("lmcache", "0.5.5rc5")
    tiny.wheel("plain", "1.0", files={"plain.py": "cuda"})
    tiny.target(
        f'[components.LMCache]\nwheel = "LMCache==0.5.5rc5+rocm7.2"\nfind-links = "{tiny.index.url}/release/"\n'
        '[components.plain]\nwheel = "plain==1.0"\nfind-links = "my wheels"'
    )
    tiny("lock")
    assert tiny.versions() == {"lmcache": "0.5.5rc5+rocm7.2", "plain": "1.0", "beside": "1.0"}
    hashes = [pin["wheel"]["sha256"] for pin in tiny.lock()["components"].values()]
    assert hashes == [f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}" for path in (wheel, own)]
    shutil.rmtree(tiny.store)
    assert tiny.build("--locked")["ok"]


def test_a_moved_component_asks_the_index_only_if_the_earlier_pins_do_not_do(tiny):
    def lock(version, requires):
        make_wheel(tiny.root / "wheels", "own", version, requires=requires)
        tiny.target(f'[components.own]\nwheel = "own=={version}"\nfind-links = "wheels"')
        tiny.index.requests.clear()
        tiny("lock")
        return tiny.versions()

    tiny.wheel("dep", "1.0")
    tiny.wheel("other", "1.0")
    lock("1.0", ["dep", "other"])
    tiny.wheel("dep", "2.0")
    assert lock("2.0", ["dep"]) == {"own": "2.0", "dep": "1.0"}
    assert tiny.index.requests == []
    assert lock("3.0", ["dep>=2", "other"]) == {"own": "3.0", "dep": "2.0", "other": "1.0"}


def test_wheels_are_chosen_for_the_targets_platform_and_python(tiny, tiny_base):
    base = tiny_base(platform="linux/arm64")
    for tag in (
        "cp311-cp311-manylinux2014_x86_64",
        "cp311-cp311-manylinux2014_aarch64",
        "cp312-cp312-manylinux2014_aarch64",
        "py3-none-any",
    ):
        tiny.wheel("native", "1.0", tag=tag, requires=["arm-only; platform_machine == 'aarch64'"])
    tiny.wheel("arm-only", "1.0")
    tiny.target('packages = ["native"]', hardware="gb200", base=base)
    tiny("lock")
    assert [p["filename"] for p in tiny.lock()["packages"]] == [
        "arm_only-1.0-py3-none-any.whl",
        "native-1.0-cp311-cp311-manylinux2014_aarch64.whl",
    ]
    tiny.target(hardware="gb200")
    assert "expected linux/arm64, found only linux/amd64" in tiny("lock", expect=1).stderr


def test_a_component_that_is_held_back_is_reported(tiny, tiny_base):
    tiny.wheel("cache", "1.0")
    tiny.wheel("cache", "2.0", requires=["telemetry<1.40"])
    tiny.target('[components.cache]\nwheel = "cache"', base=tiny_base(("telemetry", "1.45")))
    assert "cache is held back at 1.0" in tiny("lock").stderr


def test_a_build_sees_the_bases_torch_and_may_have_newer_tools(tiny, tiny_base):
    base = tiny_base(ROCM_TORCH, ("setuptools", "66.0"), ("pip", "23.0"), ("packaging", "23.0"), ("cmake", "3.0"))
    for name, version in (
        ("torch", "2.8.0"),
        ("packaging", "25.0"),
        ("cmake", "4.0"),
        ("pip", "26.0"),
        ("ninja", "1.0"),
    ):
        tiny.wheel(name, version)
    for version in ("79.0", "82.0"):
        tiny.wheel("setuptools", version, requires=["packaging>=24"])
    repo = tiny.repo("ext", source_files("ext", "1.0", build_requires=["torch==2.8.0", "setuptools>=77", "cmake"]))
    tiny.target(f'[components.ext]\ngit = "{repo.path}"\nbuild-requires = ["setuptools>=77,<80", "ninja"]', base=base)
    tiny("lock")
    packages = {p["name"]: p["version"] for p in tiny.lock()["components"]["ext"]["build"]["packages"]}
    assert packages == {"ninja": "1.0", "packaging": "25.0", "setuptools": "79.0"}
    assert tiny.versions() == {"ext": "1.0"}


def test_a_build_gets_what_an_extra_of_the_bases_package_requires(tiny, tiny_base):
    requires = ['toml-lib; extra == "toml"', 'absent; extra == "other"']
    base = tiny_base(("scm", "1.0", None, requires), ("pip", "23.0"))
    tiny.wheel("scm", "1.0", requires=requires, tag="cp311-cp311-manylinux2014_x86_64")
    tiny.wheel("toml-lib", "1.0")
    repo = tiny.repo("ext", source_files("ext", "1.0", build_requires=["scm[toml]"]))
    tiny.target(f'[components.ext]\ngit = "{repo.path}"', base=base)
    tiny("lock")
    assert [pin["name"] for pin in tiny.lock()["components"]["ext"]["build"]["packages"]] == ["toml-lib"]


def test_a_changed_torch_pin_changes_what_its_extensions_are_built_with(tiny):
    for name, version in (("torch", "1.0"), ("torch", "2.0"), ("pip", "1.0")):
        tiny.wheel(name, version)
    repo = tiny.repo("ext", source_files("ext", "1.0", requires=["torch"]))
    for version in ("1.0", "2.0", "1.0"):
        tiny.target(f'[components.torch]\nwheel = "torch=={version}"\n[components.ext]\ngit = "{repo.path}"')
        tiny("lock")
        assert {p["name"]: p["version"] for p in tiny.lock()["components"]["ext"]["build"]["packages"]}[
            "torch"
        ] == version


def test_a_token_gets_the_files_and_is_kept_nowhere(tiny):
    token = "s3cr3t-t0ken-value"
    expected = "Basic " + base64.b64encode(f"me:{token}".encode()).decode()

    def demand_login(request):
        if request.headers.get("Authorization") != expected:
            request.send_error(401)
            return True

    tiny.index.intercept = demand_login
    private = tiny.index.url.replace("://", f"://me:{token}@")
    tiny.wheel("dep", "1.0")
    make_wheel(tiny.index.folder / "page", "pkg", "1.0", requires=["dep"])
    (tiny.index.folder / "data.bin").write_text("data")
    tiny.write({"dockerfiles/data.Dockerfile": "FROM scratch\nCOPY --from=src . /rootfs/opt\n"})
    tiny.target(
        f'[components.pkg]\nwheel = "pkg"\nfind-links = "{private}/page/"\n[components.data]\nurl = "{private}/data.bin"'
    )
    env = {"PIP_INDEX_URL": f"{private}/simple"}
    said = tiny("lock", env=env).text
    shutil.rmtree(tiny.store)
    said += tiny("build", tiny.name, env=env).text + docker("inspect", tiny.name)
    kept = [tiny.lock_path(), *(path for path in tiny.store.rglob("*") if path.is_file())]
    assert token not in said and not [path for path in kept if token.encode() in path.read_bytes()]


def test_a_named_index_gets_its_login_from_uvs_variables(tiny):
    expected = "Basic " + base64.b64encode(b"me:p@ss/word").decode()

    def demand_login(request):
        if request.headers.get("Authorization") != expected:
            request.send_error(401)
            return True

    tiny.index.intercept = demand_login
    tiny.wheel("pkg", "1.0")
    tiny.target('[components.pkg]\nwheel = "pkg"')
    login = {"UV_INDEX_OUR_TEAM_USERNAME": "me", "UV_INDEX_OUR_TEAM_PASSWORD": "p@ss/word"}
    tiny("lock", env={"UV_DEFAULT_INDEX": f"our-team={tiny.index.url}/simple", **login})
    assert tiny.versions() == {"pkg": "1.0"}


def test_from_base_pins_what_the_base_has_and_refuses_what_it_lacks(tiny, tiny_base):
    base = tiny_base(("vllm", "0.24.0+rocm723"))
    tiny.target("[components.vllm]\nfrom-base = true", base=base)
    tiny("lock")
    assert tiny.versions() == {"vllm": "0.24.0+rocm723"}
    tiny.target('[components.vllm]\nfrom-base = true\nversion = "0.24.0"', base=base)
    assert "expected 0.24.0, found 0.24.0+rocm723" in tiny("lock", expect=1).stderr
    tiny.target("[components.vlm]\nfrom-base = true", base=base)
    assert "did you mean 'vllm'" in tiny("lock", expect=1).stderr


def test_an_unrelated_edit_does_not_move_a_pin_to_a_local_variant(tiny):
    body = 'packages = ["dep"]\n[components.torch]\nwheel = "torch==1.0"\n'
    for version, more in (("1.0", ""), ("1.0+cu130", '[env]\nA = "b"')):
        for name in ("dep", "torch"):
            tiny.wheel(name, version)
        tiny.target(body + more)
        tiny("lock")
        assert tiny.versions() == {"dep": "1.0", "torch": "1.0"}


def test_a_patch_counts_only_where_and_while_it_is_named(tiny):
    tiny.wheel("tool", "1.0", files={"tool.py": "old\n"})
    tiny.wheel("pip", "1.0")
    tiny.write({"tool.patch": "--- a/tool.py\n+++ b/tool.py\n@@ -1 +1 @@\n-old\n+new\n"})
    repo = tiny.repo("ext", source_files("ext", "1.0", build_requires=["tool"]))
    digests = []
    for patches in ('patches = ["tool.patch"]', ""):
        tiny.target(f'[components.ext]\ngit = "{repo.path}"\n[components.tool]\nwheel = "tool"\n{patches}')
        tiny("lock")
        components = tiny.lock()["components"]
        digests += [components["tool"]["wheel"]["contents"], components["ext"]["build"]["packages"][1]["contents"]]
    assert digests[0] != digests[1] == digests[2] == digests[3]


def test_what_setup_py_install_left_in_the_base_is_seen_and_removed_whole(tiny, tiny_base):
    egg = f"{TINY_SITE}/deep_ep-1.0-py3.11.egg"
    files = {f"{egg}/EGG-INFO/PKG-INFO": "Name: deep_ep\nVersion: 1.0\n", f"{egg}/deep_ep_cpp.py": ""}
    base = tiny_base(files=files | {f"{TINY_SITE}/easy-install.pth": "./deep_ep-1.0-py3.11.egg\n"})
    tiny.wheel("deep-ep", "2.0")
    tiny.target('[components.deep_ep]\nwheel = "deep-ep"', base=base)
    tiny.build()
    changes = tiny("diff", base, tiny.name, expect=1).stdout
    assert tiny.lock()["remove"] == ["deep-ep"] and "1.0" in changes
    assert [p["version"] for p in tiny("inspect", tiny.name, "--json").json["packages"]] == ["2.0"]
