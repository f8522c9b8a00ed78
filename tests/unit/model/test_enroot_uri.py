import pytest

from imagebuilder.common.errors import BadInput
from imagebuilder.model.enroot_uri import EnrootUri

DIGEST = "sha256:" + "ab" * 32


@pytest.mark.parametrize(
    ("text", "reference", "user"),
    [
        ("ubuntu", "docker.io/library/ubuntu", None),
        ("vllm/vllm-openai:v1", "docker.io/vllm/vllm-openai:v1", None),
        ("me@ubuntu:24.04", "docker.io/library/ubuntu:24.04", "me"),
        ("registry-1.docker.io#ubuntu", "docker.io/library/ubuntu", None),
        ("$oauthtoken@nvcr.io#nvidia/pytorch:25", "nvcr.io/nvidia/pytorch:25", "$oauthtoken"),
        ("me@example.com@host.example:5000/a/b", "host.example:5000/a/b", "me@example.com"),
        ("bare-host#a/b", "bare-host:443/a/b", None),
        ("localhost#a", "localhost/a", None),
        (f"nvcr.io#a:{DIGEST}", f"nvcr.io/a@{DIGEST}", None),
        (f"me@nvcr.io#a:v1@{DIGEST}", f"nvcr.io/a:v1@{DIGEST}", "me"),
        (f"a/b@{DIGEST}", f"docker.io/a/b@{DIGEST}", None),
    ],
)
def test_each_spelling_of_enroot_is_read(text, reference, user):
    uri = EnrootUri.parse(f"docker://{text}")
    assert (str(uri.reference), uri.user) == (reference, user)
    assert EnrootUri.parse(uri.reference.for_enroot()).reference.name == uri.reference.name


@pytest.mark.parametrize("text", ["", "#a", "a.io#", "a.io#b#c", "a.io#B", "me:hunter2@a.io#b", "a@sha256:12", "a b"])
def test_what_is_no_reference_is_refused_without_its_password(text):
    with pytest.raises(BadInput) as refusal:
        EnrootUri.parse(f"docker://{text}")
    assert "hunter2" not in str(refusal.value)
