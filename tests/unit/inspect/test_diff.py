import copy

import pytest

from imagebuilder.image.image import open_image
from imagebuilder.inspect.differences import diff, differences
from imagebuilder.model.lock import BasePin, BuildPin, ComponentPin, GitPin, Lock, PackagePin, ProjectFile, PythonLayout
from imagebuilder.model.lock_file import write_lock
from tests.support.cli import imagebuilder
from tests.support.images import TinyImage, digest, distribution_files, file, python_files

SITE = "/usr/local/lib/python3.11/site-packages"
BASE = {**python_files(), **distribution_files("torch", "2.11.0", {"torch.py": "rocm"})}
ADDED = {**distribution_files("mori", "1.2.2+gaaaaaaa"), **distribution_files("msgpack", "1.1.0")}


def dpkg(version):
    return {"var/lib/dpkg/status": f"Package: libc6\nStatus: install ok installed\nVersion: {version}\n"}


def make_lock(*base_layers):
    base, hash = TinyImage(base_layers or [BASE]), digest(b"any")
    python = PythonLayout("3.11", "/usr/local/bin/python3", "/usr/local", SITE)
    mori = ComponentPin(
        source_checksum=hash,
        kind="git",
        distribution="mori",
        version="1.2.2+gaaaaaaa",
        git=GitPin(url="https://example.com/mori", commit="a" * 40),
        build=BuildPin(dockerfile=ProjectFile("dockerfiles/mori.Dockerfile", hash)),
    )
    return Lock(
        format=1,
        target="demo",
        target_checksum=hash,
        hardware="mi300x",
        platform="linux/amd64",
        env={"ARCH": "${GPU_ARCH}"},
        base=BasePin(reference="base:1", id=base.id, diff_ids=base.diff_ids, python=python),
        components={"mori": mori},
        packages=[PackagePin(name="msgpack", version="1.1", filename="m.whl", sha256=hash, contents=hash)],
    )


def rows(found):
    return {(each.group, each.name): (each.before, each.after) for each in found}


def test_two_images(oci):
    before = oci(BASE, dpkg("2.35"), {"etc/conf": "a"}, env={"API_KEY": "first-secret"})
    changes = {**dpkg("2.36"), "etc/conf": file("a", 0o600), f"{SITE}/torch.py": "cuda"}
    after = oci(BASE, changes, distribution_files("new", "1"), env={"API_KEY": "other-secret", "LD_PRELOAD": "x"})
    found = imagebuilder("diff", before, after, "--json", expect=1).json["differences"]
    assert {(each["group"], each["name"]): each["after"] for each in found if "dpkg" not in each["name"]} == {
        ("package", "new"): "1",
        ("package", "torch"): f"2.11.0, but {SITE}/torch.py differs",
        ("system", "libc6"): "2.36",
        ("env", "API_KEY"): "***",
        ("env", "LD_PRELOAD"): "x",
        ("file", "/etc/conf"): f"{digest(b'a')[7:19]} 600",
    }


def test_neither_diff_nor_inspect_shows_what_verify_calls_a_credential(oci):
    value = "Zq7" * 12
    env = {"HF_AUTH": "hf" + f"_{value}", "OPTIONS": f"-v API_KEY={value}", "INDEX": f"https://me:{value}@x.example"}
    leaky = oci(BASE, env=env, labels={"token": value}, runtime={"Entrypoint": ["serve", "--api-key", value]})
    shown = (
        imagebuilder("diff", oci(BASE), leaky, "--json", expect=1).text + imagebuilder("inspect", leaky, "--json").text
    )
    assert value not in shown
    assert all(word in shown for word in ("HF_AUTH", "label token", "Entrypoint", "x.example"))


def test_times_and_layering_are_no_difference(oci):
    outcome = imagebuilder("diff", oci({"a": "1", "b": "2"}), oci({"a": file("1", mtime=99)}, {"b": "2"}))
    assert "the IDs differ" in outcome.stdout


def test_two_locks_from_the_command_line(tmp_path):
    lock = make_lock()
    write_lock(tmp_path / "a.lock", lock)
    (tmp_path / "copy").write_bytes(b"# a remark\n" + (tmp_path / "a.lock").read_bytes().replace(b"\n", b"\r\n"))
    imagebuilder("diff", "a.lock", "copy", cwd=tmp_path)
    lock.components["mori"].git.commit = "b" * 40
    write_lock(tmp_path / "b.lock", lock)
    (row,) = imagebuilder("diff", "a.lock", "b.lock", cwd=tmp_path, expect=1).stdout.splitlines()[1:]
    assert row.split() == ["component", "mori", "1.2.2+gaaaaaaa", f"({'a' * 12})", "1.2.2+gaaaaaaa", f"({'b' * 12})"]
    assert "absent.lock" in imagebuilder("diff", "a.lock", "absent.lock", cwd=tmp_path, expect=2).stderr


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (lambda lock: lock.components["mori"].build.args.update(NIC="cx7"), "mori build.args.NIC"),
        (lambda lock: setattr(lock.components["mori"].build.dockerfile, "sha256", digest(b"")), "dockerfile.sha256"),
        (lambda lock: lock.components["mori"].patches.append(ProjectFile("fix.patch", digest(b""))), "mori patches"),
        (lambda lock: setattr(lock.packages[0], "sha256", digest(b"")), "msgpack"),
        (lambda lock: lock.remove.append("torch"), "remove"),
        (lambda lock: lock.env.clear(), "ARCH"),
    ],
)
def test_no_change_to_a_lock_goes_unseen(workspace, edit, name):
    edited = copy.deepcopy(make_lock())
    edit(edited)
    found = differences(workspace, make_lock(), edited)
    assert found and all(name in each.name for each in found)


def test_two_locks_show_what_changed_in_bases_that_are_indexed(workspace, oci):
    locks = [make_lock(BASE, dpkg(version)) for version in ("2.35", "2.36")]
    assert {each.name for each in differences(workspace, *locks)} == {"id", "layers"}
    for version in ("2.35", "2.36"):
        open_image(workspace, oci(BASE, dpkg(version))).view()
    assert rows(differences(workspace, *locks))["base", "system libc6"] == ("2.35", "2.36")


def test_a_lock_and_an_image_in_either_order(workspace, oci, tmp_path):
    lock = str(tmp_path / "demo.lock")
    write_lock(tmp_path / "demo.lock", make_lock())
    assert diff(workspace, lock, oci(BASE, ADDED, env={"ARCH": "gfx942"})).same
    drifted = oci(BASE, distribution_files("mori", "1.2.2+gbbbbbbb"), distribution_files("extra", "3"))
    expected = {
        ("component", "mori"): (f"1.2.2+gaaaaaaa ({'a' * 40})", "1.2.2+gbbbbbbb"),
        ("package", "extra"): (None, "3"),
        ("package", "msgpack"): ("1.1", None),
        ("env", "ARCH"): ("gfx942", None),
    }
    assert rows(diff(workspace, lock, drifted).differences) == expected
    assert rows(diff(workspace, drifted, lock).differences) == {key: pair[::-1] for key, pair in expected.items()}
    on_another_base = oci({**BASE, **dpkg("2.36")}, ADDED, env={"ARCH": "gfx942"})
    assert list(rows(diff(workspace, lock, on_another_base).differences)) == [("base", "layers")]
