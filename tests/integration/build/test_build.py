import hashlib
import os
import shutil

from tests.support.engine import docker, has_image, inspect_image
from tests.support.packages import make_archive, source_files, write_files
from tests.support.projects import errors

COPY = "FROM scratch\nCOPY --from=src data /rootfs/opt/{name}\n"


def inside(project, *command, tag="latest"):
    return docker("run", "--rm", "--network", "none", f"{project.name}:{tag}", *command)


def without_buildx(tmp_path):
    """An environment in which any use of the docker client fails."""
    write_files(tmp_path / "bin", {"docker": "#!/bin/sh\nexit 99\n"})
    (tmp_path / "bin/docker").chmod(0o755)
    return {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}


def test_after_fetch_every_kind_of_source_builds_offline_with_its_upstream_deleted(real):
    real.repo("part", {"value": "from the submodule"})
    hook = "import shutil, tool; shutil.copy('part/value', 'src/from_git/value')"
    repo = real.repo("from-git", source_files("from-git", "1.0", {"hook.py": hook}, build_requires=["tool"]))
    repo.add_submodule("../part", "part")
    for name in ("tool", "dep", "from-wheel"):
        real.wheel(name, "1.0")
    real.sdist("from-sdist", "2.0", requires=["dep"])
    nested = {f"python/{path}": content for path, content in source_files("from-url", "3.0").items()}
    make_archive(real.index.folder / "v3.tar.gz", nested)
    real.target(
        f"""
        [components]
        from-git = {{git = "{repo.path}", imports = ["from_git"]}}
        from-sdist = {{sdist = "from-sdist", imports = ["from_sdist", "dep"]}}
        from-url = {{url = "{real.index.url}/v3.tar.gz", subdir = "python"}}
        from-wheel = {{wheel = "from-wheel"}}
        """
    )
    real("lock")
    shutil.rmtree(real.store / "blobs")
    real("fetch")
    commit = repo.head
    shutil.rmtree(real.folder / "git")
    shutil.rmtree(real.index.folder)
    real.index.requests.clear()

    components = {c["name"]: c for c in real.build("--offline", "--locked")["verdict"]["components"]}
    assert not real.index.requests
    assert [(c["version"], c["evidence"]) for c in components.values()] == [
        *(("1.0", "built here"), ("2.0", "built here"), ("3.0", "built here"), ("1.0", "lock"), (None, "lock")),
    ]
    assert components["from-git"]["commit"] == commit
    script = (
        "import from_git, importlib.util as u; print(open(from_git.__path__[0] + '/value').read(), u.find_spec('tool'))"
    )
    assert inside(real, "python3", "-c", script) == "from the submodule None"


def test_a_moved_pin_rebuilds_it_and_what_needs_it_and_no_change_calls_no_buildkit(real, tmp_path, unique_name):
    repos = {name: real.repo(name, {"data": f"{name} 1"}) for name in ("shmem", "deepep", "other")}
    real.write({f"dockerfiles/{name}.Dockerfile": COPY.format(name=name) for name in ("shmem", "other")})
    both = "RUN --mount=from=deps,target=/deps mkdir -p /rootfs/opt && cat /opt/shmem /deps/rootfs/opt/shmem > /rootfs/opt/deepep"
    real.write({"dockerfiles/deepep.Dockerfile": f"FROM base\n{both}\n"})
    more = {"shmem": "build-only = true", "deepep": 'needs = ["shmem"]', "other": ""}
    body = "".join(f'[components.{name}]\ngit = "{repo.path}"\n{more[name]}\n' for name, repo in repos.items())
    real.target(body)
    first = real.build()
    assert sorted(first["rebuilt"]) == ["deepep", "other", "shmem"]
    again = real.build(env=without_buildx(tmp_path))
    assert (again["rebuilt"], again["image_id"]) == ([], first["image_id"])
    twin = unique_name("twin")
    real.target('[env]\nA = "b"\n' + body, name=twin)
    assert real.build(name=twin, env=without_buildx(tmp_path))["rebuilt"] == []

    repos["shmem"].commit({"data": "shmem 2"})  # of the same size, which a cache by size and time would miss
    real("lock", real.name, "--update", "shmem")
    steps = {s["name"]: (s["action"], s["reason"]) for s in real.build("--dry-run")["steps"]}
    assert steps == {
        "shmem": ("build", "changed: source"),
        "deepep": ("build", "changed: needed components"),
        "other": ("cached", "in the store"),
    }
    assert real.build()["rebuilt"] == ["shmem", "deepep"]
    assert inside(real, "sh", "-c", "cat /opt/deepep; ls /opt").split("\n") == ["shmem 2shmem 2deepep", "other"]


