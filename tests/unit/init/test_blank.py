import pytest

from imagebuilder.model.hardware import Hardware
from imagebuilder.model.project import Project
from tests.support.cli import imagebuilder
from tests.support.images import TinyImage
from tests.support.mock_registry import MockRegistry


def test_a_blank_target_locks(tmp_path):
    with MockRegistry() as registry:
        base = registry.add("v1", TinyImage([{"/note": "1"}])).removeprefix("docker://")
        started = imagebuilder("init", "Mine", "--base", base, "--hardware", "B300", cwd=tmp_path)
        imagebuilder("lock", "mine", cwd=tmp_path)
    assert started.stdout == "wrote locks/mine.toml\nnext: imagebuilder build mine\n"
    lock = Project(tmp_path).lock("mine")
    assert (lock.hardware, lock.gpu_arch, lock.components, lock.pending) == ("b300", "sm_103", {}, [])


def test_its_examples_are_valid_and_its_gpu_may_be_any(tmp_path):
    imagebuilder("init", "mine", "--base", "b:1", "--hardware", "next", "--gpu-arch", "GFX1250", cwd=tmp_path)
    path = tmp_path / "locks/mine.toml"
    lines = [line.removeprefix("# ") for line in path.read_text().splitlines() if not line.endswith(".")]
    path.write_text("\n".join(lines))
    target = Project(tmp_path).target("mine")
    assert target.built_for == Hardware("next", "linux/amd64", "gfx1250")
    assert [component.kind for component in target.components.values()] == ["base", "wheel", "git"]


def test_it_takes_a_platform_and_enroots_spelling(tmp_path):
    hardware = ["--hardware", "gh200", "--gpu-arch", "sm_90", "--platform", "linux/arm64"]
    imagebuilder("init", "mine", "--base", "nvcr.io#nvidia/pytorch:25.06", *hardware, cwd=tmp_path)
    target = Project(tmp_path).target("mine")
    assert target.built_for == Hardware("gh200", "linux/arm64", "sm_90")
    assert target.base == "docker://nvcr.io/nvidia/pytorch:25.06"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("new --base b:1", "init new --base IMAGE --hardware NAME"),
        ("new --hardware cpu", "--base IMAGE"),
        ("new --base b:1 --hardware b30", "did you mean 'b300'"),
        ("new --base b:1 --hardware h100 --gpu-arch sm_100", "h100 has sm_90"),
        ("new --base b:1 --hardware x --gpu-arch sm_90a", "no GPU architecture"),
        ("new --base b.sqsh --hardware cpu", "is a squashfs"),
        ("new --base b:1 --platform linux/arm64", "that --hardware names"),
        ("../new --base b:1 --hardware cpu", "cannot name a target"),
        ("vllm-h100 --base b:1 --hardware h200", "is a shipped target"),
        ("old --base b:1 --hardware cpu", "exists already"),
    ],
)
def test_a_slip_writes_nothing(tmp_path, words, said):
    old = tmp_path / "locks/old.toml"
    old.parent.mkdir()
    old.write_text("# mine")
    assert said in imagebuilder("init", *words.split(), cwd=tmp_path, expect=2).stderr
    assert list(tmp_path.rglob("*.toml")) == [old] and old.read_text() == "# mine"
