"""Files as people save them. A target's encodings are in tests/unit/model/test_target_file.py."""

import re

import pytest

from imagebuilder.common.errors import BadInput
from imagebuilder.common.toml import convert
from imagebuilder.model.lock_file import lock_text, read_lock
from imagebuilder.model.reference import Reference
from imagebuilder.model.settings import UserSettings
from imagebuilder.model.site import load_site
from imagebuilder.model.target import Component, target_checksum
from imagebuilder.model.target_file import load_target
from imagebuilder.plan.recipe.schema import Vllm
from imagebuilder.tools.uv_settings import index_settings
from tests.support.saving import WAYS, with_conflict
from tests.unit.model.test_lock_file import lock_with

HEX = "ab" * 32
TARGET = f"""\
hardware = "mi300x"
platform = "linux/amd64"
base = "rocm/vllm@sha256:{HEX}"
extends = "_shared"
[dependencies.cupy]
reason = "ours"
[components.lmcache]
url = "sources/données 1.tar.gz"
sha256 = "{HEX}"
[components.user]
git = "../user"
commit = "{HEX[:40]}"
needs = ["lmcache"]
"""
LOCK = lock_text(lock_with(ref=HEX[:40])).replace("components.x", "components.lmcache")
RECIPE = """\
name: r
extends: _shared
target: gpu
servers: shared
model: {name: kimi, path: /model}
requires: {lmcache: "*"}
vllm:
  connectors:
    lmcache: {size-gb: 20}
benchmark:
  command: |
    client --data 'données 1' \\
      --rate 2
"""
SITE = """\
runtime: enroot
slurm:
  partition: gpu
  exclusive: false
models:
  kimi: modèles/kimi 3
"""
PATCH = "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1 +1 @@\n-hello\n+héllo\n"
DOCKERFILE = "FROM base\nRUN <<END\necho é\nEND\n"


@pytest.fixture
def read(recipes):
    """What a file of each kind means."""
    recipes.write("locks/_shared.toml", '[dependencies.cupy]\nomit = true\nreason = "shared"\n')
    recipes.write("recipes/_shared.yaml", "vllm: {roles: {serve: {}}, connectors: {lmcache: {size-gb: 10}}}\n")
    readers = {
        "locks/t.toml": lambda path: target_checksum(load_target(path)),
        "locks/t.lock": lambda path: read_lock(path).digest,
        "recipes/r.yaml": lambda _: recipes.plan(),
        "sites/one.yaml": load_site,
        "fix.patch": lambda _: recipes.project.read_patch("fix.patch"),
        "x.Dockerfile": lambda _: recipes.project.read_dockerfile("x.Dockerfile"),
    }
    return lambda name, content: readers[name](recipes.write(name, content))


TEXTS = {"locks/t.toml": TARGET, "locks/t.lock": LOCK, "recipes/r.yaml": RECIPE, "sites/one.yaml": SITE}
CODE = {"fix.patch": PATCH, "x.Dockerfile": DOCKERFILE}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["locks/t.lock", "recipes/r.yaml", "sites/one.yaml"])
def test_encoding_line_ends_and_trailing_spaces_change_nothing(read, name, way):
    assert read(name, WAYS[way](TEXTS[name])) == read(name, TEXTS[name])


@pytest.mark.parametrize("way", ["CRLF", "BOM", "UTF-16"])
@pytest.mark.parametrize("name", CODE)
def test_a_dockerfile_or_patch_that_was_converted_is_the_locked_one(read, name, way):
    assert read(name, WAYS[way](CODE[name])) == CODE[name].encode()


def test_a_patch_for_a_file_with_crlf_keeps_those_in_its_hunk(read):
    patch = PATCH.replace("llo\n", "llo\r\n").encode()
    assert read("fix.patch", patch) == patch


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("locks/t.toml", "mi300x|linux/amd64|(ab){20,}|lmcache|cupy"),
        ("locks/t.lock", 'cpu|linux/amd64|(ab){20,}|lmcache|sha256:|"t"'),
        ("recipes/r.yaml", r"\br\b|gpu|(?<= )shared|lmcache"),
        ("sites/one.yaml", "enroot|false"),
    ],
)
def test_letter_case_changes_nothing(read, name, words):
    assert read(name, re.sub(words, lambda found: found[0].upper(), TEXTS[name])) == read(name, TEXTS[name])


