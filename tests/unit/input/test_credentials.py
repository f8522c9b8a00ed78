"""One list of credentials and one of harmless values, put to everything that judges them."""

import json

import pytest

from imagebuilder.common.credentials import redact, shown_value
from imagebuilder.common.errors import BadInput
from imagebuilder.model.site import load_site
from imagebuilder.model.target_file import load_target
from imagebuilder.plan import secret_values
from tests.support.scenes import make, scene  # noqa: F401

# Put together here, so that no scanner takes this file for a leak.
VALUE = "Zq7" * 12
CREDENTIALS = [
    ("HUB", f"hf_{VALUE}"),
    ("UPSTREAM", f"sk-proj-{VALUE}"),
    ("HF_TOKEN", VALUE),
    ("DB_PASSWORD", VALUE[:7]),
    ("aws_secret_access_key", f"/{VALUE}abc"),
    ("CACHE", f"redis://:{VALUE}@host"),
    ("CLONE", f"https://{VALUE}@git.example/a"),
    ("FILE", f"https://files.example/a?v=1&sig={VALUE}"),
    ("OPTIONS", f"--port 1 --api-key {VALUE}"),
    ("OPTIONS", f"-DWANDB_API_KEY={VALUE}"),
    ("OPTIONS", f'["serve", "--hf-token", "{VALUE}"]'),
    ("CLIENT", f'{{"api_key": "{VALUE}"}}'),
    ("HEADERS", f"Authorization: Bearer {VALUE}"),
    ("DEPLOY", f"-----BEGIN OPENSSH PRIVATE KEY-----\n{VALUE}\n"),
]
HARMLESS = [
    ("OPENAI_API_KEY", "not-needed"),
    ("OPENAI_API_KEY", "EMPTY"),
    ("VLLM_API_KEY", "token-abc123"),
    ("HF_TOKEN", "hf_" + "x" * 34),
    ("GOOGLE_APPLICATION_CREDENTIALS", "/run/secrets/google.json"),
    ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"),
    ("EOS_TOKEN", "endoftext"),
    ("VLLM_MAX_TOKEN", "131072"),
    ("RELEASE_SIGNATURE", VALUE),
    ("GPG_KEY", "A035C8C19219BA821ECEA86B64E628F8D684696D"),
    ("OPTIONS", "--stop-token endoftext --api-key API_KEY"),
    ("ANSWER", '{"token": "something"}'),
    ("CLONE", "ssh://git@git.example/a"),
]


def refuses(read, *arguments):
    try:
        read(*arguments)
    except BadInput as error:
        assert "credential" in error.message and VALUE[:6] not in error.message
        return True
    return False


@pytest.mark.parametrize(("name", "value"), CREDENTIALS + HARMLESS)
def test_every_place_judges_alike(recipes, scene, name, value):  # noqa: F811
    def target(table):
        recipes.write("locks/t.toml", f'hardware = "cpu"\nbase = "b:1"\n{table}\n{name} = {json.dumps(value)}\n')
        load_target(recipes.root / "locks/t.toml")

    env = json.dumps({name: value})
    recipes.write("elsewhere.yaml", f"env: {env}")
    line = f"{name}={value}"
    judged = {
        "[env]": refuses(target, "[env]"),
        "build-args": refuses(target, '[components.a]\ngit = "a"\n[components.a.build-args]'),
        "recipe": refuses(recipes.plan, f"target: cpu\nbenchmark: {{command: x}}\nenv: {env}"),
        "site file": refuses(load_site, recipes.root / "elsewhere.yaml"),
        "-e": bool(secret_values([line])),
        "verify, a variable": bool(scene.check("credentials", env={name: value})),
        "verify, a label": bool(scene.check("credentials", labels={name: value})),
        "verify, the history": bool(scene.check("credentials", history=[f"ENV {line}"])),
        "inspect and diff": shown_value(name, value) != value,
        "logs and audit": redact(line) != line,
    }
    is_credential = (name, value) in CREDENTIALS
    assert judged == dict.fromkeys(judged, is_credential)
    if is_credential:
        assert VALUE[:6] not in redact(line) + shown_value(name, value)


def test_one_in_an_address_is_taken_only_where_the_lock_leaves_it_out(tmp_path):
    def target(url):
        (tmp_path / "t.toml").write_text(f'hardware = "cpu"\nbase = "b:1"\n[components.a]\nurl = "{url}"\n')
        load_target(tmp_path / "t.toml")

    assert not refuses(target, f"https://me:hf_{VALUE}@files.example/a.tar?token=hf_{VALUE}")
    assert refuses(target, f"https://files.example/a.tar?key=hf_{VALUE}")


def test_only_a_credential_of_our_environment_is_masked_wherever_it_stands(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-needed")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "/run/google.json")
    monkeypatch.setenv("DB_PASSWORD", "$weet-one")
    assert redact("not-needed /run/google.json $weet-one") == "not-needed /run/google.json ***"
