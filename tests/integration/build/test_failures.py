"""What a user gets from builds that fail."""

import os
import pty
import re
import shutil
import subprocess

import pytest

from tests.support.cli import COMMAND
from tests.support.engine import docker
from tests.support.packages import source_files

COPY = "FROM scratch\nCOPY --from=src data /rootfs/opt/{name}\n"
SETUPTOOLS = '[build-system]\nrequires = ["setuptools"]\n[project]\nname = "{name}"\nversion = "1.0"\n'


def components(project, tables):
    """Each is given as its Dockerfile, its files and the rest of its table."""
    body = ""
    for name, (dockerfile, files, more) in tables.items():
        if dockerfile:
            project.write({f"dockerfiles/{name}.Dockerfile": dockerfile})
        body += f'[components.{name}]\ngit = "{project.repo(name, files).path}"\n{more}\n'
    project.target(body)


def failures(outcome):
    return {failure["component"]: failure for failure in outcome.json["targets"][0]["failures"]}


def test_all_that_can_be_known_is_listed_before_anything_is_built(real):
    data = {"data": "x"}
    native = "from setuptools import Extension, setup\nsetup(ext_modules=[Extension('n', ['n.c']%s)])"
    components(
        real,
        {
            "good": (COPY.format(name="good"), data, ""),
            "careful": ("FROM base AS unused\nRUN cmake .\nFROM base\nRUN cmake . || true\n", data, ""),
            "optional": (
                None,
                {"pyproject.toml": SETUPTOOLS.format(name="optional"), "setup.py": native % ", optional=True"},
                "",
            ),
            "native": (None, {"pyproject.toml": SETUPTOOLS.format(name="native"), "setup.py": native % ""}, ""),
            "tool": ("FROM base\nRUN <<END\nset -e\ncd /tmp\ncmake -B build\ntrue\nEND\n", data, ""),
            "newer": (None, {"pyproject.toml": SETUPTOOLS.format(name="newer") + 'requires-python = ">=3.99"'}, ""),
            "typo": ("FROM base\nRUM true\n", data, ""),
            "absent": (COPY.format(name="absent"), {"other": "x"}, ""),
        },
    )
    outcome = real("build", real.name, "--json", expect=2)
    found = failures(outcome)
    assert found.keys() == {"native", "newer", "tool", "typo", "absent"}
    assert (
        'build-apt = ["build-essential"]' in found["native"]["hint"]
        and 'build-apt = ["cmake"]' in found["tool"]["hint"]
    )
    assert (
        "dockerfiles/typo.Dockerfile:2: RUM" in found["typo"]["message"] and "copies data" in found["absent"]["message"]
    )
    assert "building" not in outcome.stderr and "5 failures: " in outcome.stderr


def test_all_patches_that_do_not_apply_are_listed_together_when_the_build_locks(tiny):
    tiny.write({"fix.patch": "--- a/data\n+++ b/data\n@@ -1 +1 @@\n-x\n+y\n"})
    components(tiny, {name: (COPY.format(name=name), {"data": name}, 'patches = ["fix.patch"]') for name in "ab"})
    found = failures(tiny("build", tiny.name, "--json", expect=1))
    assert found.keys() == {"a", "b"} and "a patch of b, does not apply" in found["b"]["message"]


def test_all_sources_that_have_gone_are_listed_together(tiny):
    tiny.target(f"packages = {[tiny.wheel(name, '1.0').name.partition('-')[0] for name in ('one', 'two')]}")
    tiny("lock")
    shutil.rmtree(tiny.store)
    for wheel in tiny.index.folder.glob("*.whl"):
        wheel.unlink()
    said = tiny("build", tiny.name, expect=3).stderr
    assert "one-1.0" in said and "two-1.0" in said


