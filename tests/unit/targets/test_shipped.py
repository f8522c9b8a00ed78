"""The committed targets, locks and Dockerfiles agree, and keep the pins that they were taken with."""

import re

import pytest

from imagebuilder.model.freshness import freshness
from imagebuilder.model.project import Project
from imagebuilder.model.site import Site
from imagebuilder.plan import make_plan, render_plan
from imagebuilder.plan.recipe.files import load_recipe, recipe_names
from tests.support.cli import imagebuilder
from tests.support.shipped import ROOT, TARGETS, ShippedCopy, read_toml
from tests.unit.plan.planning import shipped_plan

# From the upstream teams' own records. Moving one is a decision, so it takes an edit here too.
PINS = {
    "kimik3-mi300x-mori": """
        0fcd9b99cc9d63202da4c858d8ebc6582c9e2491
        c08a4e70734b41c8f5a876af07d8b3f705cecd262d21e5f6483ad48ca554d298 862bfd8ca4db78b9cbcbcf9ec6013638e3ae6543
        dafdcfcf1e27b0c981b90903ab198b90d29e6867 68e42f5f461556596ae294200f1a3f13378c8582
        82dc9811af17412e6e24b5942a5486bc502df23a 0f380657dbf3ee86eb57558ff71df24f03b5d4e7""",
    "kimik3-mi300x": """
        da3fac2afcb55df7605f619ee19b37f4505bd4e4 f33a5599400eb8da47ecdad20111ccb35b41a709
        9c43b23229cf2f835b838f72c0d1af3d4876167c 0f63d3e97f0e43b47926179d7f3f304b3bc9554e
        f50e5ac311a81382da7fa75b97310e4b9006474f9560ac46f54a9967f07d4ae3
        12dd8df1488a314c53e3751abd2750cf233b830651d168b6a9f15e7d0cf71f7b
        12e7bb4dada8bc1191de9d550a59ee658ce4e645ffc97c911c099ab4e8699d55
        8bed3693016874b097e4d902c4ca8daf1b6abf1b5a56b0c5c02827d4e0747ddb
        fe86765da417f6ceaa2d232ffac70c9afaeb3dc0816337d39a7c93e39c2dee0b""",
    "kimik3-mi355x": """
        f0bdaf5217a09949842b45c1ea1f12260d3205ec81f143b320dfc2eb3ec95e55 7c5dc571cbd1064ecc8a9b1045637ff647aa22cb""",
    "kimik27-mi355x": """
        3832d79d9e514ce2e072580689da078726454596d833c8ab803f29f3cea5ea28 ee0da84ab9e04ac7610e28580af62c365e898389
        aaf7c0d305eab4551ae5a81711d0ed75bb2f5c80 6041a609a8c3af35e778f70db344f145c2914980""",
    "kimik25-gb200": """
        bcf2be96120005e9aea171927f85055a6a5c0cf6 73b6ea4a439ba03a695563f9fd242c8e4b02b37c
        0a2b072344e6739013b0694476aaf94e9191215bbfd92d2e382e9ecccbd389e0
        16536147ad4da0521cf8a706eaa11c8a056a425781cead4e596d2dd3866099dc
        b2b7d5ec994137d32c0f63896ba772ea33478adcacb18ebb9e19abd50e0776a3
        4481c208e1a7ea32b271ed5d7be90d4d40694583b5fbc1374aa62d95d176eb7d
        31664c1aedfcb5938c984ce132f95c42ef523709b7e104b23010c8cd2fec9cbb""",
    "aiperf-client": "754356e9a39acc6cc6afb242d123bb57c3fb6f75",
}
# flydsl and the router as PyPI lists them; Rust and etcd as several unrelated projects pin them for these addresses.
PINS["kimik3-mi300x-mori"] += """
    3ba78e6c1cec37c99b83d71a34c1ed50f1058231bcab1a352a1b431082fb2c4f
    7b5437c1d18a174faae253a18eac22c32288dccfc09ff78d5ee99b7467e21bca"""
PINS["kimik27-mi355x"] += " 1926530bb9eb9137404a421c9970ec4a6a5ddc258b22aac93bf5804ff73d79db"
PINS["dynamo-infra"] = "95bf6918623a097c0385b96f139d90248614485e781ec9bee4768dbb6c79c53f"


def hashes_in(path):
    return set(re.findall(r"\b(?:[0-9a-f]{64}|[0-9a-f]{40})\b", path.read_text()))


def lock_of(target):
    return read_toml(ROOT / "locks" / f"{target}.lock")


def test_no_shipped_lock_is_stale():
    checked = imagebuilder("lock", "--check", cwd=ROOT)
    assert all(target in checked.text for target in TARGETS)


