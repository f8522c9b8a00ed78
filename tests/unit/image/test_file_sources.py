import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from imagebuilder.common.errors import BadInput, NotFound, Refused, Unavailable
from imagebuilder.image.image import open_image
from imagebuilder.image.streams import Damaged
from tests.support.cli import imagebuilder
from tests.support.images import (
    INDEX_TYPE,
    MANIFEST_TYPE,
    TinyImage,
    descriptor,
    digest,
    distribution_files,
    index_of,
    make_tar,
    python_files,
    symlink,
    write_layout,
    zstd,
)

LAYERS = [python_files(), distribution_files("demo", "1.0", {"demo.py": "x" * 3000})]


@pytest.mark.parametrize("compression", [None, "gzip", "zstd"])
@pytest.mark.parametrize("form", ["write_oci", "write_archive"])
def test_every_form_gives_the_same_image(workspace, tmp_path, compression, form):
    image = open_image(workspace, getattr(TinyImage(LAYERS, compression=compression), form)(tmp_path / "a:b"))
    assert image.id == TinyImage(LAYERS).id
    assert image.view().get("/usr/local/lib/python3.11/site-packages/demo.py").digest == digest(b"x" * 3000)
    with image.open_layer(1) as layer:
        assert layer.read() == make_tar(LAYERS[1])


def test_a_gzipped_archive_with_a_linked_layer(workspace, tmp_path):
    tiny = TinyImage([{"a": "1"}, {"a": "2"}, {"a": "1"}])
    listing = [{"Config": "c.json", "Layers": ["1/layer.tar", "2/layer.tar", "3/layer.tar"]}]
    files = {"./1/layer.tar": tiny.layers[0], "2/layer.tar": tiny.layers[1], "3/layer.tar": symlink("../1/layer.tar")}
    archive = make_tar({**files, "c.json": tiny.config, "manifest.json": json.dumps(listing)})
    (tmp_path / "a.tgz").write_bytes(gzip.compress(archive))
    assert open_image(workspace, f"docker-archive:{tmp_path}/a.tgz").view().get("/a").digest == digest(b"1")


def test_an_unknown_layer_type_is_exit_3_even_when_the_layer_is_indexed(workspace, tmp_path):
    tiny = TinyImage(LAYERS)
    open_image(workspace, tiny.write_oci(tmp_path / "known")).view()
    tiny.layer_type += "+encrypted"
    assert "unknown type" in imagebuilder("inspect", tiny.write_oci(tmp_path / "unknown"), expect=3).stderr


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("compression", [None, "gzip", "zstd"])
def test_a_truncated_layer_is_an_error_even_when_it_is_indexed(workspace, tmp_path, compression, indexed):
    tiny = TinyImage(LAYERS, compression=compression)
    ref = tiny.write_oci(tmp_path)
    if indexed:
        open_image(workspace, ref).view()
    (tmp_path / "blobs/sha256" / digest(tiny.layer_blobs[1])[7:]).write_bytes(tiny.layer_blobs[1][:-20])
    for reading in ("view", "confirm_layers"):
        with pytest.raises(Damaged, match=r"layer 2 .*truncated"):
            getattr(open_image(workspace, ref), reading)()


def test_a_layer_that_is_not_the_configs_never_enters_the_index_under_its_name(workspace, tmp_path):
    honest, forged = TinyImage([{"a": "honest"}]), TinyImage([{"a": "honest"}])
    forged.layer_blobs = [make_tar({"a": "forged"})]
    image = open_image(workspace, forged.write_oci(tmp_path / "forged"))
    with pytest.raises(Damaged, match=honest.diff_ids[0]):
        image.view()
    with pytest.raises(Damaged), image.open_layer(0):
        pass
    assert open_image(workspace, honest.write_oci(tmp_path / "honest")).view().get("/a").digest == digest(b"honest")


def test_a_manifest_with_more_layers_than_the_config(workspace, tmp_path):
    tiny = TinyImage(LAYERS)
    tiny.layer_blobs.append(make_tar({"extra": ""}))
    with pytest.raises(Unavailable, match="3 layers, and its config lists 2"):
        open_image(workspace, tiny.write_oci(tmp_path))


