import contextlib
import os
import subprocess
import sys
import time

import msgspec
import pytest

from imagebuilder.common.digests import digest_of
from imagebuilder.model.artefact_keys import component_keys
from imagebuilder.model.lock import BasePin, BuildPin, ComponentPin, GitPin, Lock, PackagePin, ProjectFile
from imagebuilder.model.lock_file import read_lock, write_lock
from imagebuilder.prune import DAY, prune
from imagebuilder.store.artefacts import ARTEFACTS, Artefact, keep_artefact
from imagebuilder.store.records import COMMIT_PACKS, Record
from imagebuilder.store.roots import register_root
from imagebuilder.store.store import Store
from tests.support.cli import imagebuilder


@pytest.fixture
def store(private_home):
    with contextlib.closing(Store(private_home / "store")) as opened:
        yield opened


def locked(store, place, version):
    """Writes and registers a lock, and returns the files in the store that it needs."""
    blobs = {name: store.add(f"{name} {version}".encode()) for name in ("base", "wheel", "pack", "patch", "patched")}
    commit = digest_of(version.encode())[7:47]
    COMMIT_PACKS.remember(store, commit, blobs["pack"])
    component = ComponentPin(
        source_checksum=digest_of(b""),
        kind="git",
        git=GitPin(url="repo", commit=commit),
        patches=[ProjectFile("a.patch", blobs["patch"])],
        patched_files={"/a.py": blobs["patched"]},
    )
    lock = Lock(
        format=1,
        target="app",
        target_checksum=digest_of(b""),
        hardware="cpu",
        platform="linux/amd64",
        pending=["the rest"],
        base=BasePin(reference="base", id=blobs["base"]),
        components={"tool": component},
        packages=[PackagePin(name="dep", sha256=blobs["wheel"])],
    )
    place.unlink(missing_ok=True)
    write_lock(place, lock)
    register_root(store, lock, place)
    return [*map(store.blob_path, blobs.values()), COMMIT_PACKS.path(store, commit)]


def age(store, days, *paths):
    store.close()
    for path in paths or store.root.rglob("*"):
        os.utime(path, (time.time() - days * DAY,) * 2)


def surviving(paths):
    return sum(path.exists() for path in paths) / len(paths)


def test_a_lock_keeps_its_inputs_for_as_long_as_a_file_holds_it(store, tmp_path):
    place = tmp_path / "a project é/locks/app.lock"
    old, copied = locked(store, place, "1"), locked(store, place, "2")
    place.with_name("good.lock").write_bytes(place.read_bytes().replace(b"\n", b"\r\n"))
    current = locked(store, place, "3")

    age(store, 29)
    prune(store.root, max_bytes=0)
    assert list(map(surviving, (old, copied, current))) == [1, 1, 1]
    age(store, 400)
    prune(store.root, max_bytes=0)
    assert list(map(surviving, (old, copied, current))) == [0, 1, 1]

    # Moved, or on a disk that is not mounted: the time of grace starts from when it was last seen.
    place.parent.rename(tmp_path / "moved")
    prune(store.root, max_bytes=0)
    assert list(map(surviving, (copied, current))) == [1, 1]
    age(store, 31)
    prune(store.root, max_bytes=0, locks_folder=tmp_path / "moved")
    assert list(map(surviving, (copied, current))) == [1, 1]
    age(store, 31)
    prune(store.root, max_bytes=0)
    assert [path.name for path in store.root.rglob("*") if path.is_file()] == ["prune.lock"]


def test_a_lock_in_the_middle_of_a_merge_keeps_both_sides(store, tmp_path):
    place = tmp_path / "app.lock"
    ours, first = locked(store, place, "1"), place.read_text()
    theirs = locked(store, place, "2")
    place.write_text(f"<<<<<<< ours\n{first}=======\n{place.read_text()}>>>>>>> theirs\n")
    age(store, 400)
    prune(store.root, max_bytes=0)
    assert surviving(ours + theirs) == 1


