import hashlib

import pytest

from imagebuilder.common.errors import BadInput
from imagebuilder.model.built_file import RecordedBuild, read_built, write_built
from tests.support.git import Repo


def build(part, key, installed):
    return RecordedBuild(part, *(f"sha256:{hashlib.sha256(word.encode()).hexdigest()}" for word in (key, installed)))


A, B = build("a", "a 1", "x"), build("b", "b 1", "x")


def merged(repo, start, ours, theirs, *, keep_rule=True):
    path = repo.path / "locks/app.built"

    def commit(builds):
        write_built(path, builds)
        if not keep_rule:
            (repo.path / "locks/.gitattributes").unlink()
        repo.commit()

    if start:
        commit(start)
    repo.git("checkout", "-b", "theirs")
    commit(theirs)
    repo.git("checkout", "main")
    commit(ours)
    repo.git("merge", "theirs", "--no-edit")
    return read_built(path)


@pytest.mark.parametrize("start", [set(), {A, B}])
def test_two_machines_builds_of_one_key_merge(tmp_path, start):
    ours, theirs = build("a", "a 2", "here"), build("a", "a 2", "there")
    assert merged(Repo(tmp_path / "r", {"f": ""}), start, {ours, B}, {theirs, B}) == {ours, theirs, B}


def test_moves_of_neighbouring_parts_merge_even_without_the_rule(tmp_path):
    a2, b2 = build("a", "a 2", "x"), build("b", "b 2", "x")
    assert merged(Repo(tmp_path / "r", {"f": ""}), {A, B}, {a2, B}, {A, b2}, keep_rule=False) == {a2, b2}


def test_the_projects_own_attributes_stay(tmp_path):
    (tmp_path / "locks").mkdir()
    (tmp_path / "locks/.gitattributes").write_text("*.lock -diff")
    for builds in ({A}, {B}):
        write_built(tmp_path / "locks/app.built", builds)
    assert (tmp_path / "locks/.gitattributes").read_text() == "*.lock -diff\n*.built merge=union\n"


def test_the_file_as_an_editor_saves_it_and_a_damaged_one(tmp_path):
    path = tmp_path / "app.built"
    write_built(path, {A, B})
    text = path.read_text()
    path.write_bytes(text.upper().replace("\n", "  \r\n").encode("utf-16"))
    assert read_built(path) == {A, B}
    path.write_text(text[:-5])
    with pytest.raises(BadInput, match=r"app\.built:6: expected a part"):
        read_built(path)
