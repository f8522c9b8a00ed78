"""Weights, scripts and mounts are named by their contents, and a change to one taints the cell."""

import hashlib
import os

REPOSITORY = "hub/models--org--ours"
WAIT = "echo waiting; until [ -e /results/go ]; do sleep 0.05; done"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def sha256(text):
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def files_of(result, destination, cell=0):
    record = result["inputs"][result["cells"][cell]["inputs"][destination]]
    return {path: digest for path, _, digest in record["files"]}


def go_on(bench):
    [output] = bench.root.glob("results/bench/*/cells/*/output")
    (output / "go").touch()


def test_a_result_names_weights_scripts_and_what_was_read_but_not_a_colleagues_files(bench, tmp_path):
    write(tmp_path, {"weights/w.bin": "w", "weights/unread.txt": "u", "scratch/seed": "s", "one.txt": "1"})
    write(tmp_path, {f"{REPOSITORY}/blobs/aa": "ours", "hub/models--org--theirs/blobs/bb": "theirs"})
    (tmp_path / REPOSITORY / "snapshots/c").mkdir(parents=True)
    (tmp_path / REPOSITORY / "snapshots/c/config.json").symlink_to("../../blobs/aa")
    write(bench.root, {"client/main.py": "import lib.part", "client/lib/part.py": "print('imported')"})
    bench.site(models={"org/model": str(tmp_path / "weights")})
    work = "cat /hub/*ours/snapshots/c/config.json /scratch/seed /one; echo x > /scratch/out; cat /scratch/out"
    bench.recipe(
        model={"name": "org/model"},
        scripts={"client": "client"},
        mounts=[
            {"source": str(tmp_path / "hub"), "destination": "/hub"},
            {"source": str(tmp_path / "scratch"), "destination": "/scratch", "writable": True},
            {"source": str(tmp_path / "one.txt"), "destination": "/one"},
        ],
        benchmark={"command": ["sh", "-ec", f"python3 ${{{{ scripts.client }}}}/main.py; {work}; {WAIT}"]},
    )
    launcher = bench.launch()
    bench.wait_for_log("waiting")
    write(tmp_path, {"hub/models--org--new/blobs/cc.incomplete": "new", f"{REPOSITORY}/refs/main": "d"})
    with (tmp_path / "hub/models--org--theirs/blobs/bb").open():
        go_on(bench)
        output = launcher.stdout.read()
    assert launcher.wait() == 0, output
    result = bench.result()
    assert files_of(result, "/model") == {"w.bin": sha256("w"), "unread.txt": sha256("u")}
    assert files_of(result, "/imagebuilder/project/client/lib/part.py") == {".": sha256("print('imported')")}
    assert files_of(result, "/hub") == {"models--org--ours/blobs/aa": sha256("ours")}
    assert files_of(result, "/scratch") == {"seed": sha256("s")}
    assert files_of(result, "/one") == {".": sha256("1")}


def test_an_input_that_is_changed_and_changed_back_taints_the_cell(bench, tmp_path):
    write(tmp_path, {"weights/w.bin": "a", "data/prompts": "a", "data/unread": "a"})
    bench.site(models={"org/model": str(tmp_path / "weights")})
    bench.recipe(
        model={"name": "org/model"},
        mounts=[{"source": str(tmp_path / "data"), "destination": "/data"}],
        benchmark={"command": ["sh", "-ec", f"cat /data/prompts; {WAIT}"]},
    )
    launcher = bench.launch()
    bench.wait_for_log("waiting")
    for name in ("weights/w.bin", "data/prompts", "data/unread"):
        before = (tmp_path / name).stat()
        write(tmp_path, {name: "b"})
        write(tmp_path, {name: "a"})
        os.utime(tmp_path / name, ns=(before.st_atime_ns, before.st_mtime_ns))
    go_on(bench)
    output = launcher.stdout.read()
    assert launcher.wait() == 1
    assert "an input changed during the run" in output
    assert [taint["path"] for taint in bench.result()["cells"][0]["tainted"]] == ["/model/w.bin", "/data/prompts"]
