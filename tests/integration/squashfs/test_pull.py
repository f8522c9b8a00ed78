"""`pull`, where `enroot import` stood."""

import errno
import fcntl
import os
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from imagebuilder.common.progress import Progress
from imagebuilder.model.enroot_uri import EnrootUri
from imagebuilder.squashfs.pull import pull
from imagebuilder.squashfs.writing import only_writer
from imagebuilder.store.workspace import Workspace
from tests.integration.squashfs.upstream import SITE, enroot_import, repacked, upstream
from tests.support.cli import COMMAND, imagebuilder
from tests.support.engine import run_program
from tests.support.images import TinyImage
from tests.support.mock_registry import MockRegistry

NO_DOCKER = {"DOCKER_HOST": "unix:///nonexistent"}
ADVICE = Path(__file__).parents[3] / "docs/upstream.md"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shared/image.sqsh"


def pinned(hub):
    return f"{hub.address}/team/image@{hub.tags['v1']}"


def outcome(ref, path, *options):
    return imagebuilder("pull", ref, "-o", path, "--json", *options, env=NO_DOCKER).json["outcome"]


def cat(path, member):
    return run_program(["unsquashfs", "-cat", path, member]).stdout


def layers_sent(hub):
    layers = [name for name, blob in hub.blobs.items() if blob.startswith(b"\x1f\x8b")]
    return sum(request.path.endswith(tuple(layers)) for request in hub.requests)


def test_the_file_is_what_enroot_would_make_and_each_layer_comes_once(hub, path, tmp_path):
    assert imagebuilder("pull", "-o", path, hub.ref, env=NO_DOCKER).stdout == f"{pinned(hub)}\n"
    assert layers_sent(hub) == 2
    theirs = enroot_import(hub, "v1", tmp_path / "enroot.sqsh")
    for name in ("rc", "rc.local", "environment", "fstab"):
        assert cat(path, f"etc/{name}") == cat(theirs, f"etc/{name}")

    def listing(squashfs):
        lines = run_program(["unsquashfs", "-lln", "-d", "", squashfs]).stdout.splitlines()
        # enroot loses the mode of the working folder's parents.
        return {(line.split()[0], *line.split()[5:]) for line in lines[1:] if not line.endswith(" /tmp")}

    assert listing(path) == listing(theirs)


def test_it_is_kept_only_while_it_is_whole_and_of_that_image(hub, path):
    assert outcome(hub.ref, path) == "written"
    hub.requests.clear()
    assert outcome(hub.ref, path) == "kept"
    os.utime(path)
    assert outcome(hub.ref, path) == "kept" and not layers_sent(hub)

    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"secret", b"secreT"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert outcome(hub.ref, path) == "written" and cat(path, "etc/shadow") == "secret"
    os.truncate(path, 200)
    assert outcome(hub.ref, path) == "written"

    hub.add("v1", upstream({"/hidden/new": "moved"}))
    assert outcome(hub.ref, path) == "written" and cat(path, "hidden/new") == "moved"


def test_enroots_file_is_kept_unless_it_was_patched(hub, tmp_path):
    theirs = enroot_import(hub, "v1", tmp_path / "enroot.sqsh")
    patched = repacked(theirs, f"printf A > .{SITE}/vllm/a.py")
    assert outcome(hub.ref, theirs) == "kept"
    assert "vllm/a.py differs" in imagebuilder("pull", hub.ref, "-o", patched).stderr
    assert cat(patched, f"{SITE}/vllm/a.py") == "a"


def test_a_failure_leaves_the_old_file_and_prints_no_reference(hub, path):
    outcome(hub.ref, path)
    old = path.read_bytes()
    image = upstream({"/more": "x"})
    hub.add("v1", image)
    hub.blobs[next(name for name, blob in image.blobs.items() if blob == image.layer_blobs[1])] = b"other bytes"
    assert imagebuilder("pull", hub.ref, "-o", path, expect=3).stdout == ""
    assert path.read_bytes() == old and not list(path.parent.glob("*.partial"))
    notes = path.with_name("notes.txt")
    notes.write_text("mine")
    assert "is not a squashfs" in imagebuilder("pull", hub.ref, "-o", notes, expect=2).stderr


