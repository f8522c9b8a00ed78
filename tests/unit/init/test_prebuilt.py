import shutil

from tests.support.cli import imagebuilder
from tests.support.images import TinyImage, distribution_files, file, python_files
from tests.support.mock_registry import MockRegistry


def test_an_oci_archive_is_adopted_with_torch_but_not_its_helpers(oci, tmp_path):
    files = {**python_files(), **distribution_files("torch", "2.11.0"), **distribution_files("torch_c_dlpack_ext", "1")}
    archive = shutil.make_archive(tmp_path / "image", "tar", oci(files).removeprefix("oci:"))
    imagebuilder("init", "theirs", "--from-image", f"oci-archive:{archive}", cwd=tmp_path)
    verdict = imagebuilder("verify", "theirs", "--image", f"oci-archive:{archive}", cwd=tmp_path).stdout
    assert "torch" in verdict
    assert "dlpack" not in verdict + (tmp_path / "locks/theirs.toml").read_text()


def test_a_rebuilt_image_is_told_apart_by_its_files_and_variables(oci, tmp_path):
    below = {"/same": "1", "/gone": "1"}
    adopted = oci(below, {"/etc/tuning": "1", "/tool": file("", 0o755)}, env={"A": "1"})
    rebuilt = oci({"/same": "1"}, {"/etc/tuning": "2", "/tool": "", "/new": ""}, env={"A": "2"})
    imagebuilder("init", "theirs", "--from-image", adopted, cwd=tmp_path)
    verify = ("verify", "theirs", "--image", rebuilt)
    findings = imagebuilder(*verify, "--json", cwd=tmp_path, expect=1).json["targets"][0]["findings"]
    assert [f["path"] for f in findings if f["check"] == "files"] == ["/etc/tuning", "/gone", "/new", "/tool"]
    assert [f["message"] for f in findings if f["check"] == "environment"] == ["the variable A was changed"]
    elsewhere = {"IMAGEBUILDER_CACHE": tmp_path / "another store"}
    assert "cannot be named" in imagebuilder(*verify, cwd=tmp_path, env=elsewhere, expect=1).stdout


def test_another_machine_reads_the_adopted_image_in_its_registry_to_name_the_file(tmp_path):
    with MockRegistry() as registry:
        reference = registry.add("v1", TinyImage([{"/etc/tuning": "1"}]))
        imagebuilder("init", "theirs", "--from-image", reference, cwd=tmp_path)
        registry.add("v1", TinyImage([{"/etc/tuning": "2"}]))
        elsewhere = {"IMAGEBUILDER_CACHE": tmp_path / "another store"}
        refused = imagebuilder("verify", "theirs", "--image", reference, cwd=tmp_path, env=elsewhere, expect=1)
    assert "/etc/tuning was changed" in refused.stdout


def test_an_image_of_another_platform_than_was_asked_for_is_refused(oci, tmp_path):
    options = ["--from-image", oci({"/note": "1"}), "--hardware", "cpu", "--platform", "linux/arm64"]
    assert "linux/amd64" in imagebuilder("init", "theirs", *options, cwd=tmp_path, expect=1).stderr
    assert not (tmp_path / "locks").exists()
