"""What a newcomer mistypes gets an answer that says what to type instead."""

import pytest

import imagebuilder as api
from imagebuilder.model.lock_changes import PinChange
from imagebuilder.model.verdict import Finding, Verdict
from imagebuilder.verify.targets import require_ok
from tests.support.cli import imagebuilder
from tests.support.packages import write_files

HEAD = 'hardware = "cpu"\nbase = "b"\n[components.six]\n'


@pytest.mark.parametrize(
    ("body", "words", "advice"),
    [
        ('git = "https://example.invalid/six"\nbranch = "main"', "lock --check", "did you mean 'ref'?"),
        ("wheel = six==1.0", "lock --check", 'text needs quotes, as in wheel = "…"'),
        ('wheel = "six=1.0"', "lock --check", "write NAME==VERSION"),
        ('wheel = "six"', "exec app python3 -c pass", "put -- in front"),
        ('wheel = "six"', "verify app:latest", "an image goes after --image"),
        ('wheel = "six"', "init demo-cpu demo-cpo", "no shipped target is called 'demo-cpo'"),
    ],
)
def test_a_slip(tmp_path, body, words, advice):
    write_files(tmp_path, {"locks/app.toml": HEAD + body})
    assert advice in imagebuilder(*words.split(), cwd=tmp_path, expect=2).stderr


@pytest.mark.parametrize("update", [["sixx"], "sixx"])
def test_the_api_refuses_to_update_what_is_not_pinned(tmp_path, update):
    write_files(tmp_path, {"locks/app.toml": HEAD + 'wheel = "six"'})
    with pytest.raises(api.BadInput, match="nothing called 'sixx'"):
        api.lock_target("app", update=update, directory=tmp_path)


def test_hashes_are_cut_short_unless_that_hides_the_difference():
    def shown(expected, found):
        return str(Finding(check="files", message="was changed", expected=expected, found=found))

    assert shown("a" * 64, "b" * 64) == f"[files] was changed (expected {'a' * 12}, found {'b' * 12})"
    assert shown("a" * 40, "a" * 39 + "b").endswith(f"found {'a' * 39}b)")


def test_one_components_files_do_not_crowd_another_out_of_a_refusal():
    findings = [Finding(check="files", component="vllm", path=f"/{n}.py", message="was changed") for n in range(30)]
    findings.append(Finding(check="files", component="mori", path="/mori.so", message="is missing"))
    about = dict.fromkeys(("target", "hardware", "platform", "lock_digest", "image", "image_id"), "x")
    with pytest.raises(api.Refused, match=r"mori: /mori\.so is missing\n  and 27 more"):
        require_ok(Verdict(ok=False, findings=findings, **about))


def test_a_pin_that_was_pending_is_not_shown_as_a_move():
    assert str(PinChange("base", "base", "debian:12", "debian:12 (abc)")) == "base debian:12 (abc)"
