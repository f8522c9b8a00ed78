"""A version that is counted from a fork's old tags is stated nowhere as a fact."""

import subprocess

import pytest
import tomli_w

from tests.support.engine import docker
from tests.support.packages import BACKEND, source_files
from tests.support.projects import errors

DAY = 24 * 3600
PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
[project]
name = "engine"
dynamic = ["version"]
[tool.setuptools_scm]
"""
# As setuptools-scm does, with no download.
TAKES_THE_VERSION = BACKEND.replace(
    "    stem =", '    project["version"] = os.environ["SETUPTOOLS_SCM_PRETEND_VERSION"]\n    stem ='
)


def fork(project, *, tag="v0.16.0rc1", commits, days=0, settings=""):
    """A repository with so many commits after its tag, the last of them so many days later."""
    files = source_files("engine", "0") | {"pyproject.toml": PYPROJECT + settings, "backend.py": TAKES_THE_VERSION}
    repo = project.repo("engine", files)
    if tag:
        repo.tag(tag, annotated=True)
    time = int(repo.git("log", "--format=%ct")) + days * DAY
    commit = f"commit refs/heads/main\ncommitter Test <test@example.com> {time} +0000\ndata 0\n"
    stream = f"{commit}from {repo.head}\n" + commit * (commits - 1)
    subprocess.run(["git", "fast-import", "--quiet"], cwd=repo.path, input=stream, text=True, check=True)
    project.target(f'[components.engine]\ngit = "{repo.path}"\nref = "{repo.head}"\n')
    return repo


def requiring(project, wanted, expect=0):
    recipe = f"target: {project.name}\nrequires: {{engine: '{wanted}'}}\nbenchmark: {{command: ['true']}}\n"
    project.write({"recipes/bench.yaml": recipe})
    return project("run", "bench", "--dry-run", expect=expect)


@pytest.mark.parametrize(
    ("history", "version", "why"),
    [
        ({"commits": 500, "days": 60}, "0.16.0rc2.dev500+g{}", None),
        ({"commits": 501}, "0.16.0rc2.dev501+guess.g{}", "is 501 commits past its last tag, v0.16.0rc1"),
        ({"commits": 2, "days": 61}, "0.16.0rc2.dev2+guess.g{}", "is 61 days newer than its last tag"),
        ({"commits": 2, "tag": None}, "0.1.dev3+guess.g{}", "has no version tag"),
        ({"commits": 501, "settings": 'local_scheme = "no-local-version"'}, "0.16.0rc2.dev501+guess", "501 commits"),
    ],
)
def test_a_count_from_a_far_tag_is_marked(real, history, version, why):
    repo = fork(real, **history)
    said = real("lock").stderr
    assert real.versions()["engine"] == version.format(repo.head[:9])
    assert why in said if why else "guess" not in said


def test_a_slow_project_that_tagged_a_later_release_is_believed(real):
    repo = fork(real, commits=2, days=200)
    pinned = repo.head
    repo.commit()
    repo.tag("v0.16.0")
    real("lock")
    assert real.versions()["engine"] == f"0.16.0rc2.dev2+g{pinned[:9]}"


def test_a_stated_version_settles_it(real):
    repo = fork(real, commits=600)
    real("lock")
    real.target(f'[components.engine]\ngit = "{repo.path}"\nref = "{repo.head}"\nversion = "0.27.0.dev0"\n')
    assert "guess" not in real("lock").stderr
    requiring(real, ">=0.26,<0.28")


@pytest.mark.parametrize("mark", ["+guess.g", "+g"], ids=["new lock", "lock of release 0.1.0"])
def test_a_guess_is_no_fact_in_versions_txt_requires_or_a_report(real, derive_image, mark):
    repo = fork(real, commits=600)
    real("lock")
    real.lock_path().write_text(tomli_w.dumps(real.lock()).replace("+guess.g", mark))
    version = f"0.16.0rc2.dev600{mark}{repo.head[:9]}"

    image = real.build("--locked")["tag"]

    lines = docker("run", "--rm", "--network=none", image, "cat", "/app/versions.txt").split()
    assert [line for line in lines if "0.16" in line] == [f"ENGINE_VERSION_GUESS={version}"]
    for wanted in ("<0.20", "==0.16.*", ">=0.26", "!=0.27.0"):
        assert "cannot say" in requiring(real, wanted, expect=1).stderr
    requiring(real, ">=0.15")
    requiring(real, repo.head[:12])
    real("run", "bench")
    real("report", "--html", real.folder / "page.html")
    page = (real.folder / "page.html").read_text()
    assert repo.head[:12] in page and "0.16.0" not in page

    if mark == "+g":
        as_released = derive_image(image, "RUN sed -i s/_VERSION_GUESS=/_VERSION=/ /app/versions.txt")
        real.verify(as_released)
    else:
        claiming = derive_image(image, "RUN echo ENGINE_VERSION=0.27.0 >> /app/versions.txt")
        assert errors(real.verify(claiming, expect=1), "manifest")
