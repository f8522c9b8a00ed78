"""Which distributions of an adopted image become components."""

import pytest

from imagebuilder.model.project import Project
from tests.support.cli import imagebuilder
from tests.support.images import distribution_files, python_files

SITE = "/usr/local/lib/python3.11/site-packages"


def installed(*entries):
    """Each entry is a name, and after `>` what it requires."""
    files = python_files()
    for entry in entries:
        name, *requires = entry.split(">")
        files |= distribution_files(name, "1.5")
        metadata = f"{SITE}/{name.replace('-', '_')}-1.5.dist-info/METADATA"
        files[metadata] += "".join(f"Requires-Dist: {line}\n" for line in requires)
    return files


def adopted(oci, folder, files):
    imagebuilder("init", "theirs", "--from-image", oci(files), "--hardware", "b300", cwd=folder)
    return {name: pin.version for name, pin in Project(folder).lock("theirs").components.items()}


@pytest.mark.parametrize(
    ("named", "others"),
    [
        ("sglang sgl-kernel sglang-router mooncake-transfer-engine deep-ep nvidia-nccl-cu13", "numpy py-spy"),
        ("tensorrt-llm tensorrt torch ai-dynamo ai-dynamo-runtime nixl-cu13", "torch-tensorrt tritonclient"),
        ("atom amd-aiter pytorch-triton-rocm transformers", "atomicwrites"),
        ("new-engine>torch>numpy torch", "numpy torchvision>torch jupyterlab tool>torch;extra=='gpu'"),
        ("new-engine>numpy", "numpy pip setuptools"),
    ],
)
def test_the_engine_and_its_libraries_are_named(oci, tmp_path, named, others):
    found = adopted(oci, tmp_path, installed(*named.split(), *others.split()))
    assert found == {entry.partition(">")[0]: "1.5" for entry in named.split()}


def test_what_came_from_a_checkout_is_named(oci, tmp_path):
    files = installed("vllm", "plugin", "published")
    files[f"{SITE}/plugin-1.5.dist-info/direct_url.json"] = '{"url": "file:///src", "dir_info": {}}'
    assert set(adopted(oci, tmp_path, files)) == {"vllm", "plugin"}
