"""Model folders as people have them, most of them made by the real huggingface_hub."""

import os
import shutil
from pathlib import Path

import pytest

from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import BadInput, Refused
from imagebuilder.model.model_lock import ModelFile, ModelLock
from imagebuilder.model.plan import Mount
from imagebuilder.run.weights.check import find_model
from imagebuilder.run.weights.links import linked_mounts
from tests.support.hub import FILES, NAME, SHARDS, Hub, lfs_pointer


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    root = tmp_path_factory.mktemp("downloads")
    hub = Hub()
    commit = hub.publish(FILES)
    hub.download(cache_dir=root / "hf/hub")
    hub.download(local_dir=root / "local", cache_dir=root / "unused")
    hub.stop()
    return root, commit


@pytest.fixture
def root(downloads, tmp_path):
    return shutil.copytree(downloads[0], tmp_path / "models", symlinks=True)


@pytest.fixture
def lock(downloads):
    files = {path: ModelFile(len(content), digest_of(content)) for path, content in FILES.items()}
    return ModelLock(format=1, name=NAME, revision="main", commit=downloads[1], files=files)


@pytest.fixture
def snapshot(root, lock):
    return root / "hf/hub/models--acme--tiny/snapshots" / lock.commit


def find(source, lock=None):
    return find_model(str(source), lock.hub if lock else NAME, lock)


def refusal(source, lock=None, kind=Refused):
    with pytest.raises(kind) as raised:
        find(source, lock)
    return raised.value.message


@pytest.mark.parametrize("locked", [True, False])
def test_every_way_into_a_hub_cache_leads_to_the_snapshot(root, lock, snapshot, locked):
    (root / "current").symlink_to(snapshot)
    (root / "hf/hub/models--other--model/snapshots/abc").mkdir(parents=True)
    for source in (root / "hf", root / "hf/hub", snapshot.parent.parent, snapshot, root / "current"):
        assert find(source, lock if locked else None).folder == str(snapshot)


def test_the_lock_chooses_the_snapshot_and_otherwise_main_does(root, lock, snapshot):
    newer = shutil.copytree(snapshot, snapshot.with_name("f" * 40), symlinks=True)
    main = snapshot.parent.parent / "refs/main"
    main.write_text(newer.name)
    assert (find(root / "hf", lock).folder, find(root / "hf").folder) == (str(snapshot), str(newer))
    main.unlink()
    assert "several snapshots" in refusal(root / "hf", kind=BadInput)
    shutil.rmtree(snapshot)
    assert f"does not have {lock.hub}" in refusal(root / "hf", lock, BadInput)


def test_new_links_lead_only_into_what_is_mounted(root, lock, snapshot, tmp_path):
    # As huggingface_hub keeps a file that several models share.
    blob = (snapshot / SHARDS[0]).resolve()
    shared = root / "hf/hub/blobs/ab/abcd"
    shared.parent.mkdir(parents=True)
    blob.rename(shared)
    blob.symlink_to("../../blobs/ab/abcd")
    (snapshot / "config.json").unlink()
    (snapshot / "config.json").symlink_to(root / "local/config.json")
    found = find(root / "hf", lock)
    links, *others = linked_mounts(Mount(found.folder, "/models/draft"), found.real_files, tmp_path / "scratch")
    assert {mount.source for mount in others} == {
        str(blob.parent),
        str(shared.parent.parent),
        f"{root}/local/config.json",
    }
    for path, content in FILES.items():
        link = Path(links.source, path)
        inside = os.path.normpath(Path("/models/draft", path).parent / os.readlink(link))
        [mount] = [mount for mount in others if Path(inside).is_relative_to(mount.destination)]
        assert Path(mount.source + inside.removeprefix(mount.destination)).read_bytes() == content == link.read_bytes()


