"""A squashfs, ours or enroot's, under `inspect`, `diff` and `verify`."""

import pytest

from tests.integration.squashfs.upstream import SITE, enroot_import, repacked, upstream
from tests.support.cli import imagebuilder
from tests.support.images import TinyImage


@pytest.fixture
def imported(hub, tmp_path):
    return enroot_import(hub, "v1", tmp_path / "enroot.sqsh")


def files_that_differ(a, b):
    rows = imagebuilder("diff", a, b, "--json", expect=1).json["differences"]
    return {row["name"] for row in rows if row["group"] == "file"}


def test_enroots_file_is_upstreams_in_any_locale(hub, imported, tmp_path):
    assert "no difference" in imagebuilder("diff", hub.ref, imported).stdout
    other = enroot_import(hub, "v1", tmp_path / "no suffix", locale="C")
    imagebuilder("diff", other, hub.ref.replace("/team", "#team"))
    inventory = imagebuilder("inspect", imported, "--json").json
    assert [(package["name"], package["version"]) for package in inventory["packages"]] == [("vllm", "1.0")]
    assert inventory["env"]["A"] == "b c"


def test_each_patched_file_is_named(hub, imported):
    changes = {
        f"{SITE}/vllm/a.py": "printf A >",
        f"{SITE}/vllm/b.py": "rm",
        f"{SITE}/.wh.hidden.pth": "touch",
        "/etc/environment": "echo LD_PRELOAD=x >>",
        "/etc/rc": "echo '# more' >>",
        "/etc/rc.local": "echo exit >>",
        "/etc/fstab": "echo '/a /b' >>",
        "/etc/shadow": "chmod 644",
        "/link": "ln -sfn twin",
        "/tmp/made/here/planted": "touch",
        "/tmp/made": "chmod 777",
        "/dev/planted": "touch",
    }
    patched = repacked(imported, "; ".join(f"{command} .{path}" for path, command in changes.items()))
    named = {path.replace(".wh.", "\\.wh.") for path in changes}
    assert files_that_differ(hub.ref, patched) == files_that_differ(patched, imported) == named
    assert "LD_PRELOAD" in imagebuilder("diff", hub.ref, patched, expect=1).stdout


def test_a_file_of_the_same_layers_under_another_config_differs(hub, imported):
    other = hub.add("v2", upstream(env={"A": "other"}, runtime={"WorkingDir": "/tmp/made/here"}))
    assert files_that_differ(other, imported) == {"/etc/environment", "/etc/rc", "/etc/fstab"}


def test_a_symlink_cannot_pose_as_further_files(hub, imported):
    forged = repacked(imported, """rm pipe; ln -sfn "$(printf 'owned\\npipe I 0 644 0 0 f')" link""")
    assert "no whole squashfs" in imagebuilder("diff", hub.ref, forged, expect=3).stderr


def test_a_file_that_is_cut_short_or_absent_is_an_error(hub, imported):
    imagebuilder("diff", hub.ref, imported)
    imported.write_bytes(imported.read_bytes()[:500])
    assert "no whole squashfs" in imagebuilder("diff", hub.ref, imported, expect=3).stderr
    assert "no such file" in imagebuilder("inspect", imported.with_name("absent.sqsh"), expect=3).stderr


def test_init_takes_a_launchers_spelling_and_says_why_not_its_file(hub, imported, tmp_path):
    refused = imagebuilder("init", "t", "--from-image", imported, cwd=tmp_path, expect=2)
    assert "give the image as docker://REF" in refused.stderr
    imagebuilder("init", "t", "--from-image", hub.ref.replace("/team", "#team"), "--skip-entrypoint", cwd=tmp_path)
    assert f'base = "{hub.ref}"' in (tmp_path / "locks/t.toml").read_text()


def test_verify_holds_any_squashfs_to_the_lock(hub, imported, tmp_path):
    def run(*arguments, **how):
        return imagebuilder(*arguments, cwd=tmp_path, **how)

    run("init", "t", "--from-image", hub.ref, "--skip-entrypoint")
    exported = run("export", "t", "--squashfs", "images").stdout.strip()
    run("diff", hub.ref, exported)
    run("diff", "locks/t.lock", exported)
    for path in (exported, imported):
        assert run("verify", "--image", path, "--json").json["targets"][0]["image"] == str(path)
    patched = repacked(imported, f"printf A > .{SITE}/vllm/a.py")
    assert f"{SITE}/vllm/a.py" in run("verify", "t", "--image", patched, expect=1).text
    # This one is whole, and of an image that the lock does not name.
    run("pull", hub.add("v2", upstream({"/extra": "x"})), "-o", "v2.sqsh")
    assert "/extra" in run("verify", "t", "--image", "v2.sqsh", expect=1).text
    imported.replace(tmp_path / "v2.sqsh")  # The record of the pull stays beside it.
    run("verify", "t", "--image", "v2.sqsh")


def test_diff_reads_an_index_on_the_targets_platform(hub, tmp_path):
    hub.add("v1", *(TinyImage([{"/cpu": name}], platform=f"linux/{name}") for name in ("amd64", "arm64")))
    described = ["--hardware", "gh200", "--gpu-arch", "sm_90", "--platform", "linux/arm64"]
    imagebuilder("init", "t", "--from-image", hub.ref, *described, cwd=tmp_path)
    assert imagebuilder("inspect", "t", "--json", cwd=tmp_path).json["platform"] == "linux/arm64"
    imagebuilder("diff", "t", hub.ref, cwd=tmp_path)
    imagebuilder("diff", hub.ref, "t", cwd=tmp_path)
