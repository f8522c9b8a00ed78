import json
import os
import subprocess
import sys

import pytest

from imagebuilder.common.errors import NotFound, Unavailable
from imagebuilder.common.progress import Task
from imagebuilder.image.destinations.engine_load import load_image
from imagebuilder.image.image import find_in_engine, open_image
from imagebuilder.model.reference import Reference
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.docker.engine import CannotRun, Engine, LoadRefused
from imagebuilder.tools.docker.one_off import run_captured
from imagebuilder.tools.docker.pull import pull
from tests.support.cli import imagebuilder
from tests.support.engine import bootstrap_base, docker
from tests.support.images import TinyImage, digest, distribution_files, file, make_tar, python_files, symlink
from tests.support.mock_registry import MockRegistry


@pytest.fixture
def workspace(each_engine, monkeypatch):
    for name, value in each_engine.items():
        monkeypatch.delenv(name, raising=False) if value is None else monkeypatch.setenv(name, value)
    with Workspace.open() as opened:
        yield opened


@pytest.fixture
def put(each_engine, unique_name, tmp_path):
    """Loads a tiny image as a user would, and returns its name."""

    def load(image):
        name = f"{unique_name('tiny', each_engine)}:1"
        image.write_archive(tmp_path / "loaded.tar", name)
        docker("load", "--input", tmp_path / "loaded.tar", env=each_engine)
        return name

    return load


def unique_image(**options):
    layers = [{**python_files(), "unique": os.urandom(200_000)}, distribution_files("demo", "1.0", {"demo.py": "1"})]
    return TinyImage(layers, **options)


def config_with(workspace, base, *layers):
    config = json.loads(base.config_bytes)
    config["rootfs"]["diff_ids"] += [workspace.store.add(make_tar(layer)) for layer in layers]
    config["history"] += [{} for _ in layers]
    return json.dumps(config).encode()


def test_an_image_is_the_same_in_the_engine_and_in_its_save(workspace, put, tmp_path, monkeypatch):
    tiny = unique_image(compression="gzip")
    name = put(tiny)
    image = open_image(workspace, name)
    assert (image.id, image.config_bytes, image.registry_reference) == (tiny.id, tiny.config, None)
    docker("save", "--output", tmp_path / "saved.tar", name)
    assert open_image(workspace, f"docker-archive:{tmp_path}/saved.tar").view().entries == image.view().entries
    with image.open_layer(1) as layer:
        assert layer.read() == tiny.layers[1]
    monkeypatch.setattr(Engine, "save", None)
    for again in (name, image.id, image.engine_id):
        assert open_image(workspace, again).view().entries == image.view().entries
    path = "/usr/local/lib/python3.11/site-packages/demo.py"
    assert open_image(workspace, name).read_files([path]) == {path: b"1"}


def test_a_layer_that_starts_like_json_is_a_layer(workspace, put):
    assert open_image(workspace, put(TinyImage([{"{": os.urandom(8)}]))).view().listdir("/") == ["{"]


def test_an_image_that_was_seen_before_opens_without_the_slow_imports(workspace, put):
    name = put(unique_image())
    open_image(workspace, name)
    script = (
        "import sys; from imagebuilder.image.image import Workspace, open_image\n"
        "with Workspace.open() as workspace: open_image(workspace, sys.argv[1]).confirm_layers()\n"
        "print(sorted({'docker', 'requests', 'isal', 'tarfile'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", script, name], capture_output=True, text=True).stdout == "[]\n"


def test_inspect_gives_the_same_at_first_sight_as_from_the_layers(workspace, put):
    tiny = unique_image(env={"A": "b"})
    name = put(tiny)
    first = imagebuilder("inspect", name, "--json").json
    assert (first["id"], [package["name"] for package in first["packages"]]) == (tiny.id, ["demo"])
    open_image(workspace, name).view()
    assert imagebuilder("inspect", name, "--json").json == first
    assert docker("ps", "--all", "--quiet", "--filter", f"ancestor={name}") == ""