@pytest.mark.parametrize(
    "left_out",
    [
        [],
        ["pytorch_model.bin", "onnx/model.onnx", "onnx/config.json", "README.md"],
        [*SHARDS, "model.safetensors.index.json"],
        SHARDS,
    ],
)
def test_a_local_dir_needs_only_one_format(root, lock, left_out):
    assert (root / "local/.cache/huggingface").is_dir()
    for path in left_out:
        (root / "local" / path).unlink()
    for harmless in ("download.log", "NOTES.md", "__pycache__/modeling_tiny.cpython-311.pyc"):
        (root / "local" / harmless).parent.mkdir(exist_ok=True)
        (root / "local" / harmless).write_text("x")
    assert find(root / "local", lock).real_files == {}


def test_a_clone_may_have_pointers_for_other_formats_only(root, lock):
    clone = root / "local"
    (clone / ".git/hooks").mkdir(parents=True)
    (clone / ".git/hooks/helper.py").write_text("")
    (clone / "pytorch_model.bin").write_bytes(lfs_pointer(FILES["pytorch_model.bin"]))
    assert find(clone, lock).folder == str(clone)
    (clone / SHARDS[1]).write_bytes(lfs_pointer(FILES[SHARDS[1]]))
    for message in (refusal(clone, lock), refusal(clone)):
        assert f"{SHARDS[1]} is only a Git LFS pointer" in message


@pytest.mark.parametrize(
    ("path", "content", "said"),
    [
        (SHARDS[0], b"FIRST shard", "differs"),
        (SHARDS[0], b"first", "differs"),
        ("config.json", b'{"layers": 1}', "differs"),
        ("modeling_tiny.py", b"VALUE = 'edited'", "differs"),
        ("patch.py", b"", "is code that the lock does not have"),
        ("1_Pooling/kernel.so", b"", "is code that the lock does not have"),
        ("chat_template.jinja", b"", "is not in the lock"),
        ("tokenizer.model.v7", b"", "is not in the lock"),
        ("source.spm", b"", "is not in the lock"),
        ("model.safetensors", b"merged", "is not in the lock"),
        (SHARDS[1], None, "is missing"),
        ("generation_config.json", None, "is missing"),
        ("1_Pooling/config.json", None, "is missing"),
        ("model.safetensors.index.json", None, "is missing"),
    ],
)
def test_the_file_at_fault_is_named(root, lock, path, content, said):
    find(root / "local", lock)
    (root / "local" / path).unlink(missing_ok=True)
    if content is not None:
        (root / "local" / path).write_bytes(content)
    [_, fault] = refusal(root / "local", lock).splitlines()
    assert fault.strip().startswith(f"{path} {said}")


def test_a_blobs_name_proves_nothing(root, lock, snapshot):
    find(snapshot, lock)
    blob = (snapshot / SHARDS[0]).resolve()
    before = blob.stat()
    blob.write_bytes(b"FIRST shard")
    os.utime(blob, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert f"{SHARDS[0]} differs; it is a link to {blob}" in refusal(root / "hf/hub", lock)


def test_without_a_lock_the_index_tells_a_missing_shard(root, lock, snapshot):
    (snapshot / SHARDS[1]).resolve().unlink()
    (root / "local" / SHARDS[1]).unlink()
    for source in (root / "hf/hub", root / "local"):
        assert f"{SHARDS[1]} is missing" in refusal(source)


def test_a_folder_with_no_weights_serves_a_tokenizer_but_is_not_the_locked_model(root, lock):
    for path in (*SHARDS, "pytorch_model.bin"):
        (root / "local" / path).unlink()
    assert find(root / "local").folder == str(root / "local")
    assert f"{SHARDS[0]} is missing" in refusal(root / "local", lock)


def test_one_file_may_stand_for_the_model(root, lock):
    file = root / "local/pytorch_model.bin"
    assert find(file, lock).folder == str(file)
    file.write_bytes(FILES[file.name].upper())
    assert "pytorch_model.bin differs" in refusal(file, lock)