def test_a_decompression_bomb_meets_the_limit(workspace, tmp_path):
    tiny = TinyImage([{}], compression="zstd")
    tiny.layer_blobs = [zstd.compress(bytes(2**24)) * 100]
    with pytest.raises(Damaged, match="expands past the limit"):
        open_image(workspace, tiny.write_oci(tmp_path)).view()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (b"[]", "cannot be read"),
        (b'{"rootfs": {"diff_ids": ["sha256:../../x"]}}', "cannot be read"),
        (b'{"rootfs": {}, "config": {"Env": [], "env": ["LD_PRELOAD=x"]}}', "spelled 'env'"),
        (b'{"rootfs": {}, "config": {"Env": ["LD_PRELOAD=x"]}, "config": {}}', "twice"),
        (b"[" * 100_000, "cannot be read"),
        (b" " * (2**24 + 1), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_config(workspace, tmp_path, config, cause):
    tiny = TinyImage([])
    tiny.config = config
    with pytest.raises(Unavailable, match=cause):
        open_image(workspace, tiny.write_oci(tmp_path))


def test_what_is_not_an_image(workspace, tmp_path):
    TinyImage(LAYERS).write_archive(tmp_path / "whole.tar")
    (tmp_path / "cut.tar").write_bytes((tmp_path / "whole.tar").read_bytes()[:15000])
    (tmp_path / "empty").write_bytes(b"")
    causes = {"absent": "no such file", "cut.tar": "truncated", "empty": "not a tar", "": "no complete image"}
    for name, cause in causes.items():
        with pytest.raises(Unavailable, match=cause):
            open_image(workspace, f"docker-archive:{tmp_path}/{name}")


def test_a_platform_is_chosen_from_an_index(workspace, tmp_path):
    amd, arm = TinyImage([{"a": ""}]), TinyImage([{"b": ""}], platform="linux/arm64")
    index = index_of([arm, amd])
    ref = write_layout(tmp_path, {**amd.blobs, **arm.blobs, digest(index): index}, [descriptor(INDEX_TYPE, index)])
    assert open_image(workspace, ref).id == amd.id
    assert open_image(workspace, ref, "linux/arm64").id == arm.id
    with pytest.raises(Refused, match="offers linux/arm64, linux/amd64"):
        open_image(workspace, ref, "linux/riscv64")
    assert open_image(workspace, amd.write_oci(tmp_path / "single"), "linux/arm64").id == amd.id


def test_one_of_several_images_must_be_named(workspace, tmp_path):
    images = {tag: TinyImage([{tag: ""}]) for tag in ("old", "new")}
    manifests = [
        descriptor(MANIFEST_TYPE, image.manifest, annotations={"org.opencontainers.image.ref.name": tag})
        for tag, image in images.items()
    ]
    ref = write_layout(tmp_path, images["old"].blobs | images["new"].blobs, manifests)
    assert open_image(workspace, f"{ref}:new").id == images["new"].id
    with pytest.raises(BadInput, match="several images"):
        open_image(workspace, ref)
    with pytest.raises(NotFound):
        open_image(workspace, f"{ref}:other")


def test_an_index_that_is_damaged_anywhere_is_made_again(workspace, oci):
    ref = oci({"etc/os-release": "ID=demo"})
    open_image(workspace, ref).view()
    (index,) = (workspace.store.root / "index").iterdir()
    whole = index.read_bytes()
    flipped = [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in range(0, len(whole), 7)]
    for damaged in (b"", whole[:-1], *flipped):
        index.write_bytes(damaged)
        assert open_image(workspace, ref).view().read("/etc/os-release") == b"ID=demo"
        assert index.read_bytes() == whole


def test_eight_commands_at_once_share_one_index(oci, private_home):
    ref = oci(*LAYERS, compression="gzip")
    with ThreadPoolExecutor(8) as pool:
        outputs = set(pool.map(lambda _: imagebuilder("inspect", ref, "--json").stdout, range(8)))
    assert len(outputs) == 1
    assert len(list((private_home / "store/index").iterdir())) == len(LAYERS)
