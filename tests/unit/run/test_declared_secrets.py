"""A declared secret is hidden however it is written."""

import base64
import html
import json
import shlex
import urllib.parse

import pytest

from imagebuilder.common.declared_secrets import declare, hide
from imagebuilder.model.result_file import read_result
from imagebuilder.run.runtimes.log import Log
from imagebuilder.run.scrub import scrub
from tests.support.results import save_run, serving_cell
from tests.unit.metrics.test_metrics import VLLM, read
from tests.unit.plan.planning import Recipes

SECRET = "Zq7'w \"x\\y/é<&😀+Kp9"
WAYS = {
    "plain": str,
    "JSON": json.dumps,
    "JSON in JSON": lambda text: json.dumps(json.dumps(text, ensure_ascii=False).replace("/", "\\/")),
    "Python": repr,
    "Python's bytes": lambda text: repr(text.encode()),
    "URL": urllib.parse.quote,
    "form": urllib.parse.quote_plus,
    "HTML": html.escape,
    "CSV": lambda text: text.replace('"', '""'),
    "shell": shlex.quote,
    "shell in JSON": lambda text: json.dumps(shlex.quote(text)),
    "bash -x": lambda text: text.replace("'", "'\\''"),
}


@pytest.mark.parametrize("way", WAYS)
def test_escaping_does_not_hide_it_from_us(tmp_path, way):
    declare([SECRET])
    written, expected = (WAYS[way](f"a {middle} z") for middle in (SECRET, "MARK"))
    assert hide(written) == expected.replace("MARK", "***")
    (tmp_path / "file").write_text(written)
    assert (scrub(tmp_path), (tmp_path / "file").read_text()) == ([], hide(written))


@pytest.mark.parametrize("user", ["", "a:", "ab:", "abc:"])
def test_nor_does_base_64(user):
    declare([SECRET])
    shown = hide(base64.b64encode(f"{user}{SECRET}".encode()).decode())
    assert "***" in shown and len(shown) <= 8 + len("***") + 4


def test_files_keep_their_use_and_links_are_not_followed(tmp_path):
    declare(["open-sesame", "1024"])
    output = tmp_path / "output"
    (output / "run-open-sesame").mkdir(parents=True)
    (output / "run-open-sesame/a.json").write_text('{"key": "open-sesame", "tokens": 1024}')
    (output / "binary").write_bytes(b"\0open-sesame\0")
    (output / "empty").touch()
    (tmp_path / "of-the-host").write_text("open-sesame")
    (output / "link").symlink_to(tmp_path / "of-the-host")
    assert scrub(output) == []
    assert json.loads((output / "run-***/a.json").read_text()) == {"key": "***", "tokens": 1024}
    assert (output / "binary").read_bytes() == b"\0***********\0"
    assert (tmp_path / "of-the-host").read_text() == "open-sesame"


def test_no_part_of_it_survives_where_text_is_cut(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "open-sesame")
    log = Log(str(tmp_path / "log"), ["KEY"], [], echo=False)
    log.write(1, b" " * 2**20 + b"open-se")
    log.write(1, b"same")
    log.close()
    assert (tmp_path / "log").read_text().strip() == "***"
    summary = {**VLLM, "completed": 39, "errors": ["." * 295 + "open-sesame"], "open-sesame": {"as": "open-sesame"}}
    assert "open-" not in repr(read(tmp_path, "json", {"open-sesame.json": summary, "b.json": {"open-sesame": 1}}))


def test_a_swept_secret_names_no_cell(tmp_path):
    recipes = Recipes(tmp_path)
    recipes.write(
        "recipes/r.yaml", "target: cpu\nsecrets: [KEY]\nsweep: {key: [a]}\nbenchmark: {command: 'x ${{ key }}'}"
    )
    for form in ([], ["--json"]):
        assert "sesame" not in recipes.dry_run("--set", "key=open-sesame", *form, env={"KEY": "open-sesame"}).text


def test_a_value_that_is_also_one_of_our_names_does_not_damage_the_result(tmp_path):
    declare(["passed", "kimi-mi300x"])
    cell = serving_cell(1, name="kimi-mi300x", error="got kimi-mi300x")
    [stored] = read_result(save_run(tmp_path, 1, [cell])).cells
    assert (stored.name, stored.status, stored.error) == ("kimi-mi300x", "passed", "got ***")


def test_a_short_password_is_looked_for_everywhere(tmp_path):
    declare(["hunter2"])
    (tmp_path / "hunter2.bin").write_bytes(b"\0hunter2")
    assert scrub(tmp_path) == []
    assert (tmp_path / "***.bin").read_bytes() == b"\0*******"
    assert "***" in hide(base64.b64encode(b"user:hunter2").decode())
    cell = serving_cell(1, error="got hunter2")
    assert "hunter2" not in save_run(tmp_path, 1, [cell]).read_text()
