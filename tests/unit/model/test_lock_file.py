from pathlib import Path

import pytest

from imagebuilder.common.credentials import redact, without_credentials
from imagebuilder.common.errors import BadInput
from imagebuilder.model.dockerfile import check_dockerfile
from imagebuilder.model.env_values import IN_ENV, expand
from imagebuilder.model.lock import BasePin, BuildPin, ComponentPin, GitPin, Lock, ProjectFile
from imagebuilder.model.lock_file import lock_text, parse_lock
from imagebuilder.model.reference import Reference
from imagebuilder.model.settings import UserSettings

DIGEST = "sha256:" + "ab" * 32


def lock_with(ref="main", commit="ab" * 20):
    pin = ComponentPin(
        kind="git",
        source_checksum=DIGEST,
        git=GitPin(url="x", ref=ref, commit=commit),
        build=BuildPin(dockerfile=ProjectFile("x.Dockerfile", DIGEST), subdir="python"),
    )
    base = BasePin(reference="base:1", id=DIGEST, diff_ids=[DIGEST])
    return Lock(
        format=1,
        target="t",
        target_checksum=DIGEST,
        hardware="cpu",
        platform="linux/amd64",
        base=base,
        components={"x": pin},
    )


@pytest.mark.parametrize(
    ("ref", "commit"), [("1e3", "1234567890" * 4), ("3.10", "0" + "1" * 39), ("007", "1" * 20 + "e" + "1" * 19)]
)
def test_refs_and_commits_that_look_like_numbers_keep_every_character(ref, commit):
    text = lock_text(lock_with(ref, commit))
    git = parse_lock(text, Path("t.lock")).components["x"].git
    assert (git.ref, git.commit) == (ref, commit) and f'commit = "{commit}"' in text


def test_comments_and_the_case_of_hashes_do_not_change_a_locks_digest():
    resaved = "# note\n" + lock_text(lock_with()).replace("abab", "ABAB")
    assert parse_lock(resaved, Path("t.lock")).digest == lock_with().digest


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "upgrade imagebuilder"),
        (f'commit = "{"ab" * 20}"\n', "", "component x has no complete pin"),
        (f'id = "{DIGEST}"\n', "", "the base has no pin"),
        ('subdir = "python"', 'subdir = "../.."', "components.x.build.subdir"),
        ('subdir = "python"', 'needs = ["x"]', "need each other"),
        ('target = "t"', 'target = "../t"', "t.lock:4: target"),
    ],
)
def test_a_lock_that_was_damaged_is_refused(old, new, message):
    with pytest.raises(BadInput) as caught:
        parse_lock(lock_text(lock_with()).replace(old, new), Path("t.lock"))
    assert message in f"{caught.value.message} {caught.value.hint}"


@pytest.mark.parametrize(
    "text",
    [
        "FROM ubuntu:22.04",
        "ARG IMAGE=base\nFROM $IMAGE",
        "FROM later\nFROM base AS later",
        "# syntax=docker/dockerfile:1\nFROM base",
        "FROM base\nADD https://example.com/x /x",
        "FROM base\nadd git@example.com:x.git /x",
        "FROM base\nCOPY --from=alpine /bin /bin",
        "FROM base\nCOPY --from=0 /bin /bin",
        "FROM base\nRUN --mount=type=bind,from=alpine,target=/x true",
        'FROM base\nRUN --mount=type=bind,\\"FROM=alpine\\",target=/x true',
        "FROM base\nRUN --network=host true",
        "FROM base AS a\nONBUILD ADD https://example.com/x /x\nFROM a",
        "FROM scratch AS base",
    ],
)
def test_a_dockerfile_that_reads_what_the_lock_does_not_cover_is_refused(text):
    with pytest.raises(BadInput, match=r"x\.Dockerfile:\d"):
        check_dockerfile(text, "x.Dockerfile")


def test_a_dockerfile_may_use_the_contexts_and_its_own_stages():
    text = "ARG A\n\nFROM base AS Build\nRUN --network=none --mount=from=inputs,target=/i <<END\nFROM ubuntu\nEND\nFROM scratch\nCOPY --from=build /w /wheels"
    assert check_dockerfile(text, "x") == 3


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("/a:${SET}", "/a:/s"),
        ("/a:${UNSET}", "/a"),
        ("${UNSET}:/a", "/a"),
        ("/a:${UNSET}:/b", "/a:/b"),
        ("${SET}:${UNSET}", "/s"),
        ("${UNSET}:${SET}", "/s"),
        ("$SET", "$SET"),
    ],
)
def test_an_unset_variable_leaves_no_empty_element_in_a_search_path(text, expanded):
    assert expand({"A": text}, [], IN_ENV, {"SET": "/s"}) == {"A": expanded}


def test_mirrors_match_whole_parts_of_an_address():
    settings = UserSettings(
        mirrors={
            "https://github.com/ROCm": "https://m/rocm",
            "https://github.com/": "https://m/",
            "docker.io": "m:5000/hub",
        }
    )
    assert settings.mirrored("https://github.com/ROCm/mori") == "https://m/rocm/mori"
    assert settings.mirrored("https://github.com/ROCmX/mori") == "https://m/ROCmX/mori"
    assert str(settings.mirrored_image(Reference.parse("python:3.11"))) == "m:5000/hub/library/python:3.11"
    assert settings.mirrored_image(Reference.parse("docker.io.example/x")).registry == "docker.io.example"


def test_credentials_are_taken_out_of_addresses_and_messages(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdefghijkl")
    assert without_credentials("https://me:p@ss@host/x?v=1&access_token=abc") == "https://host/x?v=1"
    assert without_credentials("ssh://git@host/x") == "ssh://git@host/x"
    assert (
        redact("at https://t0ken@host/x?token=abc with hf_abcdefghijkl") == "at https://***@host/x?token=*** with ***"
    )