@pytest.mark.parametrize("refusing", [False, True], ids=["added layers alone", "full archive after a refusal"])
def test_loading(workspace, put, unique_name, each_engine, monkeypatch, refusing):
    base, sent, real_load = open_image(workspace, put(unique_image())), [], Engine.load

    def load(engine, archive):
        sent.append(b"".join(archive))
        if refusing and len(sent) == 1:
            raise LoadRefused("layer not found")
        real_load(engine, [sent[-1]])

    monkeypatch.setattr(Engine, "load", load)
    config = config_with(workspace, base, {".wh.unique": "", "new": symlink("usr")})
    image = load_image(workspace, base, config)
    assert [len(archive) > 200_000 for archive in sent] == ([False, True] if refusing else [False])
    assert not workspace.engine.inspect(image.engine_id)["RepoTags"]
    monkeypatch.setattr(Engine, "save", None)
    monkeypatch.setattr(Engine, "load", None)
    assert load_image(workspace, base, config).engine_id == image.engine_id
    tag = f"{unique_name('loaded', each_engine)}:latest"
    workspace.engine.tag(image.engine_id, tag)
    tagged = open_image(workspace, tag)
    assert (tagged.id, tagged.view().listdir("/")) == (digest(config), ["new", "usr"])
    assert imagebuilder("inspect", tag, "--json", env={"IMAGEBUILDER_CACHE": workspace.store.root / "x"}).json["python"]
    workspace.engine.untag(tag)
    assert find_in_engine(workspace, image.id) is None


def test_an_added_layer_is_not_sent_again_while_the_engine_has_it(workspace, put, monkeypatch):
    base, sizes, real_load = open_image(workspace, put(unique_image())), [], Engine.load
    large = {"dependencies": os.urandom(100_000)}

    def load(engine, archive):
        chunks = list(archive)
        sizes.append(sum(map(len, chunks)))
        real_load(engine, chunks)

    monkeypatch.setattr(Engine, "load", load)
    for versions in ("12", "3"):
        images = [load_image(workspace, base, config_with(workspace, base, large, {"pin": v})) for v in versions]
        docker("rmi", *(image.engine_id for image in images))
    assert [size > 100_000 for size in sizes] == [True, False, True]


def test_pulling_by_digest(workspace, each_engine):
    tiny = unique_image(compression="gzip")
    with MockRegistry() as registry:
        registry.add("v1", tiny, TinyImage([{"arm": ""}], platform="linux/arm64"))
        pinned = Reference.parse(f"{registry.address}/team/image@{digest(tiny.manifest)}")
        with pytest.raises(NotFound):
            pull(workspace.engine, pinned.at(digest(b"gone")), "linux/amd64", Task())
        pull(workspace.engine, pinned, "linux/amd64", Task())
    try:
        image = open_image(workspace, str(pinned._replace(tag="v1")))
        assert (image.id, image.registry_reference) == (tiny.id, pinned)
    finally:
        docker("rmi", pinned)


@pytest.mark.parametrize("platform", ["linux/amd64", "linux/arm64"])
def test_one_platform_pulled_from_an_index_can_be_built_on(workspace, platform):
    images = {name: unique_image(compression="gzip", platform=name) for name in ("linux/amd64", "linux/arm64")}
    with MockRegistry() as registry:
        name = registry.add("v1", *images.values()).removeprefix("docker://")
        if workspace.engine.uses_containerd and platform != workspace.engine.platform:
            name = name.replace(":v1", f"@{digest(images[platform].manifest)}")  # It cannot save that by its tag.
        pull(workspace.engine, Reference.parse(name), platform, Task())
    try:
        base = open_image(workspace, name, platform)
        assert base.id == images[platform].id
        image = load_image(workspace, base, config_with(workspace, base, {"new": ""}))
        assert image.view().listdir("/") == ["new", "unique", "usr"]
        docker("rmi", image.engine_id)
    finally:
        docker("rmi", name)


def test_running_a_program(workspace, each_engine):
    engine = workspace.engine
    base = engine.inspect(bootstrap_base(each_engine))["Id"]

    def run(*argv, **options):
        return run_captured(engine, base, argv, platform=engine.platform, **{"timeout": 60, **options})

    script = 'echo "$A $(id -u) $(ls /sys/class/net | grep -c eth)"; echo problem >&2; exit 4'
    assert run("sh", "-c", script, env={"A": "a b"}, user="12") == (4, b"a b 12 0\n", "problem")
    assert run("no-such-program").status == 127
    marker = f"9{os.getpid()}"
    with pytest.raises(Unavailable, match="timed out"):
        run("sleep", marker, timeout=1)
    assert f"sleep {marker}" not in docker("ps", "--all", "--no-trunc")


def test_a_program_that_the_processor_cannot_run(workspace, put):
    name = put(TinyImage([{"program": file(b"\x7fELF" + os.urandom(8), 0o755)}], runtime={"Entrypoint": ["/absent"]}))
    with pytest.raises(CannotRun):
        run_captured(workspace.engine, name, ["/program"], platform="linux/amd64", timeout=60)


def test_an_engines_image_of_another_platform_than_the_one_asked_for_is_an_error(each_engine, put):
    name = put(unique_image())
    refused = imagebuilder("inspect", name, "--platform", "linux/arm64", env=each_engine, expect=1)
    assert "offers linux/amd64" in refused.stderr
