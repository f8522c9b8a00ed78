"""What a release wrote must open, whole, in every later one. Never edit a sample: add a folder for a new format.

Each has a target, its lock, a recipe, the image that was built from them, and what that build left in the store.
result.json has its sample beside the tests of `report`.
"""

import gzip
import shutil
from pathlib import Path

import pytest

from tests.support.cli import imagebuilder


@pytest.mark.parametrize("sample", sorted(Path(__file__).parent.glob("format-*")), ids=lambda path: path.name)
def test_a_released_project_image_and_store_still_work(sample, tmp_path):
    project = shutil.copytree(sample, tmp_path / "project")
    (tmp_path / "image.tar").write_bytes(gzip.decompress((project / "image.tar.gz").read_bytes()))

    def command(*arguments):
        return imagebuilder(*arguments, cwd=project, env={"IMAGEBUILDER_CACHE": project / "store"})

    assert command("lock", "--check").stdout == "sample: fresh\n"
    assert command("build", "sample", "--dry-run", "--json").json["targets"][0]["steps"][0]["action"] == "cached"
    assert "GREETING" in command("run", "hello", "--dry-run").stdout
    verdict = command("verify", "sample", "--json", "--image", f"docker-archive:{tmp_path / 'image.tar'}").json[
        "targets"
    ][0]
    assert [(c["name"], c["version"], c["evidence"]) for c in verdict["components"]] == [
        ("lib", None, "built here"),
        ("replaced", "1.0+rocm7.2", "lock"),
        ("vllm", "0.24.0+rocm723", "base"),
        ("dependencies", None, "lock"),
    ]


def test_an_index_of_0_1_0_is_made_again_as_it_could_not_name_the_code_of_newer_gpus(tmp_path):
    sample = Path(__file__).parent / "format-1"
    (tmp_path / "image.tar").write_bytes(gzip.decompress((sample / "image.tar.gz").read_bytes()))
    store = tmp_path / "store"

    def indexes_after_inspect():
        imagebuilder("inspect", f"docker-archive:{tmp_path / 'image.tar'}", env={"IMAGEBUILDER_CACHE": store})
        return set(store.glob("index/*"))

    released = {index.rename(index.with_name(f"{index.name[:64]}.1.4")) for index in indexes_after_inspect()}
    assert released < indexes_after_inspect()