def test_letter_case_in_arguments_changes_nothing(recipes):
    recipes.write("recipes/r.yaml", "target: cpu\nbenchmark: {command: x}\narms: {lmcache: {}, plain: {}}\n")
    assert [cell.name for _, cell in recipes.plan(only=["LMCache"]).cells()] == ["lmcache"]
    assert Reference.parse(f"a/b@SHA256:{HEX.upper()}").digest == f"sha256:{HEX}"
    assert Reference.parse(f"a/b:{HEX.upper()}").tag == HEX.upper()


def test_a_components_dockerfile_is_found_in_any_case_and_the_exact_name_first(recipes):
    recipes.write("dockerfiles/Deep_EP.dockerfile", DOCKERFILE)
    for name, component in (("deep-ep", Component()), ("other", Component(dockerfile="DEEP-EP"))):
        assert recipes.project.dockerfile_of(name, component) == "dockerfiles/Deep_EP.dockerfile"
    recipes.write("dockerfiles/deep-ep.Dockerfile", DOCKERFILE)
    assert recipes.project.dockerfile_of("deep-ep", Component()) == "dockerfiles/deep-ep.Dockerfile"


@pytest.mark.parametrize("way", ["CRLF", "UTF-16"])
@pytest.mark.parametrize("name", TEXTS | CODE)
def test_a_merge_conflict_is_named_with_its_line(read, name, way):
    with pytest.raises(BadInput, match=rf"{name}:2: a merge-conflict marker"):
        read(name, WAYS[way](with_conflict((TEXTS | CODE)[name], 2)))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("locks/t.toml", TARGET + 'git = "other"\n', ":14: .*git is given twice"),
        ("locks/t.toml", TARGET + "[components.user]\n", r":14: .*\[components.user\] is given twice"),
        ("locks/t.toml", TARGET + 'inputs.a = {url = "a", url = "b"}\n', ":14: .*is given twice"),
        ("locks/t.lock", LOCK.replace("format = 1\n", "format = 1\nformat = 1\n"), ":4: .*format is given twice"),
        ("sites/one.yaml", SITE + "  kimi: other\n", ":7: the key 'kimi' is given twice"),
        ("recipes/r.yaml", RECIPE.replace("20}\n", "20}\n    LMCache: {}\n"), ":10: 'LMCache' is given twice"),
        ("locks/t.toml", TARGET + "ref = “main”\n", r":14: .*U\+201C"),
        ("sites/one.yaml", SITE.replace("partition: ", "partition:\u00a0"), r":4: .*U\+00A0"),
    ],
)
def test_a_repeated_key_or_a_pasted_character_is_named(read, name, text, message):
    with pytest.raises(BadInput) as caught:
        read(name, text)
    assert re.search(name + message, f"{caught.value.message} {caught.value.hint}")


def test_an_unknown_key_in_an_optional_table_gets_a_suggestion(read):
    with pytest.raises(BadInput, match=r"t\.lock:\d+: unknown key 'comit' in components\.lmcache\.git") as caught:
        read("locks/t.lock", LOCK.replace("commit =", "comit ="))
    assert caught.value.hint == "did you mean 'commit'?"
    with pytest.raises(BadInput, match="unknown key 'prot' in ready"):
        convert({"ready": {"prot": "a"}}, Vllm, str)


def test_folders_in_settings_may_hold_spaces(monkeypatch, tmp_path):
    (tmp_path / "mes roues/é").mkdir(parents=True)
    (tmp_path / "uv.toml").write_text('index-url = "/un index"\nfind-links = ["mes roues/é"]\n')
    monkeypatch.setattr("os.environ", {"UV_CONFIG_FILE": str(tmp_path / "uv.toml"), "HOME": str(tmp_path)})
    settings = index_settings(tmp_path)
    assert (settings.indexes[0].url, settings.find_links) == (
        "file:///un%20index",
        [(tmp_path / "mes roues/é").as_uri()],
    )
    monkeypatch.setenv("IMAGEBUILDER_MIRRORS", "https://a/=/mon miroir/ https://b/=/b/ , https://c/=/c/")
    assert UserSettings.load().mirrors == {"https://a/": "/mon miroir/", "https://b/": "/b/", "https://c/": "/c/"}
