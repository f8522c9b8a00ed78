"""`compile-paths`: the stage `compile` sees only those files, and runs only when they change."""

import json
import re
import shutil

import pytest
import tomli_w

from tests.integration.targets.sdists import unpack_sdist
from tests.support.cli import COMMAND
from tests.support.engine import docker, run_program
from tests.support.projects import Scratch

# Whatever the stage could see ends up in the image.
SHOW_ALL = """\
FROM scratch AS compile
ARG VERSION
COPY --from=src . /rootfs/seen
COPY <<END /rootfs/version
$VERSION
END
FROM scratch
COPY --from=compile /rootfs /rootfs/opt
COPY --from=src main.py /rootfs/opt/
"""
FILES = {"csrc/kernel.c": "one", "main.py": "first", "setup.cfg": ""}
# The example of docs/building.md.
SETUPTOOLS = """\
FROM base AS compile
COPY --from=src . /src
WORKDIR /src
RUN python3 setup.py build_ext --build-lib /rootfs

FROM base
COPY --from=src . /src
COPY --from=compile /rootfs /built
WORKDIR /src
RUN printf '[build]\\nbuild_lib = /built\\n' > /built.cfg
RUN DIST_EXTRA_CONFIG=/built.cfg python3 setup.py build_py bdist_wheel --skip-build --dist-dir /wheels
"""


def track(project, paths=("csrc",), more="", dockerfile=SHOW_ALL, repo=None):
    repo = repo or project.repo("tool", FILES)
    project.write({"dockerfiles/tool.Dockerfile": dockerfile})
    project.target(f'[components.tool]\ngit = "{repo.path}"\ncompile-paths = {json.dumps(paths)}\n{more}')
    return repo


def compiles(project, *options, update=True):
    """Build, and return whether the stage ran."""
    if update:
        project("lock", "--update")
    return "building tool.compile" in project("build", project.name, *options).stderr


def inside(project, script, tag="latest"):
    return docker("run", "--rm", f"{project.name}:{tag}", "sh", "-ec", script).split()


def recorded(project):
    lines = (project.root / f"locks/{project.name}.built").read_text().splitlines()
    return dict(line.split()[:2] for line in lines if line and not line.startswith("#"))


def test_the_stage_sees_only_its_paths_and_follows_all_that_changes_them(real):
    repo = track(real, more='version = "1.0"\n')
    vendored = real.repo("vendored", {"lib.h": "old"})
    (repo.path / "csrc/escape").symlink_to("../main.py")
    repo.add_submodule(vendored.path, "csrc/vendored")
    assert compiles(real)
    seen = inside(real, "cd /opt; cat version; find seen ! -type d | sort; test ! -e seen/csrc/escape")
    assert seen == ["0", "seen/csrc/escape", "seen/csrc/kernel.c", "seen/csrc/vendored/lib.h"]

    def patch(path, old, new):
        return f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-{old}\n\\ No newline at end of file\n+{new}\n"

    real.write({"python.patch": patch("main.py", "second", "third"), "c.patch": patch("csrc/kernel.c", "one", "two")})
    repo.commit({"main.py": "second"})
    track(real, more='version = "2.0"\npatches = ["python.patch"]\n', repo=repo)
    real("lock", "--update")
    assert re.search(r"tool\.compile +cached.*\n.*tool +build", real("build", real.name, "--dry-run").stdout)
    assert not compiles(real)
    assert inside(real, "cat /opt/main.py /opt/seen/csrc/kernel.c") == ["third", "one"]

    track(real, more='patches = ["python.patch", "c.patch"]\n', repo=repo)
    assert compiles(real)
    vendored.commit({"lib.h": "new"})
    repo.git("submodule", "update", "--remote")
    repo.commit()
    assert compiles(real)
    assert inside(real, "cd /opt/seen/csrc; cat kernel.c vendored/lib.h") == ["two", "new"]


def test_a_new_mode_name_link_or_argument_compiles_again(tiny):
    dockerfile = SHOW_ALL.replace("ARG VERSION", "ARG VERSION FLAG")
    repo = track(tiny, dockerfile=dockerfile)
    assert compiles(tiny)
    csrc = repo.path / "csrc"
    for change in (
        lambda: (csrc / "kernel.c").chmod(0o755),
        lambda: (csrc / "kernel.c").rename(csrc / "renamed.c"),
        lambda: (csrc / "link").symlink_to("renamed.c"),
        lambda: (csrc / "renamed.c").unlink(),
    ):
        change()
        repo.commit()
        assert compiles(tiny)
    track(tiny, more='build-args = { FLAG = "1" }\n', dockerfile=dockerfile, repo=repo)
    assert compiles(tiny)


def test_a_lock_with_another_commits_digest_still_gives_this_commits_kernels(real):
    repo = track(real)
    assert compiles(real)
    stale = real.lock()["components"]["tool"]["build"]["compile-digest"]
    repo.commit({"csrc/kernel.c": "two"})
    real("lock", "--update")
    right = real.lock()["components"]["tool"]["build"]["compile-digest"]
    assert right != stale
    real.lock_path().write_text(tomli_w.dumps(real.lock()).replace(right, stale))
    assert compiles(real, update=False)
    assert inside(real, "cat /opt/seen/csrc/kernel.c") == ["two"]


