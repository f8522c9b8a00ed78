"""Lines that parse, and would have meant something else than their writer did."""

import pytest

from imagebuilder.common.errors import BadInput
from imagebuilder.model.settings import UserSettings, cache_folder
from imagebuilder.model.site import load_site
from imagebuilder.model.target_file import load_target

HASH = "ab" * 32


def target(tmp_path, body):
    (tmp_path / "t.toml").write_text(f'hardware = "cpu"\nbase = "b:1"\n{body}\n')
    return load_target(tmp_path / "t.toml")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('unset-env = ["A, B"]', "3: 'A, B' is not the name of one variable"),
        ('remove = ["torch triton"]', "3: 'torch triton' is not the name of one"),
        ('[env]\nA = "b"\nplatform = "linux/arm64"', "5: `platform` is below"),
        ('[dependencies.flydsl]\nuse = "0.2"\nreason = "r"', "4: '0.2' is not a version specifier"),
        ('[components.a]\ngit = "a"\nnetwork = "false"', "5: `network` takes a reason"),
        ('[components.a]\ngit = "a"\nreplaces = ["b>=1"]', "5: 'b>=1' is not the name of one"),
        ('[components.a]\ngit = "a"\nmemory-per-job = inf', "5: components.a.memory-per-job"),
        (
            f'[components.a]\ngit = "a"\n[components.a.inputs.b]\ngit = "b"\nsha256 = "{HASH}"',
            "7: `sha256` does not apply",
        ),
        ('[components.a]\ngit = "a"\n[components.a.inputs.b]\nurl = "b"\nref = "v1"', "7: `ref` does not apply"),
    ],
)
def test_in_a_target(tmp_path, body, message):
    with pytest.raises(BadInput, match=f"t.toml:{message}"):
        target(tmp_path, body)


def test_a_hash_at_the_end_of_an_address_is_a_pin(tmp_path):
    component = target(tmp_path, f'[components.a]\nurl = "a.tar#sha256={HASH.upper()}"').components["a"]
    assert component.stated_digest == f"sha256:{HASH}"


def test_in_the_settings(private_home, monkeypatch):
    config = private_home / "config.toml"
    config.write_text('[mirrors]\n"a/" = " b/ "\n')
    assert UserSettings.load().mirrored("a/c") == "b/c"
    config.write_text('[mirrors]\n"a/" = "b/"\nverify-key = "team.pub"\n')
    monkeypatch.setenv("HOME", str(private_home))
    monkeypatch.setenv("IMAGEBUILDER_CONFIG", "~/config.toml")
    with pytest.raises(BadInput, match=r"config\.toml:3: `verify-key` is below"):
        UserSettings.load()
    monkeypatch.setenv("IMAGEBUILDER_CACHE", "~/store")
    assert cache_folder() == private_home / "store"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("jit-cache: $NOT_EXPORTED/jit", r"uses \$NOT_EXPORTED"),
        ("rdma-devices: [mlx5_0 mlx5_1]", "not one adapter"),
        ("slurm: {sbatch-options: [--comment=a --qos=high]}", "not one option"),
        ("slurm: {srun-options: [-q high]}", "not one option"),
    ],
)
def test_in_a_site_file(tmp_path, monkeypatch, line, message):
    monkeypatch.setenv("SCRATCH", "/scratch/me")
    path = tmp_path / "site.yaml"
    path.write_text("squashfs: ${SCRATCH}/images\n")
    assert load_site(path).squashfs == "/scratch/me/images"
    path.write_text(f"squashfs: /images\n{line}\n")
    with pytest.raises(BadInput, match=rf"site\.yaml:2: .*{message}"):
        load_site(path)