@pytest.mark.parametrize("in_a_merge", [False, True])
def test_what_was_built_with_a_network_stays_while_its_lock_is_in_use(store, tmp_path, in_a_merge):
    place = tmp_path / "app.lock"
    locked(store, place, "1")
    lock, files = read_lock(place), {}
    for name, network in (("online", "it downloads kernels"), ("offline", None)):
        build = BuildPin(dockerfile=ProjectFile("Dockerfile", digest_of(b"")), network=network)
        lock.components[name] = msgspec.structs.replace(lock.components["tool"], build=build)
        artefact = Artefact(key=component_keys(lock)[name], rootfs=store.add(name.encode()))
        keep_artefact(store, artefact)
        files[name] = [ARTEFACTS.path(store, artefact.key), store.blob_path(artefact.rootfs)]
    write_lock(place, lock)
    register_root(store, lock, place)
    if in_a_merge:
        place.write_text(f"<<<<<<< ours\n{place.read_text()}=======\n>>>>>>> theirs\n")

    age(store, 31)
    imagebuilder("prune", cwd=tmp_path)
    assert (surviving(files["online"]), surviving(files["offline"])) == (1, 0)
    prune(store.root, max_bytes=0)
    assert surviving(files["online"]) == 1
    place.unlink()
    age(store, 31)
    prune(store.root, max_age=30 * DAY)
    assert surviving(files["online"]) == 0


def test_nothing_expires_while_a_lock_cannot_be_read(store, tmp_path):
    needed = locked(store, tmp_path / "app.lock", "1")
    (tmp_path / "app.lock").unlink()
    (tmp_path / "app.lock").symlink_to("app.lock")
    age(store, 400)
    assert prune(store.root, max_bytes=0).unreadable == [tmp_path / "app.lock"]
    assert surviving(needed) == 1


def test_by_age_and_by_size_the_least_recently_used_goes_first(store):
    blobs = [store.blob_path(store.add(bytes([number]) * 1000)) for number in range(4)]
    for days, path in zip((50, 20, 10, 0), blobs, strict=True):
        age(store, days, path)

    before = {path: path.stat().st_mtime_ns for path in store.root.rglob("*") if path.is_file()}
    assert "would free 4.0 kB" in imagebuilder("prune", "--max-size", "0", "--dry-run").stdout
    assert {path: path.stat().st_mtime_ns for path in before} == before
    assert [item["path"] for item in imagebuilder("prune", "--json").json["removed"]] == [str(blobs[0])]
    assert [item.path for item in prune(store.root, max_age=14 * DAY, dry_run=True).removed] == [blobs[1]]
    assert [item.path for item in prune(store.root, max_bytes=1999).removed] == blobs[1:3]
    assert [path.exists() for path in blobs] == [False, False, False, True]


def test_a_lease_lasts_until_its_command_dies(store):
    used, unused = store.add(b"used"), store.add(b"unused")
    store.close()
    script = f"""
import pathlib, time
from imagebuilder.store.store import Store
store = Store(pathlib.Path({str(store.root)!r}))
with store.scratch() as folder:
    print(store.has({used!r}), flush=True)
    time.sleep(60)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline() == b"True\n"
            assert [item.path for item in prune(store.root, max_bytes=0).removed] == [store.blob_path(unused)]
        finally:
            child.kill()
    assert sorted(item.kind for item in prune(store.root, max_bytes=0).removed) == ["blobs", "work"]
    assert list((store.root / "work").iterdir()) == []


def test_another_hosts_command_is_not_taken_for_dead_because_its_lock_does_not_show(store, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("platform.node", lambda: "another-node")
        elsewhere.setattr("fcntl.flock", lambda *_: None)
        store.close()
        store.add(b"used")
    assert prune(store.root, max_bytes=0).removed == []
    [lease] = store.root.glob("work/*/lease")
    os.utime(lease, (0, 0))
    assert sorted(item.kind for item in prune(store.root, max_bytes=0).removed) == ["blobs", "work"]


def test_caches_go_and_files_that_are_not_the_stores_stay(store):
    Record("examinations", int).remember(store, "key", 1)
    ours = [f"index/{'a' * 64}.1", f"history/{'b' * 32}/HEAD", "logs/app/tool.log", "roots/.c.0.partial"]
    theirs = ["blobs/notes.txt", "work/2024-projects/thesis.tex", "logs/mine.log", "history/diary", "photo.jpg"]
    for path in (store.root / name for name in ours + theirs):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x")
    age(store, 400)
    prune(store.root, max_age=DAY)
    left = {str(path.relative_to(store.root)) for path in store.root.rglob("*") if path.is_file()}
    assert left == {*theirs, "prune.lock"}


@pytest.mark.parametrize("options", [("--max-size", "200"), ("--older-than", "3m"), ("--max-size", "-1GB")])
def test_an_amount_needs_a_known_unit(options):
    assert "a number and a unit" in imagebuilder("prune", *options, expect=2).stderr
