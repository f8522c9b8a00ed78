import pytest

from imagebuilder.common.errors import BadInput, Refused
from imagebuilder.model.settings import UserSettings
from imagebuilder.model.verdict import ComponentVerdict, Verdict
from imagebuilder.verify.signature import key_identity, require_trusted

KEY = "-----BEGIN PUBLIC KEY-----\nAAAA\n-----END PUBLIC KEY-----\n"


def receipt(evidence, signed_by=None):
    names = dict.fromkeys(("target", "hardware", "platform", "lock_digest", "image", "image_id"), "x")
    tool = ComponentVerdict(name="tool", kind="git", evidence=evidence)
    return Verdict(ok=True, **names, components=[tool], signed_by=signed_by)


def test_a_receipt_counts_only_for_the_key_that_was_checked(tmp_path):
    for name, text in (("ours", KEY), ("copy", KEY.replace("\n", "\r\n")), ("other", KEY.replace("AAAA", "BBBB"))):
        (tmp_path / name).write_bytes(text.encode())
    settings = UserSettings(verify_key=str(tmp_path / "ours"), refuse_self_reported=True)
    require_trusted(settings, receipt("signed", key_identity(str(tmp_path / "copy"))), "a.sqsh")
    for signed_by in (None, key_identity(str(tmp_path / "other"))):
        with pytest.raises(Refused, match="not checked for a signature"):
            require_trusted(settings, receipt("built here", signed_by), "a.sqsh")
    with pytest.raises(Refused, match="its build of tool"):
        require_trusted(UserSettings(refuse_self_reported=True), receipt("self-reported"), "a.sqsh")


def test_a_key_given_in_place_of_its_file_is_not_echoed():
    with pytest.raises(BadInput) as refused:
        key_identity(KEY)
    assert "AAAA" not in refused.value.message


def test_a_receipt_does_not_count_for_another_key_in_the_same_variable(monkeypatch):
    settings = UserSettings(verify_key="env://TEAM_KEY")
    monkeypatch.setenv("TEAM_KEY", KEY)
    signed = receipt("signed", key_identity("env://TEAM_KEY"))
    require_trusted(settings, signed, "a.sqsh")
    monkeypatch.setenv("TEAM_KEY", KEY.replace("AAAA", "BBBB"))
    with pytest.raises(Refused, match="not checked for a signature"):
        require_trusted(settings, signed, "a.sqsh")
    monkeypatch.delenv("TEAM_KEY")
    with pytest.raises(BadInput, match="is not set"):
        require_trusted(settings, signed, "a.sqsh")