def test_a_setuptools_scm_project_gets_the_version_of_a_full_clone(real):
    real.use_the_real_index()
    pyproject = '[build-system]\nrequires = ["setuptools>=80", "setuptools-scm>=8"]\n[project]\nname = "scm"\ndynamic = ["version"]\n[tool.setuptools_scm]\n'
    repo = real.repo("scm", {"pyproject.toml": pyproject, "scm.py": ""})
    repo.tag("v1.2.0", annotated=True)
    repo.commit()
    repo.tag("v1.2.0-rocm")
    repo.commit()
    real.target(f'[components.scm]\ngit = "{repo.path}"\nimports = ["scm"]')
    assert real.build()["verdict"]["components"][0]["version"] == f"1.2.1.dev2+g{repo.head[:9]}"


def test_a_wheel_of_another_version_than_the_locked_one_is_refused(real):
    repo = real.repo("pkg", source_files("pkg", "1.2.1", {"hook.py": "project['version'] = '0.1.dev1'"}))
    real.target(f'[components.pkg]\ngit = "{repo.path}"')
    assert (
        "pkg was built as another version: expected 1.2.1, found 0.1.dev1" in real("build", real.name, expect=1).stderr
    )


def test_a_failed_build_or_verify_leaves_the_last_good_tag_alone(real):
    repo = real.repo("pkg", source_files("pkg", "1.0"))
    real.target(f'[components.pkg]\ngit = "{repo.path}"\nimports = ["pkg"]')
    real.build()
    good = inspect_image(real.name)["Id"]

    repo.commit({"hook.py": "import numpy"})
    real("lock", "--update")
    failure = real("build", real.name, expect=1).stderr
    log = real.store / "logs" / real.name / "pkg.log"
    assert "pkg failed to build" in failure and "| " in failure and str(log) in failure
    assert "the module numpy is missing: add its package to `build-requires`" in failure
    assert "No module named 'numpy'" in log.read_text()

    repo.commit({"hook.py": "project['dependencies'] = ['unforeseen>=2']"})
    real("lock", "--update")
    refused = real.build(expect=1)
    (gap,) = errors(refused["verdict"])
    assert gap["component"] == "pkg" and 'add "unforeseen>=2" to `packages`' in gap["hint"]
    assert refused["tag"] is None and refused["image_id"] in real("build", real.name, expect=1).stdout
    assert inspect_image(real.name)["Id"] == good
    docker("rmi", refused["image_id"], check=False)


def test_a_build_has_no_network_unless_the_target_gives_a_reason(real):
    (real.index.folder / "file").write_text("downloaded")
    download = f"import urllib.request as u; u.urlretrieve('{real.index.url}/file', '/rootfs/file')"
    real.write({"dockerfiles/net.Dockerfile": f'FROM base\nRUN mkdir /rootfs && python3 -c "{download}"\n'})
    table = f'[components.net]\ngit = "{real.repo("net", {"a": "b"}).path}"\n'
    real.target(table)
    real("build", real.name, expect=1)
    assert not real.index.requests
    real.target(table + 'network = "upstream leaves no other way"')
    real("fetch", real.name)
    assert "net cannot be built offline" in real("build", real.name, "--offline", expect=3).stderr
    assert not real.index.requests
    assert "net was built with one: upstream leaves no other way" in real("build", real.name).stdout
    real("build", real.name, "--offline")


def test_arguments_inputs_and_crates_reach_the_build_as_they_are(real):

    crate = make_archive(real.index.folder / "crates/itoa/itoa-1.0.0.crate", {"Cargo.toml": "x"}, "itoa-1.0.0")
    checksum = hashlib.sha256(crate.read_bytes()).hexdigest()
    cargo_lock = f'[[package]]\nname = "own"\nversion = "1"\n[[package]]\nname = "itoa"\nversion = "1.0.0"\nsource = "registry+https://github.com/rust-lang/crates.io-index"\nchecksum = "{checksum}"\n'
    real.env["IMAGEBUILDER_MIRRORS"] = f"https://static.crates.io/={real.index.url}/"
    (real.index.folder / "test.tar.gz").write_text("as it is")
    report = '{ echo "$GPU_ARCH $JOBS $VERSION"; echo "$TEXT"; cat /in/test.tar.gz /in/kernels/k /in/crates/itoa-1.0.0/.cargo-checksum.json; }'
    real.write(
        {
            "dockerfiles/x.Dockerfile": f"FROM base\nARG GPU_ARCH JOBS VERSION TEXT\nRUN --mount=from=inputs,target=/in mkdir /rootfs && {report} > /rootfs/seen\n"
        }
    )
    real.target(
        f"""
        [components.x]
        git = "{real.repo("x", {"Cargo.lock": cargo_lock}).path}"
        version = "7"
        cargo-lock = "Cargo.lock"
        build-args = {{TEXT = '--x "$(id)" `id`; ${{GPU_ARCH}}'}}
        inputs."test.tar.gz".url = "{real.index.url}/test.tar.gz"
        inputs.kernels.git = "{real.repo("kernels", {"k": " kernel "}).path}"
        """,
        hardware="mi355x",
    )
    real.build("--jobs", "3")
    assert inside(real, "cat", "/seen").splitlines() == [
        "gfx950 3 7",
        '--x "$(id)" `id`; gfx950',
        f'as it is kernel {{"files": {{}}, "package": "{checksum}"}}',
    ]


