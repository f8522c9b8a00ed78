"""A commit gives the same bytes whatever its user has told git."""

import os
import subprocess

import pytest

from imagebuilder.common.errors import BadInput, Unavailable
from imagebuilder.tools.git import repository
from tests.support.git import Repo


def checked_out(url, commit, folder):
    fetched, work = repository.Repository(folder / "fetched"), repository.Repository(folder / "work", bare=False)
    assert repository.remote_refs(url, folder / "refs")["HEAD"] == fetched.fetch_commit(url, commit)
    with (folder / "pack").open("wb") as pack:
        fetched.write_pack(commit, pack)
    work.read_pack(commit, folder / "pack")
    work.check_out(commit)
    return (work.folder / "file").read_bytes()


@pytest.mark.parametrize(
    ("files", "env"),
    [
        ({"config": "[core]\nautocrlf = true\n[init]\ndefaultObjectFormat = sha256\n"}, {}),
        ({"attributes": "* text eol=crlf ident\n"}, {}),
        ({}, {"GIT_CONFIG_PARAMETERS": "'core.autocrlf=true'"}),
        ({}, {"GIT_DEFAULT_HASH": "sha256"}),
    ],
    ids=["config", "attributes", "git -c", "default hash"],
)
def test_the_users_settings_change_no_byte_and_their_insteadof_still_counts(tmp_path, monkeypatch, files, env):
    repo = Repo(tmp_path / "upstream", {"file": "$Id$\n"})
    commit = repo.head
    (tmp_path / "git").mkdir()
    files = {**files, "config": files.get("config", "") + f'[url "{tmp_path}/"]\ninsteadOf = /nonexistent/\n'}
    for name, text in files.items():
        (tmp_path / "git" / name).write_text(text)
    for name, value in {"XDG_CONFIG_HOME": str(tmp_path), "HOME": str(tmp_path), **env}.items():
        monkeypatch.setenv(name, value)
    assert checked_out("/nonexistent/upstream", commit, tmp_path) == b"$Id$\n"


def test_a_store_whose_files_get_another_owner_works(tmp_path, monkeypatch):
    """As on a share that maps users. git's own switch for tests makes every repository look so."""
    repo = Repo(tmp_path / "upstream", {"file": "text"})
    commit = repo.head
    repo.git("bundle", "create", tmp_path / "bundle", "HEAD")
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    assert checked_out(str(tmp_path / "bundle"), commit, tmp_path) == b"text"


def test_a_sha256_repository_is_named_as_such(tmp_path):
    subprocess.run(["git", "init", "--quiet", "--object-format=sha256", tmp_path / "new"], check=True)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, "commit", "-q", "--allow-empty", "-m", "One"], cwd=tmp_path / "new", check=True)
    with pytest.raises(BadInput, match="SHA-256"):
        repository.remote_refs(str(tmp_path / "new"), tmp_path / "refs")


def test_a_git_that_cannot_ignore_the_users_config_is_refused(tmp_path, monkeypatch):
    (tmp_path / "git").write_text("#!/bin/sh\necho git version 2.31.8\n")
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(Unavailable, match=r"git 2\.31\.8 is too old"):
        repository.Repository(tmp_path / "repository")


def test_a_timeout_that_is_no_number_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGEBUILDER_TIMEOUT", "2m")
    with pytest.raises(BadInput, match="IMAGEBUILDER_TIMEOUT is '2m'"):
        repository.remote_refs(str(tmp_path / "upstream"), tmp_path / "refs")
