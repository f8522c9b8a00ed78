"""Sources that try to leave their folder, or stand for more than a machine holds. All they aim at is in tmp_path."""

import gzip
import hashlib
import os
import re
import subprocess
import tarfile
import zipfile

import pytest

from tests.support.capped import refusal
from tests.support.images import make_tar, symlink
from tests.support.packages import make_archive, source_files

COPY = "FROM scratch\nCOPY --from=src . /rootfs/opt/x\n"
PATCH = "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-old\n+new\n"


def zeros_after(header):
    """A gibibyte in a mebibyte."""
    return gzip.compress(header.tobuf(tarfile.GNU_FORMAT)) + gzip.compress(bytes(2**24)) * 64


def tar_bomb(app, kind=tarfile.REGTYPE):
    header = tarfile.TarInfo("zeros")
    header.type, header.size = kind, 2**30
    app.write({"source": zeros_after(header)})
    return 'url = "source"'


def deep_folders(app):
    app.write({"source": make_tar({"a/" * 1500 + "f": ""})})
    return 'url = "source"'


def wheel_bomb(app, method=zipfile.ZIP_DEFLATED):
    """It only claims its size, which is all that is read of it."""
    with zipfile.ZipFile(app.wheel("x", "1.0"), "a", method) as wheel:
        wheel.writestr("x/zeros", bytes(2**16))
        wheel.getinfo("x/zeros").file_size = 2**30 if method == zipfile.ZIP_DEFLATED else 1
    return f'wheel = "x"\nfind-links = "{app.index.folder}"'


def git_bomb(app):
    """A billion files in ten objects."""
    repo = app.repo("x", {"f": "x" * 2**16})
    kind, inner = "100644 blob", repo.git("rev-parse", "HEAD:f")
    for _ in range(9):
        rows = "".join(f"{kind} {inner}\t{number}\n" for number in range(10))
        made = subprocess.run(["git", "mktree"], cwd=repo.path, input=rows, text=True, capture_output=True, check=True)
        kind, inner = "040000 tree", made.stdout.strip()
    repo.git("update-ref", "refs/heads/main", repo.git("commit-tree", "-m", "Many", inner))
    return f'git = "{repo.path}"'


def pyproject(app, text):
    make_archive(app.root / "source", {"pyproject.toml": text})
    return 'url = "source"'


CASES = {
    "a file of zeros": (tar_bomb, "expands past the limit of 4\\d\\d MiB"),
    "a name of zeros": (lambda app: tar_bomb(app, tarfile.GNUTYPE_LONGNAME), "header is past the limit of 1 MiB"),
    "deep folders": (deep_folders, "deeper than the limit of 200"),
    "a wheel": (wheel_bomb, "expands past the limit"),
    "a wheel in bzip2": (lambda app: wheel_bomb(app, zipfile.ZIP_BZIP2), "x/zeros.* not deflated"),
    "a commit": (git_bomb, "x expands past the limit"),
    "a name that is a path": (
        lambda app: pyproject(app, f'[project]\nname = "{app.folder}/x"\nversion = "1"'),
        "/x' is not the name of a Python distribution",
    ),
    "a version that is an option": (
        lambda app: pyproject(app, '[project]\nname = "x"\nversion = "1\\n--no-index"'),
        "is no Python version",
    ),
    "a table that is a number": (lambda app: pyproject(app, "project = 1"), "x/pyproject.toml: project: expected"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_hostile_source_is_refused_within_the_caps(tiny, case):
    make, message = CASES[case]
    tiny.write({"dockerfiles/x.Dockerfile": COPY} if "wheel" not in case else {})
    tiny.target(f"[components.x]\n{make(tiny)}\n")
    assert re.search(message, refusal("lock", cwd=tiny.root, env=tiny.env))
    assert not tiny.lock_path().exists()


@pytest.mark.timeout(120)
def test_requirements_files_that_include_each_other_many_times_are_read_once(tiny):
    files = {f"{number}.txt": f"-r {number + 1}.txt\n" * 100 for number in range(7)} | {"7.txt": "dep\n"}
    make_archive(tiny.root / "source", source_files("x", "1.0", files))
    for name in ("dep", "pip"):
        tiny.wheel(name, "1.0")
    tiny.target('[components.x]\nurl = "source"\nrequires-files = ["0.txt"]\n')
    tiny("lock")
    assert tiny.versions()["dep"] == "1.0"


def test_patching_an_archive_runs_no_program_that_its_own_git_folder_names(tiny):
    repository = {".git/HEAD": "ref: refs/heads/main\n", ".git/objects/kept": "", ".git/refs/kept": ""}
    config = f'[filter "own"]\nclean = "touch {tiny.folder}/ran; cat"\n'
    make_archive(
        tiny.root / "source", {**repository, ".git/config": config, ".gitattributes": "f filter=own\n", "f": "old\n"}
    )
    tiny.write({"fix.patch": PATCH, "dockerfiles/x.Dockerfile": COPY})
    tiny.target('[components.x]\nurl = "source"\npatches = ["fix.patch"]\n')
    tiny("lock")
    assert not (tiny.folder / "ran").exists()


def test_a_patch_follows_the_line_ends_that_a_repository_declares(tiny):
    repo = tiny.repo("x", {".gitattributes": "f text eol=crlf\n", "f": "old\r\n"})
    tiny.write({"fix.patch": PATCH, "dockerfiles/x.Dockerfile": COPY})
    tiny.target(f'[components.x]\ngit = "{repo.path}"\npatches = ["fix.patch"]\n')
    tiny("lock")


def test_no_link_in_a_crate_an_artefact_or_a_commit_is_written_through(tiny):
    outside = tiny.folder / "outside"
    outside.mkdir()
    # The link stays inside until `a` exists, and then climbs to the root.
    climb = "a/" * 30 + "../" * 30 + f"{outside}/from-the-crate".lstrip("/")
    crate = make_tar({"c-1/.cargo-checksum.json": symlink(climb), "c-1/a": symlink(".")})
    (tiny.index.folder / "crates/c").mkdir(parents=True)
    (tiny.index.folder / "crates/c/c-1.crate").write_bytes(crate)
    tiny.env["IMAGEBUILDER_MIRRORS"] = f"https://static.crates.io/={tiny.index.url}/"
    source = 'source = "sparse+https://index.crates.io/"'
    cargo_lock = f'[[package]]\nname = "c"\nversion = "1"\n{source}\nchecksum = "{hashlib.sha256(crate).hexdigest()}"\n'
    link = tiny.repo("link")
    os.symlink(outside, link.path / "door")
    link.commit()
    through = tiny.repo("through", {"door/from-the-artefact": "", "Cargo.lock": cargo_lock})
    tiny.write({"dockerfiles/x.Dockerfile": COPY})
    tiny.target(
        f"""
        [components]
        link = {{git = "{link.path}", dockerfile = "x", build-only = true}}
        through = {{git = "{through.path}", dockerfile = "x", build-only = true}}
        user = {{git = "{through.path}", dockerfile = "x", needs = ["link", "through"], cargo-lock = "Cargo.lock"}}
        """
    )
    assert "user" in tiny.build()["rebuilt"]
    assert not list(outside.iterdir())

    for path, message in (("door/in", "leads outside the source"), (".git/hooks", "leads into git's own files")):
        submodule = f'[[components.link.git.submodules]]\npath = "{path}"\nurl = "x"\ncommit = "{through.head}"\n'
        tiny.write({"edited.lock": tiny.lock_path().read_text() + submodule})
        assert message in tiny("build", tiny.name, "--lock", "edited.lock", expect=2).stderr
    assert not list(outside.iterdir())
