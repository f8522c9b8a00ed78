"""Sources that the real git-lfs has made, and fetches."""

import hashlib
import json
import shutil

import pytest
import tomli_w

from tests.support.engine import docker
from tests.support.git import Repo
from tests.support.packages import make_archive, make_wheel

TABLE, KERNEL = "a table of tuned sizes\n", "a compiled kernel\n"
ALL_DATA = "FROM scratch\nCOPY --from=src data /rootfs/data\n"


def sha256(text):
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def lfs_repo(scratch, name, files):
    repo = Repo(scratch.folder / "git" / name)
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "*.bin")
    repo.commit(files)
    return repo


def lose(repo, text):
    next(repo.path.glob(f".git/lfs/objects/*/*/{sha256(text)[7:]}")).unlink()


@pytest.fixture
def repo(tiny):
    tiny.write({"dockerfiles/lib.Dockerfile": ALL_DATA})
    repo = lfs_repo(tiny, "lib", {"data/tuned, é.bin": TABLE, "tests/big.bin": "never read"})
    tiny.target(f'[components.lib]\ngit = "{repo.path}"\n')
    return repo


def add(tiny, line):
    path = tiny.root / f"locks/{tiny.name}.toml"
    path.write_text(f"{path.read_text()}{line}\n")


def pinned(tiny):
    return tiny.lock()["components"]["lib"]["git"].get("lfs", {})


def in_image(tiny, path):
    container = docker("create", tiny.name)
    try:
        docker("cp", f"{container}:{path}", tiny.folder / "copied")
    finally:
        docker("rm", container)
    return (tiny.folder / "copied").read_text()


def test_the_data_is_pinned_kept_and_packed_and_a_lost_file_that_is_never_read_stops_nothing(tiny, repo):
    inner = lfs_repo(tiny, "inner", {"kernel.bin": KERNEL})
    sample = repo.git("show", "HEAD:tests/big.bin").replace(sha256("never read"), sha256("a sample")) + "\n"
    repo.commit({"data/sample-pointer.txt": sample})
    repo.add_submodule(inner.path, "data/inner")
    lose(repo, "never read")
    assert "left out of the lock" in tiny("lock").stderr
    assert pinned(tiny) == {"data/tuned, é.bin": sha256(TABLE), "data/inner/kernel.bin": sha256(KERNEL)}

    shutil.rmtree(tiny.store / "blobs")
    tiny("fetch")
    shutil.rmtree(tiny.folder / "git")
    tiny("prune", "--max-size", "1kB")
    tiny.build("--offline")
    names = ("tuned, é.bin", "inner/kernel.bin", "sample-pointer.txt")
    assert [in_image(tiny, f"/data/{name}") for name in names] == [TABLE, KERNEL, sample]


def test_a_server_that_lfsconfig_names_is_asked(tiny, repo):
    """The server follows git-lfs's docs/api/batch.md."""
    (tiny.index.folder / sha256(TABLE)[7:]).write_text(TABLE)

    def batch(request):
        if request.path != "/lfs/objects/batch":
            return False
        objects = json.loads(request.rfile.read(int(request.headers["Content-Length"])))["objects"]
        assert [item["oid"] for item in objects] == [sha256(TABLE)[7:]]
        objects[0]["actions"] = {"download": {"href": f"{tiny.index.url}/{objects[0]['oid']}"}}
        request.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: application/vnd.git-lfs+json\r\n\r\n")
        return request.wfile.write(json.dumps({"objects": objects}).encode())

    tiny.index.intercept = batch
    repo.commit({".lfsconfig": f"[lfs]\nurl = {tiny.index.url}/lfs\nfetchexclude = *\n"})
    lose(repo, TABLE)
    add(tiny, 'lfs = ["data"]')
    tiny("lock")
    assert pinned(tiny) == {"data/tuned, é.bin": sha256(TABLE)}


def test_a_lock_that_pins_no_data_stays_and_its_pointer_is_not_packed(tiny, repo):
    tiny("lock")
    lock, commit = tiny.lock(), repo.head
    del lock["components"]["lib"]["git"]["lfs"]
    tiny.lock_path().write_text(tomli_w.dumps(lock))
    repo.commit({"newer": "commit"})
    tiny("lock", "--check")
    said = tiny("build", tiny.name, expect=1).stderr
    assert "pointer of data/tuned, é.bin" in said and "lfs = true" in said

    add(tiny, "lfs = true")
    tiny.build()
    assert in_image(tiny, "/data/tuned, é.bin") == TABLE
    assert tiny.lock()["components"]["lib"]["git"]["commit"] == commit


def test_a_pointer_inside_a_wheel_is_found_and_a_failure_names_the_pointer(real):
    repo = lfs_repo(real, "lib", {"table.bin": TABLE})
    real.target(f'[components.lib]\ngit = "{repo.path}"\nlfs = false')
    make_wheel(repo.path, "lib", "1.0", files={"lib.py": f"TABLE = {repo.git('show', 'HEAD:table.bin')!r}\n"})
    repo.commit()
    real.write({"dockerfiles/lib.Dockerfile": "FROM scratch\nCOPY --from=src *.whl /wheels/\n"})
    assert "would install the Git LFS pointer of table.bin" in real("build", real.name, expect=1).stderr
    real.write({"dockerfiles/lib.Dockerfile": "FROM base\nCOPY --from=src . .\nRUN grep tuned table.bin\n"})
    assert "only a Git LFS pointer for table.bin" in real("build", real.name, expect=1).stderr


def test_data_that_was_asked_for_must_come(tiny, repo):
    lose(repo, TABLE)
    add(tiny, "lfs = true")
    assert "the Git LFS data of lib" in tiny("lock", expect=3).stderr
    tiny.target(f'[components.lib]\ngit = "{repo.path}"\nlfs = ["dat"]')
    assert "no Git LFS file at 'dat'" in tiny("lock", expect=2).stderr


def test_a_checkout_or_an_archive_without_the_data_is_stopped(tiny, repo):
    tiny.build("--source", f"lib={repo.path}")
    pointer = repo.git("show", "HEAD:data/tuned, é.bin") + "\n"
    (repo.path / "data/tuned, é.bin").write_text(pointer)
    assert "git lfs pull" in tiny("build", tiny.name, "--source", f"lib={repo.path}", expect=1).stderr

    make_archive(tiny.root / "lib.tar.gz", {"data/table.bin": pointer})
    tiny.target('[components.lib]\nurl = "lib.tar.gz"')
    assert "pointer of data/table.bin" in tiny("build", tiny.name, expect=1).stderr