def test_working_trees_whose_patches_or_subdirs_do_not_fit_are_listed_together(tiny):
    tiny.write({"fix.patch": "--- a/data\n+++ b/data\n@@ -1 +1 @@\n-x\n+y\n"})
    tables = {"patched": ({"data": "x\n"}, 'patches = ["fix.patch"]'), "nested": ({"in/data": "x"}, 'subdir = "in"')}
    components(tiny, {name: (COPY.format(name=name), *rest) for name, rest in tables.items()})
    other = tiny.repo("other", {"data": "z\n"}).path
    found = failures(
        tiny("build", tiny.name, "--json", f"--source=patched={other}", f"--source=nested={other}", expect=2)
    )
    assert "does not apply" in found["patched"]["message"] and "in, the subdir of nested" in found["nested"]["message"]


def test_short_builds_go_first_and_a_failure_stops_only_those_that_need_it(real):
    kernels = {f"k{number}.hip": "" for number in range(3)}
    components(
        real,
        {
            "a-long": (COPY.format(name="long"), {"data": "x", **kernels}, "memory-per-job = 4000"),
            "b-bad": ("FROM base\nRUN echo 'x.c:1:2: error: first' && false\n", {"x.cpp": ""}, ""),
            "c-after": (COPY.format(name="after"), {"data": "y"}, 'needs = ["b-bad"]'),
            "d-worse": ("FROM base\n\nRUN exit 3\n", {"x.c": ""}, ""),
        },
    )
    outcome = real("build", real.name, "--json", expect=1)
    assert re.findall(r"(?m)^building (\S+)$", outcome.stderr) == ["d-worse", "b-bad", "a-long"]
    found = failures(outcome)
    assert {name: failure["blocks"] for name, failure in found.items()} == {"b-bad": ["c-after"], "d-worse": []}
    assert "at dockerfiles/d-worse.Dockerfile:3" in found["d-worse"]["message"]
    assert outcome.stderr.index("error: first") < outcome.stderr.index("building a-long")
    assert {step["name"] for step in real.build("--dry-run")["steps"] if step["action"] == "cached"} == {"a-long"}


def test_the_log_is_whole_and_the_error_is_shown_from_its_middle(real):
    loud = "seq -f 'line %060g' 1 50000; echo 'k.cu:7:1: error: the cause' >&2; seq -f 'after %060g' 1 6000; exit 2"
    quick = '["sh", "-c", "seq -f \'quick %060g\' 1 20000; echo ' + os.urandom(4).hex() + '; sleep 600 &"]'
    components(real, {"loud": (f"FROM base\nUSER nobody\nRUN \\\n  {quick}\nRUN {loud}\n", {"a": ""}, "")})
    said = real("build", real.name, expect=1).stderr
    assert "| k.cu:7:1: error: the cause" in said and "at k.cu:7" in said and len(said) < 3000
    log = (real.store / "logs" / real.name / "loud.log").read_text()
    for word, count in (("quick", 20000), ("line", 50000), ("after", 6000)):
        assert [int(n) for n in re.findall(rf"(?m)^#\d+ \S+ {word} (\d+)$", log)] == list(range(1, count + 1))


FAILING = """\
FROM base
ARG NIC JOBS
COPY --from=src . /src
WORKDIR /src
SHELL ["/bin/bash", "-c"]
RUN --mount=from=inputs,target=/inputs <<'END'
echo partial > made
[[ -e fixed ]] && echo "$NIC now works"
END
RUN touch /later
"""


def shell(project, name, **streams):
    env = {key: str(value) for key, value in {**os.environ, **project.env}.items() if value is not None}
    return subprocess.Popen([*COMMAND, "build", project.name, "--shell", name], cwd=project.root, env=env, **streams)