def test_another_machine_takes_the_stage_from_the_shared_store_only_if_it_is_recorded(tiny, registry, tmp_path):
    tiny.env["IMAGEBUILDER_SHARED_STORE"] = f"{registry}/{tiny.name}"
    repo = track(tiny)
    assert compiles(tiny)
    first = recorded(tiny)

    repo.commit({"main.py": "second"})
    tiny.env["IMAGEBUILDER_CACHE"] = tmp_path / "second"
    assert not compiles(tiny)
    second = recorded(tiny)
    assert second["tool.compile"] == first["tool.compile"] and second["tool"] != first["tool"]

    repo.commit({"main.py": "third"})
    (tiny.root / f"locks/{tiny.name}.built").unlink()
    tiny.env["IMAGEBUILDER_CACHE"] = tmp_path / "third"
    assert compiles(tiny)


def test_prune_keeps_the_stage_of_a_commit_that_is_locked_and_not_yet_built(tiny):
    repo = track(tiny)
    repo.commit({"main.py": "#" * 2**20})
    assert compiles(tiny)
    repo.commit({"main.py": "second"})
    tiny("lock", "--update")
    # The stage was used before the large build, so by age alone it would go first.
    assert tiny("prune", "--json", "--max-size", "1MB", "--keep-replaced", "0").json["kept_bytes"] < 2**20
    assert not compiles(tiny)
    assert compiles(tiny, "--no-cache")


def test_nightly_and_bisect_compile_once_for_each_state_of_the_kernels(real):
    repo = track(real)
    assert real("nightly").stderr.count("building tool.compile") == 1
    shutil.copy(real.lock_path(), real.root / "good.lock")
    repo.commit({"main.py": "second"})
    night = real("nightly", "--json")
    assert night.json["targets"][0]["status"] == "promoted" and "building tool.compile" not in night.stderr

    repo.commit({"main.py": "third"})
    bad = repo.commit({"csrc/kernel.c": "two"})
    repo.commit({"main.py": "fourth"})
    real("lock", "--update")
    ends = ["--good", "good.lock", "--bad", real.lock_path()]
    found = real("bisect", real.name, "--json", *ends, "--", "grep", "one", "/opt/seen/csrc/kernel.c")
    assert [commit["id"] for commit in found.json["commits"]] == [bad]
    assert found.json["builds"] > 2 and found.stderr.count("building tool.compile") == 1


def test_a_failed_stage_says_what_it_saw_and_opens_a_shell_with_only_that(real):
    dockerfile = "FROM base AS compile\nCOPY --from=src . /src\nRUN cat /src/main.py\nFROM base\n"
    track(real, dockerfile=dockerfile)
    said = real("build", real.name, expect=1).stderr
    assert "tool.Dockerfile:3" in said and "sees only `compile-paths`: csrc" in said
    command = [*COMMAND, "-C", real.root, "build", real.name, "--shell", "tool"]
    shell = run_program(command, real.env, input="ls -A /src\n")
    assert shell.stdout.split() == ["csrc"]


@pytest.mark.parametrize(
    ("paths", "dockerfile", "said"),
    [
        (["csrc"], "FROM base\n", "needs one stage named compile"),
        (["csrc"], "FROM base AS compile\n", "and a stage after it"),
        (["csrc"], "FROM base AS compile\nFROM compile\n", "tool.Dockerfile:2: no stage can start from compile"),
        (["csrc"], "# imagebuilder: generic\nFROM base\n", "cannot divide the generic Dockerfile"),
        (["src"], SHOW_ALL, "names no file of its source"),
        (["../csrc"], SHOW_ALL, "is not a path inside the source"),
        (["!*.py"], SHOW_ALL, "is not a path or a pattern"),
    ],
)
def test_lock_refuses_what_cannot_work(tiny, paths, dockerfile, said):
    track(tiny, paths, dockerfile=dockerfile)
    assert said in tiny("lock", expect=2).stderr


@pytest.mark.heavy
def test_a_real_package_is_compiled_for_a_change_to_c_and_not_for_one_to_python(tmp_path, unique_name, compiler_base):
    project = Scratch(tmp_path, unique_name("app"), compiler_base)
    repo = project.repo("tool")
    unpack_sdist("markupsafe", "3.0.2", repo.path)
    repo.commit()
    paths = ["setup.py", "src/markupsafe/*.c"]
    more = 'imports = ["markupsafe._speedups"]\n'
    track(project, paths, more, SETUPTOOLS, repo)
    project.use_the_real_index()
    assert compiles(project)
    ask = "python3 -c 'import markupsafe as m; print(m.escape(\"<\"), m._escape_inner.__module__, m.EDIT)'"

    python = repo.path / "src/markupsafe/__init__.py"
    python.write_text(f"{python.read_text()}EDIT = 1\n")
    assert not compiles(project, "--source", f"tool={repo.path}", update=False)
    assert "gcc" not in (project.store / f"logs/{project.name}/tool.log").read_text()
    assert inside(project, ask, "working-tree") == ["&lt;", "markupsafe._speedups", "1"]

    c = repo.path / "src/markupsafe/_speedups.c"
    c.write_text(c.read_text().replace("'l'", "'L'"))
    assert compiles(project, "--source", f"tool={repo.path}", update=False)
    repo.commit()
    assert not compiles(project)  # The working tree's build had the very same files.
    assert inside(project, ask)[0] == "&Lt;"
    project.close()