def test_an_edited_dockerfile_makes_its_targets_lock_stale(tmp_path):
    project = ShippedCopy(tmp_path, "kimik3-mi300x")
    project("lock", "--check")
    with (project.root / "dockerfiles/mori.Dockerfile").open("a") as file:
        file.write("RUN true\n")
    assert "mori.Dockerfile" in project("lock", "--check", expect=1).text


@pytest.mark.parametrize("target", TARGETS)
def test_the_lock_holds_every_hash_of_its_target(target):
    wanted = hashes_in(ROOT / "locks" / f"{target}.toml")
    assert wanted == set(PINS.get(target, "").split())
    assert wanted <= hashes_in(ROOT / "locks" / f"{target}.lock")


@pytest.mark.parametrize("target", TARGETS)
def test_no_lock_names_a_base_that_only_one_machine_has(target):
    lock = lock_of(target)
    assert "digest" in lock["base"] or "id" not in lock["base"]
    assert not re.match(r"imagebuilder-|localhost|127\.", lock["base"]["reference"])


@pytest.mark.parametrize("target", [name for name in TARGETS if name.startswith(("vllm-", "sglang-"))])
def test_the_pypi_targets_pin_every_wheel_for_their_platform(target):
    lock = lock_of(target)
    engine, _, hardware = target.partition("-")
    machine = "aarch64" if hardware.startswith("gb") else "x86_64"
    wheels = [*lock["packages"], *(pin["wheel"] for pin in lock["components"].values() if "wheel" in pin)]
    assert {"torch", engine} <= {wheel["name"] for wheel in wheels}
    for wheel in wheels:
        assert wheel["sha256"] and wheel["contents"]
        assert wheel["filename"].endswith((f"{machine}.whl", "-any.whl", "sbsa.whl")), wheel["filename"]


def test_every_dockerfile_is_used_and_names_no_gpu():
    builds = [pin["build"] for target in TARGETS for pin in lock_of(target)["components"].values() if "build" in pin]
    shipped = sorted((ROOT / "dockerfiles").iterdir())
    assert {build["dockerfile"]["path"] for build in builds} == {str(path.relative_to(ROOT)) for path in shipped}
    assert [path.name for path in shipped if re.search(r"gfx\d|sm_\d", path.read_text())] == []


def test_the_docs_list_every_component():
    text = (ROOT / "docs/targets.md").read_text()
    for target in TARGETS:
        assert f"`{target}`" in text
        for name in Project(ROOT).target(target).components:
            assert f"`{name}`" in text or target == "demo-cpu"


@pytest.mark.parametrize("target", TARGETS)
def test_no_build_has_a_network(target):
    assert [name for name, component in Project(ROOT).target(target).components.items() if component.network] == []


def test_the_whole_k3_image_is_the_small_one_and_four_more_components():
    small, whole = (lock_of(target)["components"] for target in ("kimik3-mi300x-mori", "kimik3-mi300x"))
    assert whole.keys() - small.keys() == {"ucx", "rixl", "rocshmem", "deepep"}
    assert small == {name: whole[name] for name in ("vllm", "mori", "aiter", "flydsl", "vllm-router")}


@pytest.mark.parametrize("base", [[], ["--base", "example.test/rocm:other"]])
@pytest.mark.parametrize(
    ("target", "others"),
    [
        ("kimik3-mi300x-mori", []),
        ("kimik3-mi300x", ["kimik3-mi300x-mori"]),
        ("kimik27-mi355x", ["aiperf-client"]),
        ("sglang-gb300", []),
    ],
)
def test_init_copies_all_that_a_target_and_its_recipe_need(tmp_path, target, others, base):
    imagebuilder("init", target, *base, cwd=tmp_path)

    project = Project(tmp_path)
    assert set(project.target_names()) == {target, *others}
    for name in project.target_names():
        assert freshness(project, name, project.target(name), project.lock(name)).stale == []
    assert len({project.target(name).base for name in project.target_names() if name != "aiperf-client"}) == 1
    assert target in recipe_names(project)
    for recipe in recipe_names(project):
        make_plan(project, load_recipe(project, recipe), Site())


def test_the_k3_recipe_is_the_same_in_either_image():
    whole, small = (render_plan(shipped_plan(name)) for name in ("kimik3-mi300x", "kimik3-mi300x-mori"))
    assert "VLLM_ROCM_USE_AITER_MLA=0" in small  # else AITER clones HipKittens as the server starts
    small = small.replace("kimik3-mi300x-mori", "kimik3-mi300x")
    assert small.partition("\n\n")[2].split() == whole.partition("\n\n")[2].split()
