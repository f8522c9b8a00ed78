import shutil

from tests.support.cli import imagebuilder
from tests.support.images import distribution_files, python_files


def test_an_oci_archive_is_adopted_with_torch_but_not_its_helpers(oci, tmp_path):
    files = {**python_files(), **distribution_files("torch", "2.11.0"), **distribution_files("torch_c_dlpack_ext", "1")}
    archive = shutil.make_archive(tmp_path / "image", "tar", oci(files).removeprefix("oci:"))
    imagebuilder("init", "theirs", "--from-image", f"oci-archive:{archive}", cwd=tmp_path)
    verdict = imagebuilder("verify", "theirs", "--image", f"oci-archive:{archive}", cwd=tmp_path).stdout
    assert "torch" in verdict
    assert "dlpack" not in verdict + (tmp_path / "locks/theirs.toml").read_text()