def test_an_index_is_pinned_whole_and_the_file_is_of_one_platform(hub, path):
    images = [TinyImage([{"/cpu": name}], platform=f"linux/{name}") for name in ("amd64", "arm64")]
    hub.add("v1", *images)
    assert imagebuilder("pull", hub.ref).stdout == f"{pinned(hub)}\n"
    assert imagebuilder("pull", hub.ref, "-o", path, "-a", "aarch64").stdout == f"{pinned(hub)}\n"
    assert cat(path, "cpu") == "arm64"
    assert outcome(hub.ref, path, "--platform", "linux/amd64") == "written"
    imagebuilder("pull", hub.add("arm", images[1]), "-o", path, "--platform", "linux/amd64", expect=1)


def test_a_folder_is_not_taken_for_the_files_name(hub, tmp_path):
    assert "names a folder" in imagebuilder("pull", hub.ref, "-o", f"{tmp_path}/new/", expect=2).stderr
    assert not (tmp_path / "new").exists()


def test_twenty_jobs_write_it_once(hub, path, tmp_path):
    def job(number):
        env = {**os.environ, "IMAGEBUILDER_CACHE": str(tmp_path / f"node-{number % 4}")}
        return subprocess.Popen([*COMMAND, "pull", hub.ref, "-o", path], env=env, stdout=subprocess.PIPE, text=True)

    jobs = [job(number) for number in range(20)]
    assert {(job.communicate()[0], job.returncode) for job in jobs} == {(f"{pinned(hub)}\n", 0)}
    assert layers_sent(hub) == 2
    imagebuilder("diff", hub.ref, path)


def test_jobs_on_a_file_system_with_no_locks_all_end_with_a_whole_file(hub, path, monkeypatch):
    real = fcntl.flock
    all_have_come = threading.Barrier(4, timeout=60)

    def flock(file, mode):
        if str(getattr(file, "name", "")).startswith(str(path.parent)):
            all_have_come.wait()
            raise OSError(errno.ENOLCK, "no locks")
        real(file, mode)

    def job(_):
        with Workspace.open() as workspace:
            return pull(workspace, EnrootUri.parse(hub.ref), "linux/amd64", path).image_id

    monkeypatch.setattr(fcntl, "flock", flock)
    assert set(ThreadPoolExecutor(4).map(job, range(4))) == {upstream().id}
    assert outcome(hub.ref, path) == "kept"
    imagebuilder("diff", hub.ref, path)


def test_another_nodes_partial_file_goes_only_once_it_is_old(path):
    path.parent.mkdir()
    live, dead = (path.with_name(f".{path.name}.othernode{number}.partial") for number in (1, 2))
    live.touch()
    dead.touch()
    os.utime(dead, (0, 0))
    with only_writer(path, Progress()):
        assert live.exists() and not dead.exists()


@pytest.mark.parametrize(("scheme", "password"), [("Bearer", "s3cret"), ("Basic", "$(echo s3${REST})")])
def test_enroots_credentials_are_used(tmp_path, path, scheme, password):
    lines = ["# a comment", "machine 127.0.0.1 login other password wrong", "machine 127.0.0.1 login $oauthtoken"]
    (tmp_path / ".credentials").write_text("\n".join(lines) + f" password {password}\n")
    env = {"ENROOT_CONFIG_PATH": tmp_path, "REST": "cret"}
    with MockRegistry(login="$oauthtoken:s3cret", scheme=scheme) as registry:
        registry.add("v1", upstream())
        ref = f"docker://$oauthtoken@{registry.address}#team/image:v1"
        assert imagebuilder("pull", ref, "-o", path, env=env).stdout == f"{pinned(registry)}\n"
        refused = imagebuilder("pull", ref.replace("$oauthtoken", "nobody"), env=env, expect=3)
        assert ".credentials" in refused.stderr and "s3cret" not in refused.text


def test_the_lines_that_we_advise_work_in_a_launcher(hub, path, tmp_path):
    """Launchers run the import within `bash -c "…"`, and give IMAGE in either spelling."""
    added = re.findall(r"^\+(.*imagebuilder.*)", ADVICE.read_text(), re.MULTILINE)
    [for_enroot] = [line for line in added if "SQUASH_FILE" in line]
    [for_docker] = [line for line in added if line.strip().startswith("IMAGE=")]
    script = f'imagebuilder() {{ {" ".join(COMMAND)} "$@"; }}; export -f imagebuilder\n'
    script += f'bash -c "{for_enroot}"\n{for_docker}\necho "$IMAGE"'
    image = f"IMAGE={hub.address}#team/image:v1"
    done = run_program(["env", image, f"SQUASH_FILE={path}", "bash", "-c", script])
    assert done.stdout.split() == [pinned(hub)] * 2
    assert cat(path, "hidden/new") == "new"