def test_system_packages_are_pinned_installed_offline_and_reproducible(real, derive_image):
    real.write({"dockerfiles/x.Dockerfile": "FROM base\nRUN mkdir /rootfs && tree --version > /rootfs/seen\n"})
    real.target(
        f'apt = ["libibverbs1"]\n[components.x]\ngit = "{real.repo("x", {"a": "b"}).path}"\nbuild-apt = ["tree"]'
    )
    real("fetch")
    debs = {deb["name"]: deb for deb in real.lock()["debs"]}
    assert {"libibverbs1", "libnl-3-200"} <= debs.keys() and "://" not in debs["libibverbs1"]["path"]
    first = real.build("--offline")
    script = "python3 -c 'import ctypes; ctypes.CDLL(\"libibverbs.so.1\")' && dpkg --audit && cut -c1-4 /seen; command -v tree || getent group rdma"
    assert inside(real, "sh", "-c", script).startswith("tree\nrdma:")
    assert real.build("--offline", "--no-cache")["image_id"] == first["image_id"]
    edited = derive_image(real.name, ["RUN echo >> $(readlink -f /usr/lib/*/libibverbs.so.1)"])
    assert [
        (f["component"], f["path"].split(".")[0].rpartition("/")[2]) for f in errors(real.verify(edited, expect=1))
    ] == [("system", "libibverbs")]
    real.target('apt = ["libibverbs1", "tree"]')
    real("lock")
    assert [deb for deb in real.lock()["debs"] if deb["name"] != "tree"] == list(debs.values())
    real.target('apt = ["libibverbs1", "no-such-package"]')
    assert "no-such-package" in real("lock", expect=2).stderr


def test_an_image_from_a_working_tree_says_so_and_runs_only_unverified(real):
    repo = real.repo("lib", {"data": "committed", ".gitignore": "junk"})
    real.write({"dockerfiles/lib.Dockerfile": "FROM scratch\nCOPY --from=src . /rootfs/opt/\n"})
    real.target(f'[components.lib]\ngit = "{repo.path}"')
    write_files(repo.path, {"data": "edited", "junk": ""})
    built = real.build("--source", f"lib={repo.path}")
    assert built["tag"] == f"{real.name}:working-tree" and not has_image(real.name)
    assert [f["check"] for f in errors(built["verdict"])] == ["working-tree"]
    command = ["--image", built["tag"], "--", "sh", "-c", "cat /opt/data /app/versions.txt; ls /opt"]
    assert "working tree" in real("exec", real.name, *command, expect=1).text
    seen = real("exec", real.name, "--unverified", *command).stdout
    assert "edited" in seen and "LIB_SOURCE=working-tree" in seen and "junk" not in seen and "LIB_COMMIT" not in seen
    real.build()
    assert inside(real, "cat", "/opt/data") == "committed"


def test_a_failure_keeps_finished_components_and_does_not_stop_other_targets(real, unique_name):
    repo = real.repo("lib", {"data": "x"})
    real.write(
        {
            "dockerfiles/good.Dockerfile": COPY.format(name="good"),
            "dockerfiles/bad.Dockerfile": "FROM base\nRUN exit 137\n",
        }
    )
    real.target(f'[components.good]\ngit = "{repo.path}"\n[components.bad]\ngit = "{repo.path}"\nneeds = ["good"]')
    other = unique_name("other")
    real.target(f'[components.good]\ngit = "{repo.path}"', name=other)
    outcome = real("build", real.name, other, "--json", expect=1)
    assert "memory" in outcome.stderr and "--jobs" in outcome.stderr
    assert [(t["ok"], t.get("rebuilt")) for t in outcome.json["targets"]] == [(False, None), (True, [])]
