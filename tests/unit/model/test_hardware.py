"""Hardware that a target names, or describes itself."""

import pytest

from imagebuilder.common.errors import BadInput
from imagebuilder.model.hardware import HARDWARE, Hardware, gpu_model
from imagebuilder.model.project import Project
from tests.support.cli import imagebuilder
from tests.support.images import TinyImage
from tests.support.shipped import ROOT
from tests.unit.plan.planning import Recipes

NEXT = 'hardware = { name = "next", platform = "linux/arm64", gpu-arch = "sm_121" }\nbase = "b:1"\n'


@pytest.mark.parametrize(("arch", "status"), [("gfx1250", 0), ("gfx1251", 1)])
def test_verify_judges_an_image_by_the_described_gpu(tmp_path, arch, status):
    image = TinyImage([{"/note": "1"}], env={"GPU_ARCHS": "gfx1250"}).write_oci(tmp_path / "image")
    imagebuilder("init", "t", "--from-image", image, "--hardware", "next", "--gpu-arch", arch, cwd=tmp_path)
    [verdict] = imagebuilder("verify", "t", "--image", image, "--json", cwd=tmp_path, expect=status).json["targets"]
    assert (verdict["hardware"], verdict["gpu_arch"]) == ("next", arch)
    assert [finding["expected"] for finding in verdict["findings"]] == [arch] * status


def test_a_description_reaches_the_lock_and_the_plan(tmp_path):
    recipes = Recipes(tmp_path)
    recipes.write("locks/t.toml", NEXT + '[env]\nARCH = "${GPU_ARCH}"\n')
    imagebuilder("lock", "t", "--offline", "--allow-pending", cwd=tmp_path)
    assert Project(tmp_path).lock("t").built_for == Hardware("next", "linux/arm64", "sm_121")
    plan = recipes.plan("target: t\nbenchmark: {command: x, gpus: 1}")
    assert plan.images["t"].env == {"ARCH": "sm_121"}

    lock = tmp_path / "locks/t.lock"
    lock.write_text(lock.read_text().replace('gpu-arch = "sm_121"', 'gpu-arch = "sm_120"'))
    assert "sm_120" in imagebuilder("lock", "t", "--check", cwd=tmp_path, expect=1).text


def test_hardware_replaces_what_is_inherited_and_is_never_merged(tmp_path):
    recipes = Recipes(tmp_path)
    recipes.write("locks/_next.toml", NEXT)
    recipes.write("locks/t.toml", 'extends = "_next"\nhardware = { name = "Plain", platform = "linux/amd64" }')
    assert recipes.project.target("t").built_for == Hardware("plain", "linux/amd64")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("sm_121", "sm_121a", "no suffix"),
        ("sm_121", "xe3", "no GPU architecture"),
        ('"next"', '"h100"', "needs another name"),
        ('"next"', '"a b"', "cannot name hardware"),
        ("gpu-arch", "gpu_arch", "did you mean 'gpu-arch'"),
        ("linux/arm64", "linux/riscv64", "hardware.platform"),
        (NEXT.splitlines()[0], 'hardware = "next"', "can be described"),
    ],
)
def test_a_wrong_description_is_refused_with_its_line(tmp_path, old, new, said):
    recipes = Recipes(tmp_path)
    recipes.write("locks/t.toml", NEXT.replace(old, new))
    with pytest.raises(BadInput, match=r"t\.toml:1:") as caught:
        recipes.project.target("t")
    assert said in f"{caught.value.message} {caught.value.hint}"


@pytest.mark.parametrize(
    ("device", "name"),
    [
        ("NVIDIA B300 SXM6 AC", "b300"),
        ("NVIDIA GB300", "gb300"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "rtx6000pro"),
        ("AMD Instinct MI350X", "mi350x"),
    ],
)
def test_a_nodes_gpu_goes_by_the_tables_name(device, name):
    assert gpu_model(device) == name and name in HARDWARE


def test_the_manual_lists_all_hardware():
    manual = (ROOT / "docs/adding.md").read_text()
    assert [name for name in HARDWARE if f"`{name}`" not in manual] == []
