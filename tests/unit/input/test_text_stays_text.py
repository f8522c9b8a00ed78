"""Words that look like options or credentials. Those in a target are in tests/unit/model/test_target_file.py."""

import json
from pathlib import Path

import pytest

from imagebuilder.common.credentials import redact, without_credentials
from imagebuilder.common.errors import BadInput
from imagebuilder.model.interpreter import requirements
from imagebuilder.model.lock import DebPin
from imagebuilder.model.lock_file import lock_text, parse_lock
from imagebuilder.model.target_file import load_target
from imagebuilder.plan import exec_plan
from tests.support.cli import imagebuilder
from tests.unit.model.test_lock_file import DIGEST, lock_with

SECRET = "made-up-0123456789"
LINE_END_IN_A_MARKER = r"""dep; os_name != "a\n--no-index\n" """


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('[components.a]\ngit = "x"\nbuild-args.BUILDKIT_SYNTAX = "any/image"', "t.toml:5: .*the lock does not cover"),
        ('[components.a]\ngit = "x"\nbuild-args."A=--b" = "c"', "cannot be a variable"),
        ('[components.a]\ngit = "my-helper::x"', "not a URL or a path"),
        (f"packages = ['{LINE_END_IN_A_MARKER}']", "t.toml:3: .*not a Python requirement"),
        ('apt = ["curl; id"]', "not the name of a system package"),
        (f'[env]\nCACHE = "redis://:{SECRET}@host"', "holds a credential"),
    ],
)
def test_a_target_cannot_give_a_tool_an_order(recipes, body, message):
    with pytest.raises(BadInput, match=message):
        load_target(recipes.write("locks/t.toml", f'hardware = "cpu"\nbase = "base:1"\n{body}\n'))


def test_a_packages_own_requirement_cannot_start_a_line_for_the_resolver():
    assert [str(found) for found in requirements([LINE_END_IN_A_MARKER, "--no-index", "fine"])] == ["fine"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lock, pin: pin.build.args.update(BUILDKIT_SYNTAX="any/image"), "cannot be a build argument"),
        (lambda lock, pin: pin.build.args.update({"A=b": "c"}), "cannot be a build argument"),
        (lambda lock, pin: setattr(pin.git, "url", "--upload-pack=id"), "not a URL or a path"),
        (lambda lock, pin: setattr(pin.git, "url", "helper::x"), "not a URL or a path"),
        (lambda lock, pin: lock.debs.append(DebPin("-c", "1", "a.deb", DIGEST)), r"debs\[0\].name"),
        (lambda lock, pin: lock.debs.append(DebPin("aa", "1 -c/x", "a.deb", DIGEST)), r"debs\[0\].version"),
    ],
)
def test_a_lock_from_elsewhere_cannot_either(change, message):
    lock = lock_with()
    change(lock, lock.components["x"])
    with pytest.raises(BadInput, match=message):
        parse_lock(lock_text(lock), Path("t.lock"))


@pytest.mark.parametrize(
    "script",
    [
        f"vllm serve --api-key {SECRET} --port 1",
        f"vllm serve --hf-token='{SECRET}'",
        f"vllm serve --api-key \\\n  {SECRET}",
        f"launch --env HF_TOKEN={SECRET}",
        f"export API_KEY=key-{SECRET}; serve",
        f"export HF_TOKEN={SECRET}; serve",
        f'cd /; DB_PASSWORD="{SECRET}" serve',
        f"curl -H 'Authorization: Bearer {SECRET}' localhost",
        f"curl -H 'x-api-key: {SECRET}' localhost",
        f"login hf_{'a1' * 17}",
    ],
)
def test_a_credential_inside_a_script_is_refused_and_not_repeated(recipes, script):
    typed = json.dumps(script)
    with pytest.raises(BadInput, match="looks like a credential") as caught:
        exec_plan(recipes.project, "cpu", ["sh", "-c", script])
    assert SECRET not in caught.value.message and "a1a1" not in caught.value.message
    for service in (
        f"command: [sh, -c, {typed}]",
        f"command: x, env: {{START: {typed}}}",
        f"command: x, files: {{start: {typed}}}",
        f"command: x, ready: {{command: [sh, -c, {typed}]}}",
    ):
        text = f"target: cpu\nbenchmark: {{command: x}}\nservices: {{a: {{{service}}}}}"
        recipes.refuses(text, r"r\.yaml:3: .*looks like a credential")


@pytest.mark.parametrize(
    "script",
    [
        'vllm serve --api-key "$VLLM_API_KEY" --max-num-batched-tokens 123456789',
        "HF_TOKEN=$(cat /run/token) OPENAI_API_KEY=EMPTY serve --hf-token=${HF_TOKEN}",
        "HF_TOKEN=os.environ['T']; API_KEY=args.api_key; PASSWORD=read_it_now(); token=tokenizer_of_mine",
        "DB_PASSWORD=/run/secrets/db EOS_TOKEN='<|endoftext|>' serve --api-key --verbose-logging",
        'curl -H "Authorization: Bearer $TOKEN" localhost',
        "OPENAI_API_KEY=not-needed COST_PER_TOKEN=0.000002 serve --api-key sk-no-key-required",
        "curl -H 'Authorization: Bearer dummy-key' localhost; python3 -c 'dict(HF_TOKEN=hf_token)'",
    ],
)
def test_a_script_that_only_says_where_a_credential_comes_from_runs(recipes, script):
    plan = exec_plan(recipes.project, "cpu", ["sh", "-c", script])
    assert plan.deployments[0].cells[0].benchmark.argv[2] == script


@pytest.mark.parametrize("scheme", ["git+https", "ssh", "socks5", "redis", "docker"])
def test_a_password_is_taken_out_of_any_kind_of_url(scheme):
    url = f"{scheme}://me:{SECRET}@host/x"
    assert (without_credentials(url), redact(url)) == (f"{scheme}://host/x", f"{scheme}://***@host/x")


def test_what_only_looks_like_a_login_stays():
    for text in (f"docker://name:tag@{DIGEST}", f"docker://host:5000/name@{DIGEST}", "https://host:8443/a@1.0"):
        assert redact(text) == without_credentials(text) == text


@pytest.mark.parametrize(
    ("arguments", "env"),
    [
        (["inspect", f"docker://me:{SECRET}@127.0.0.1:1/name"], {}),
        (["run", "r", "--dry-run", "--json"], {}),
        (["lock", "cpu", "--json", "--offline"], {"IMAGEBUILDER_MIRRORS": f"https://me:{SECRET}/x@127.0.0.1:1/"}),
        (["lock", "--check", "t", "--json"], {}),
        (["--debug", "lock", "--check", "t"], {}),
    ],
)
def test_a_login_where_none_belongs_is_not_repeated(recipes, arguments, env):
    recipes.write("locks/t.toml", f'hardware = "cpu"\nbase = "base:1"\npackages = ["https://me:{SECRET}@host/a.whl"]\n')
    recipes.write("recipes/r.yaml", f"target: cpu\nbenchmark: {{command: [curl, 'https://me:{SECRET}@host']}}\n")
    said = imagebuilder(*arguments, cwd=recipes.root, env=env, expect=None).text
    assert "***@" in said and SECRET not in said