def test_a_shell_opens_where_the_build_failed_with_piped_input_or_a_terminal(real):
    more = f'needs = ["lib"]\nbuild-args = {{NIC = "cx 7"}}\ninputs.extra.git = "{real.repo("extra", {"e": "input"}).path}"'
    lib = (COPY.format(name="lib"), {"data": "needed"}, "")
    components(
        real, {"x": (FAILING, {"file": "source"}, more), "lib": lib, "other": ("FROM base\nRUN false\n", {"a": ""}, "")}
    )

    piped = shell(real, "x", stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    typed = 'echo "$PWD $NIC $(cat file made /opt/lib /inputs/extra/e)"; ls /later; touch fixed; again; exit 7'
    seen, said = piped.communicate(typed)
    assert (piped.returncode, seen) == (7, "/src cx 7 sourcepartial\nneededinput\ncx 7 now works\n"), said
    assert "at dockerfiles/x.Dockerfile:6" in said and "building other" not in said

    # The step that the shell's build let fail must not count as done.
    assert failures(real("build", real.name, "--json", expect=1)).keys() == {"x", "other"}
    ours, theirs = pty.openpty()
    on_a_terminal = shell(real, "x", stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    screen = b""
    while b":/src#" not in screen:
        screen += os.read(ours, 4096)
    os.write(ours, b"test -t 0 && test -e made && exit 5\r")
    assert on_a_terminal.wait() == 5 and b"failed to build" not in screen
    os.close(ours)
    assert "builds no component 'y'" in real("build", real.name, "--shell", "y", expect=2).stderr


@pytest.mark.heavy
@pytest.mark.parametrize(
    "dockerfile",
    [
        "FROM base AS make\nRUN --mount=from=src,target=/src mkdir /rootfs && cp /src/a /rootfs\nFROM scratch\nCOPY --from=make / /\n",
        "FROM base\nRUN true\nCOPY --from=base /absent /\n",
        "FROM scratch\nCOPY --from=src a /rootfs/\n",
    ],
)
def test_a_shell_has_the_source_also_where_no_command_failed(real, dockerfile):
    components(real, {"x": (dockerfile, {"a": "source"}, "")})
    piped = shell(real, "x", stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert piped.communicate("cat /src/a")[0] == "source"


PATCHES = {
    "1.patch": "--- a/src/pkg/v.py\n+++ b/src/pkg/v.py\n@@ -1,2 +1,2 @@\n-A = 0\n+A = 1\n B = 0\n",
    "2.patch": "--- a/src/pkg/v.py\n+++ b/src/pkg/v.py\n@@ -1,2 +1,2 @@\n-A = 1\n+A = 2\n B = 0\n",
    "3.patch": "--- /dev/null\n+++ b/src/pkg/w.py\n@@ -0,0 +1 @@\n+C = 3\n",
}


def test_a_working_tree_reads_as_a_success_and_is_recorded_with_the_patches_it_has(real):
    real.write(PATCHES)
    more = f'patches = {list(PATCHES)}\nimports = ["pkg.v", "pkg.w"]'
    components(real, {"pkg": (None, source_files("pkg", "1.0", {"src/pkg/v.py": "A = 0\nB = 0\n"}), more)})
    tree = real.folder / "git/pkg"
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=tree, text=True).strip()
    (tree / "src/pkg/v.py").write_text("A = 2\nB = 0\n")
    (tree / "src/pkg/new.py").write_text("NEW = 1\n")
    (tree / "notes").write_text("private")
    status = subprocess.check_output(["git", "status", "--short"], cwd=tree)

    said = real("build", real.name, "--source", f"pkg={tree}").text
    assert not re.search("FAILED|REFUSED|error:|deferred", said), said
    assert f"pkg: from commit {head}, with 3 changed files" in said and "has 2.patch already" in said
    script = "python3 -c 'import pkg.v as v, pkg.w as w; print(v.A, w.C)'; cat /app/versions.txt /app/imagebuilder/parts/pkg.json"
    seen = docker("run", "--rm", f"{real.name}:working-tree", "sh", "-c", script)
    assert seen.startswith("2 3\n") and f"PKG_CHECKOUT={head}\nPKG_DIFF=" in seen and r"+NEW = 1\n" in seen
    assert "# new: 'notes' sha256:" in seen and "private" not in seen
    assert subprocess.check_output(["git", "status", "--short"], cwd=tree) == status

    (tree / "src/pkg/__init__.py").write_text("import absent\n")
    refused = real.build("--source", f"pkg={tree}", expect=1)
    assert refused["tag"] is None and any(
        "No module named 'absent'" in f["message"] for f in refused["verdict"]["findings"]
    )
    assert "+import absent" in refused["checkouts"]["pkg"]["diff"]
    docker("rmi", refused["image_id"], check=False)
